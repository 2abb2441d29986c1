//! What an archive says of the working tree that it was packed from.
//!
//! It is stored with the agent's first files, so later releases must read it. Each record is a word, a space and a value,
//! and ends in a NUL. A reader passes over words that it does not know.

/// From the root of the archive.
pub const PATH: &str = ".git/towline/description";

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Description {
    /// Where the user stood, from the root. Empty at the root.
    pub folder: String,
    /// For the user and the model: how git in the sandbox differs from the user's.
    pub notes: Vec<String>,
    /// Likewise, and no warning: which ignored files stayed behind.
    pub remarks: Vec<String>,
    /// The outermost is first, and each comes before those inside it.
    pub repositories: Vec<Repository>,
    /// The paths that are not as their repository's commit has them.
    pub uncommitted: Vec<Vec<u8>>,
    /// The LFS files, and the submodules with a final `/`, that a clone could not fetch.
    pub unfetched: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Repository {
    /// Empty for the outermost. Any other ends in `/`.
    pub prefix: Vec<u8>,
    /// False for one that only lies in the tree, and is no submodule.
    pub is_tracked: bool,
    /// `None` before the first commit.
    pub commit: Option<String>,
    pub ignores_case: bool,
    /// The user's branches and tags, each as its full name and its id.
    pub refs: Vec<(Vec<u8>, String)>,
}

/// Whether `text` is a whole object id, of SHA-1 or of SHA-256.
pub fn is_id(text: &[u8]) -> bool {
    matches!(text.len(), 40 | 64) && text.iter().all(u8::is_ascii_hexdigit)
}

pub(crate) fn id(text: &[u8]) -> Option<String> {
    is_id(text).then(|| String::from_utf8_lossy(text).into())
}

/// What comes before the first space, and what comes after it.
pub(crate) fn first_word(text: &[u8]) -> (&[u8], &[u8]) {
    let mut parts = text.splitn(2, |&byte| byte == b' ');
    (parts.next().unwrap_or_default(), parts.next().unwrap_or_default())
}

impl Description {
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        let mut add = |word: &str, value: &[u8]| bytes.extend([word.as_bytes(), b" ", value, b"\0"].concat());
        add("folder", self.folder.as_bytes());
        self.notes.iter().for_each(|note| add("note", note.replace('\0', "").as_bytes()));
        self.remarks.iter().for_each(|remark| add("remark", remark.replace('\0', "").as_bytes()));
        for repository in &self.repositories {
            add(if repository.is_tracked { "repository" } else { "untracked" }, &repository.prefix);
            repository.commit.iter().for_each(|commit| add("commit", commit.as_bytes()));
            if repository.ignores_case {
                add("ignorecase", b"");
            }
            repository.refs.iter().for_each(|(name, id)| add(&format!("ref {id}"), name));
        }
        self.uncommitted.iter().for_each(|path| add("uncommitted", path));
        self.unfetched.iter().for_each(|path| add("unfetched", path.as_bytes()));
        bytes
    }

    /// Any client can have written the bytes. What makes no sense is left out.
    pub fn decode(bytes: &[u8]) -> Self {
        let mut description = Self::default();
        for (word, value) in bytes.split(|&byte| byte == 0).map(first_word) {
            match (word, description.repositories.last_mut()) {
                (b"folder", _) => description.folder = String::from_utf8_lossy(value).into(),
                (b"note", _) => description.notes.push(String::from_utf8_lossy(value).into()),
                (b"remark", _) => description.remarks.push(String::from_utf8_lossy(value).into()),
                (b"uncommitted", _) => description.uncommitted.push(value.into()),
                (b"unfetched", _) => description.unfetched.push(String::from_utf8_lossy(value).into()),
                (b"repository" | b"untracked", _) if matches!(value, [] | [.., b'/']) => {
                    let is_tracked = word == b"repository";
                    description.repositories.push(Repository {
                        prefix: value.into(),
                        is_tracked,
                        ..Default::default()
                    });
                }
                (b"commit", Some(repository)) => repository.commit = id(value),
                (b"ignorecase", Some(repository)) => repository.ignores_case = true,
                (b"ref", Some(repository)) => {
                    let (target, name) = first_word(value);
                    repository.refs.extend(id(target).map(|target| (name.into(), target)));
                }
                _ => {}
            }
        }
        description
    }
}

#[test]
fn it_is_read_back() {
    let refs = vec![(b"refs/heads/main".to_vec(), "a".repeat(40))];
    let top = Repository { is_tracked: true, commit: Some("b".repeat(64)), refs, ..Default::default() };
    let nested = Repository { prefix: b"a \xff/".into(), ignores_case: true, ..Default::default() };
    let description = Description {
        folder: "src/a b".into(),
        notes: vec!["Two\nlines.".into()],
        remarks: vec!["One.".into()],
        repositories: vec![top, nested],
        uncommitted: vec![b" x\n".into()],
        unfetched: vec!["lib/".into()],
    };
    assert_eq!(Description::decode(&[&description.encode()[..], b"later word\0"].concat()), description);
}
