//! What the user's repository contributes to the synthetic one.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::Error;
use crate::git::{self, Config};

pub struct Source {
    /// The git folder that linked worktrees share.
    common: PathBuf,
    object_format: String,
    /// `None` before the first commit.
    pub head: Option<Vec<u8>>,
    /// The full name of the branch that is checked out.
    branch: Option<Vec<u8>>,
    /// An `ID NAME` line for each tag in the history of HEAD.
    tags: Vec<u8>,
    /// Whether this is a partial clone, which lacks some objects by design.
    pub partial: bool,
}

impl Source {
    pub fn read(config: Config, root: &Path) -> Result<Self, Error> {
        let git = |subcommand| config.git(root, subcommand);
        let common = root.join(git::as_path(&git::read(git("rev-parse").arg("--git-common-dir"))?));
        let object_format = git::read(git("rev-parse").arg("--show-object-format"))?;
        let head = git::ask(git("rev-parse").args(["--verify", "--quiet", "HEAD"]))?;
        let branch = git::ask(git("symbolic-ref").args(["--quiet", "HEAD"]))?;
        let tags = match &head {
            Some(head) => {
                let merged = format!("--merged={}", String::from_utf8_lossy(head));
                git::run(git("for-each-ref").args([&merged, "--format=%(objectname) %(refname)", "refs/tags"]))?.stdout
            }
            None => Vec::new(),
        };
        let mut packs = fs::read_dir(common.join("objects/pack")).into_iter().flatten().flatten();
        let partial = packs.any(|file| file.path().extension().is_some_and(|extension| extension == "promisor"));
        let object_format = String::from_utf8_lossy(&object_format).into_owned();
        Ok(Self { common, object_format, head, branch, tags, partial })
    }

    pub fn branch_name(&self) -> Option<&[u8]> {
        self.branch.as_deref()?.strip_prefix(b"refs/heads/")
    }

    /// A line for `objects/info/alternates` that lends this repository's objects. Quoted, it may hold any path.
    pub fn alternate(&self) -> Vec<u8> {
        let mut line = vec![b'"'];
        for &byte in self.common.join("objects").as_os_str().as_encoded_bytes() {
            line.extend(format!("\\{byte:03o}").bytes());
        }
        line.extend(b"\"\n");
        line
    }

    /// The content of a file in the git folder, if it is there.
    pub fn file(&self, name: &str) -> Result<Option<Vec<u8>>, Error> {
        let path = self.common.join(name);
        match fs::read(&path) {
            Ok(content) => Ok(Some(content)),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(cause) => Err(Error::unreadable(path, cause)),
        }
    }

    pub fn config(&self) -> String {
        let mut extensions = String::new();
        if self.object_format != "sha1" {
            extensions += &format!("\tobjectformat = {}\n", self.object_format);
        }
        if self.partial {
            // No such remote is configured, but `fsck` and `gc` accept absent objects only when one is named.
            extensions += "\tpartialclone = origin\n";
        }
        let (version, heading) = if extensions.is_empty() { (0, "") } else { (1, "[extensions]\n") };
        format!("[core]\n\trepositoryformatversion = {version}\n\tbare = false\n{heading}{extensions}")
    }

    /// The content of `packed-refs`: the tags, and `branch` and the original branch at HEAD.
    pub fn refs(&self, branch: &[u8]) -> Vec<u8> {
        let Some(head) = &self.head else { return Vec::new() };
        // Git cannot have both `a` and `a/b`.
        let within = |outer: &[u8], inner: &[u8]| matches!(inner.strip_prefix(outer), Some([] | [b'/', ..]));
        let original = self.branch.as_deref().filter(|name| !within(name, branch) && !within(branch, name));
        let branches = original.into_iter().chain([branch]).flat_map(|name| [head, &b" "[..], name, b"\n"].concat());
        branches.chain(self.tags.iter().copied()).collect()
    }

    /// The ids from which the history is reached, one to a line.
    pub fn tips(&self) -> Vec<u8> {
        let tags = self.tags.split(|&byte| byte == b'\n').filter_map(|line| line.split(|&byte| byte == b' ').next());
        let ids = self.head.as_deref().into_iter().chain(tags).filter(|id| !id.is_empty());
        ids.flat_map(|id| [id, b"\n"].concat()).collect()
    }
}
