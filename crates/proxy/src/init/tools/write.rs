//! Writing a file for the model, who means the file behind a symlink and not the link.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use towline_wire::Failure;

use super::{refusal, resolve, shown};
use crate::init::files::{Staged, cannot};
use crate::init::limits::Disk;

/// Symlinks that are followed in a row, as by the kernel.
const SYMLINK_HOPS_MAX: usize = 40;

pub fn write_file(disk: &Disk, path: &str, content: &str) -> Result<String, Failure> {
    if path.ends_with('/') {
        return Err(refusal(format!("{path} names a directory: give the path of a file")));
    }
    let path = resolve(path);
    replace(disk, &path, content.as_bytes())?;
    Ok(format!("Wrote {} bytes to {}.", content.len(), shown(&path)))
}

pub fn replace(disk: &Disk, path: &Path, content: &[u8]) -> Result<(), Failure> {
    let failed = cannot("write", path);
    let target = follow(path)?;
    if fs::metadata(&target).is_ok_and(|status| !status.is_file() && !status.is_dir()) {
        return Err(cannot("write", path)("it is not a regular file"));
    }
    if let Some(parent) = target.parent() {
        fs::create_dir_all(parent).map_err(cannot("make the folder", parent))?;
    }
    let mut staged = Staged::create(&target).map_err(&failed)?;
    disk.admit(&staged.file, content.len() as u64)?;
    staged.file.write_all(content).map_err(&failed)?;
    staged.commit().map_err(&failed)
}

/// Unlike `canonicalize`, this works for a target that does not exist yet.
fn follow(path: &Path) -> Result<PathBuf, Failure> {
    let mut target = path.to_owned();
    for _ in 0..SYMLINK_HOPS_MAX {
        let Ok(next) = fs::read_link(&target) else { return Ok(target) };
        target.pop();
        target.push(next);
    }
    Err(cannot("write", path)("its symlinks form a loop"))
}
