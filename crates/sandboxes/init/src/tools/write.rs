//! Writing a file for the model. A symlink is followed, and not replaced.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use towline_wire::Failure;

use super::encoding::{Charset, Encoding, read_start};
use super::{LINE_CUT, line_ends, read, refusal, resolve, shown};
use crate::files::{Staged, cannot, open_regular};
use crate::limits::Disk;

/// Symlinks that are followed in a row, as by the kernel.
const SYMLINK_HOPS_MAX: usize = 40;

pub fn write_file(disk: &Disk, path: &str, content: &str) -> Result<String, Failure> {
    if path.ends_with('/') {
        return Err(refusal(format!("{path} names a directory: give the path of a file")));
    }
    let path = resolve(path);
    let name = shown(&path);
    // If there is no file to read, there is nothing to keep, and the write says what else is wrong.
    let (encoding, old) = match open_regular(&path) {
        Ok((mut file, _)) => read_start(&mut file).map_err(cannot("read", &path))?,
        Err(_) => (Encoding::PLAIN, Vec::new()),
    };
    let bytes = encode_like(encoding, old, content).map_err(|why| {
        refusal(format!("{name} {why}, so nothing was written: use edit_file, or convert or remove it in bash first"))
    })?;
    replace(disk, &path, &bytes)?;
    let kept =
        if bytes == content.as_bytes() { "" } else { ", keeping its encoding and line ends (bash can convert those)" };
    Ok(format!("Wrote {} bytes to {name}{kept}.", bytes.len()))
}

/// `content` with the encoding, the byte order mark and the line ends of `old`, none of which the model has seen.
fn encode_like(encoding: Encoding, old: Vec<u8>, content: &str) -> Result<Vec<u8>, String> {
    match encoding.charset {
        Charset::Unknown => return Err("is in an unknown encoding".into()),
        Charset::StrayBytes if content.contains('\u{fffd}') => {
            return Err("has bytes that are not UTF-8, which \u{fffd} only stands for".into());
        }
        _ => {}
    }
    let old = encoding.decode(old)?;
    let has_long_line = || old.split(|byte| *byte == b'\n').any(|line| line.len() > read::LINE_BYTES_MAX);
    if content.lines().any(|line| line.ends_with(LINE_CUT)) && has_long_line() {
        return Err("has lines that were shown cut".into());
    }
    let content = if encoding.has_mark() { content.trim_start_matches('\u{feff}') } else { content }.as_bytes();
    encoding.encode(line_ends::restore(&old, content).unwrap_or_else(|| content.into()))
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
