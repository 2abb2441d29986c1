//! A temporary folder for git to write in.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

/// A git that has just been killed may still finish making one file, which fails a removal that is under way.
const REMOVAL_ATTEMPTS_MAX: usize = 3;

#[derive(Debug)]
pub struct Scratch(PathBuf);

impl Scratch {
    /// The folder is for this user alone, since it will hold their source.
    pub fn inside(parent: &Path) -> io::Result<Self> {
        fs::create_dir_all(parent)?;
        let folder = tempfile::Builder::new()
            .prefix("towline-git-")
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir_in(parent.canonicalize()?)?;
        Ok(Self(folder.keep()))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        for _ in 0..REMOVAL_ATTEMPTS_MAX {
            if fs::remove_dir_all(&self.0).is_ok() {
                break;
            }
        }
    }
}
