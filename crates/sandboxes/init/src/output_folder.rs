//! The folder for what a tool's result only names: a command's whole output, or a file's content before it was replaced.

use std::cmp::Reverse;
use std::os::unix::fs::MetadataExt;
use std::{fs, io};

use tempfile::NamedTempFile;

/// Past either of these, the oldest files are removed.
const KEPT_BYTES_MAX: u64 = 128 << 20;
const KEPT_FILES_MAX: usize = 256;

pub const FOLDER: &str = "/.towline/output";

/// An empty file, which is removed again unless it is kept.
pub fn new_file(suffix: &str) -> io::Result<NamedTempFile> {
    fs::create_dir_all(FOLDER)?;
    remove_old_files()?;
    tempfile::Builder::new().prefix("").suffix(suffix).tempfile_in(FOLDER)
}

fn remove_old_files() -> io::Result<()> {
    let entries = fs::read_dir(FOLDER)?.flatten();
    let mut files: Vec<_> = entries.filter_map(|entry| Some((entry.metadata().ok()?, entry.path()))).collect();
    files.sort_by_key(|(status, _)| Reverse((status.mtime(), status.mtime_nsec())));
    let mut bytes = 0;
    for (newer, (status, path)) in files.iter().enumerate() {
        bytes = status.len().saturating_add(bytes);
        if newer >= KEPT_FILES_MAX || bytes > KEPT_BYTES_MAX {
            let _ = fs::remove_file(path);
        }
    }
    Ok(())
}
