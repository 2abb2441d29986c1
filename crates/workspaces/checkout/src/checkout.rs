//! A working tree on this disk.

use std::path::{Path, PathBuf};

use crate::Error;
use crate::git::{self, Config};
use crate::repository::Repository;
use crate::scratch::Scratch;

#[derive(Debug)]
pub struct Checkout {
    /// Has no symlink in it.
    root: PathBuf,
    /// Where it was found from, below the root.
    pub(crate) folder: PathBuf,
    /// The temporary folder of a fetched tree, which is removed on drop.
    pub(crate) fetched: Option<Scratch>,
    /// The URL that the packed repository has for `origin`.
    pub(crate) origin: Option<String>,
    pub(crate) author: Option<Author>,
    pub(crate) notes: Vec<String>,
    /// As in the description.
    pub remarks: Vec<String>,
    /// As in the description, each with why it could not be fetched.
    pub unfetched: Vec<(String, String)>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Author {
    pub name: String,
    pub email: String,
}

impl Author {
    /// Whom git would name for a commit in `dir`, which need not be in a repository. `None` if it would have to guess.
    pub fn at(dir: &Path) -> Option<Self> {
        let mut git = Config::Users.git(dir, "var");
        let ident = git::text(git::set(&mut git, "user.useConfigOnly", "true").arg("GIT_AUTHOR_IDENT")).ok()?;
        let (name, rest) = ident.split_once(" <")?;
        Some(Self { name: name.into(), email: rest.split_once('>')?.0.into() })
    }
}

impl Checkout {
    /// The working tree that encloses `dir`, whatever `GIT_DIR` and its like say.
    pub fn find(dir: &Path) -> Result<Checkout, Error> {
        let resolve = |path: &Path| path.canonicalize().map_err(|cause| Error::Folder { path: path.into(), cause });
        let dir = resolve(dir)?;
        let outside = |words: &str| words.contains("not a git repository") || words.contains("run in a work tree");
        let root = match git::read(Config::Users.git(&dir, "rev-parse").arg("--show-toplevel")) {
            Ok(root) => resolve(git::as_path(&root))?,
            Err(Error::Git { message, .. }) if outside(&message) => return Err(Error::NotARepository(dir)),
            Err(error) => return Err(error),
        };
        let folder = dir.strip_prefix(&root).map(Path::to_owned).unwrap_or_default();
        Ok(Self { folder, ..Self::at(root, None) })
    }

    pub(crate) fn at(root: PathBuf, fetched: Option<Scratch>) -> Self {
        Self {
            root,
            folder: PathBuf::new(),
            fetched,
            origin: None,
            author: None,
            notes: Vec::new(),
            remarks: Vec::new(),
            unfetched: Vec::new(),
        }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Gives the packed repository the remote `origin`, as if it had been cloned from `url`.
    /// A bare `git push` there sends the current branch to the same name.
    pub fn with_origin(self, url: &str) -> Checkout {
        Self { origin: Some(url.into()), ..self }
    }

    /// For a fetched tree, which has no user of its own.
    pub fn with_author(self, author: Option<Author>) -> Checkout {
        Self { author, ..self }
    }

    /// Adds a sentence to those that the archive has for the user and the model.
    pub fn note(&mut self, note: String) {
        self.notes.push(note);
    }

    /// The branch that is checked out, or `None` at a tag or a commit. This blocks while git reads one file.
    pub fn branch(&self) -> Option<String> {
        let name = git::ask(self.config().git(&self.root, "symbolic-ref").args(["--quiet", "HEAD"])).ok()??;
        String::from_utf8(name.strip_prefix(b"refs/heads/")?.into()).ok()
    }

    /// The command line of the user's pager, as git chooses it for a diff. `None` if they want none.
    pub fn pager(dir: &Path) -> Option<String> {
        let own = git::text(Config::Users.git(dir, "config").args(["--get", "pager.diff"])).ok();
        let pager = match own.as_deref().map(str::to_ascii_lowercase).as_deref() {
            Some("false" | "no" | "off" | "0") => return None,
            None | Some("true" | "yes" | "on" | "1" | "") => {
                git::text(Config::Users.git(dir, "var").arg("GIT_PAGER")).ok()?
            }
            Some(_) => own?,
        };
        Some(pager).filter(|pager| !matches!(pager.trim(), "" | "cat"))
    }

    pub(crate) fn config(&self) -> Config {
        if self.fetched.is_some() { Config::Empty } else { Config::Users }
    }

    /// The one at `prefix`, which is empty for the outermost.
    pub(crate) fn repository(&self, prefix: &[u8]) -> Result<Repository, Error> {
        Repository::open(self.config(), &self.root, prefix, true)
    }
}
