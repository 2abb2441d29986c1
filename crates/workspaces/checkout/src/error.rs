//! Why a working tree could not be found or packed.

use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{} is not in a git working tree; change to one, or make one with `git init`", .0.display())]
    NotARepository(PathBuf),
    #[error("git is not installed, or not on PATH; install it and try again")]
    GitMissing,
    #[error("{0:?} cannot name a branch; `git help check-ref-format` has the rules")]
    BadBranch(String),
    #[error("`git {command}` failed: {message}")]
    Git { command: String, message: String },
    #[error("cannot open the folder {}: {cause}; check its path and permissions", path.display())]
    Folder { path: PathBuf, cause: io::Error },
    #[error("cannot read {}: {cause}; make it readable, or list it in .gitignore", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{} is a sparse file, and its holes would be sent as {} MiB of zeros; remove it, or list it in .gitignore", path.display(), holes >> 20)]
    Sparse { path: PathBuf, holes: u64 },
    #[error("cannot use temporary files in {}: {cause}; check that it is writable and has room", path.display())]
    Scratch { path: PathBuf, cause: io::Error },
    #[error("cannot send the checkout: {0}")]
    Output(io::Error),
}

impl Error {
    pub(crate) fn unreadable(path: impl Into<PathBuf>, cause: impl Into<io::Error>) -> Self {
        Self::Unreadable { path: path.into(), cause: cause.into() }
    }

    pub(crate) fn scratch(path: &Path) -> impl Fn(io::Error) -> Self {
        |cause| Self::Scratch { path: path.into(), cause }
    }
}
