//! How much of a clone has arrived.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

/// The git folders of a clone and of its submodules.
#[derive(Debug, Default)]
pub struct Progress(Mutex<Vec<PathBuf>>);

impl Progress {
    pub(super) fn watch(&self, root: &Path) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(root.join(".git"));
    }

    /// Of packs and LFS objects. This blocks while it looks at their files.
    pub fn bytes(&self) -> u64 {
        let git_folders = self.0.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let mut folders: Vec<_> = git_folders.iter().flat_map(|git| [git.join("objects"), git.join("lfs")]).collect();
        let mut bytes = 0;
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                match entry.metadata() {
                    Ok(found) if found.is_dir() => folders.push(entry.path()),
                    found => bytes += found.map_or(0, |found| found.len()),
                }
            }
        }
        bytes
    }
}
