//! A working tree, and the steps of packing it.

use std::env;
use std::io::Write;
use std::path::{Path, PathBuf};

use crate::archive::Archive;
use crate::git::{self, Config};
use crate::history::History;
use crate::listing::Listing;
use crate::scratch::Scratch;
use crate::{Error, worktree};

/// A git working tree on this disk.
#[derive(Debug)]
pub struct Checkout {
    /// Has no symlink in it.
    root: PathBuf,
    /// The temporary folder of a fetched tree, which is removed on drop.
    fetched: Option<Scratch>,
    /// The URL that the packed repository has for `origin`.
    origin: Option<String>,
}

/// The working files that went into an archive. The history is not counted.
#[derive(Debug, Default)]
pub struct Packed {
    /// Regular files and symlinks.
    pub files: u64,
    pub bytes: u64,
    /// What was left out, from the root: FIFOs, sockets and devices that stand at tracked paths (git sees no others),
    /// and untracked folders that cannot be opened.
    pub skipped: Vec<PathBuf>,
}

impl Checkout {
    /// The working tree that encloses `dir`, whatever `GIT_DIR` and its like say.
    pub fn find(dir: &Path) -> Result<Checkout, Error> {
        let resolve = |path: &Path| path.canonicalize().map_err(|cause| Error::Folder { path: path.into(), cause });
        let dir = resolve(dir)?;
        let outside = |words: &str| words.contains("not a git repository") || words.contains("run in a work tree");
        match git::read(Config::Users.git(&dir, "rev-parse").arg("--show-toplevel")) {
            Ok(root) => Ok(Self { root: resolve(git::as_path(&root))?, fetched: None, origin: None }),
            Err(Error::Git { message, .. }) if outside(&message) => Err(Error::NotARepository(dir)),
            Err(error) => Err(error),
        }
    }

    pub(crate) fn fetched(root: PathBuf, folder: Scratch) -> Self {
        Self { root, fetched: Some(folder), origin: None }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Gives the packed repository the remote `origin`, as if it had been cloned from `url` at this branch.
    /// A bare `git push` there sends the current branch to the same name.
    pub fn with_origin(self, url: &str) -> Checkout {
        Self { origin: Some(url.into()), ..self }
    }

    /// The branch that is checked out, or `None` at a tag or a commit. This blocks while git reads one file.
    pub fn branch(&self) -> Option<String> {
        let config = if self.fetched.is_some() { Config::Empty } else { Config::Users };
        let name = git::ask(config.git(&self.root, "symbolic-ref").args(["--quiet", "HEAD"])).ok()??;
        String::from_utf8(name.strip_prefix(b"refs/heads/")?.into()).ok()
    }

    /// Writes a tar that unpacks into a repository on `branch`, at the same commit and with the same working files.
    ///
    /// Ignored files stay behind, and so do the configuration, remotes, hooks, stash and other branches. The history
    /// passes through a temporary folder; nothing is written in the repository. This blocks, and holds the files' names
    /// in memory but not their contents. After an error, what was written is incomplete and must be thrown away.
    pub fn pack(&self, branch: &str, out: impl Write) -> Result<Packed, Error> {
        let (config, scratch) = match &self.fetched {
            Some(folder) => (Config::Empty, folder.path().to_owned()),
            None => (Config::Users, env::temp_dir()),
        };
        // Git packs the history while this thread sends the working files.
        let history = History::start(config, &self.root, branch, self.origin.as_deref(), &scratch)?;
        let listing = Listing::of(config, &self.root, &history)?;
        let mut archive = Archive::new(out);
        let mut packed = worktree::append(&self.root, &listing.paths, &mut archive)?;
        history.append(&listing.sparse, &mut archive)?;
        archive.finish()?;
        packed.skipped.extend(listing.unopened);
        Ok(packed)
    }
}
