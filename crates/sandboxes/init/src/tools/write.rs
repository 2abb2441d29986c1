//! Writing a file for the model. A symlink is followed, and not replaced.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use towline_wire::Failure;

use super::encoding::{Charset, Encoding, JUDGED_BYTES_MAX, read_start};
use super::seen::{Fingerprint, Seen};
use super::{LINE_CUT, counted, line_ends, read, refusal, resolve, shown};
use crate::files::{Staged, cannot, open_regular};
use crate::limits::Disk;
use crate::output_folder;

/// Symlinks that are followed in a row, as by the kernel.
const SYMLINK_HOPS_MAX: usize = 40;

/// With `seen`, old content that the model has not seen is kept.
pub fn write_file(disk: &Disk, seen: Option<&Seen>, path: &str, content: &str) -> Result<String, Failure> {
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
    let bytes = encode_like(encoding, old.clone(), content).map_err(|why| {
        refusal(format!("{name} {why}, so nothing was written: edit it, or convert or remove it in bash first"))
    })?;
    let unseen = seen.and_then(|seen| unseen_remark(disk, seen, &path, &old, &bytes)).unwrap_or_default();
    replace(disk, &path, &bytes)?;
    if let Some(seen) = seen {
        seen.note_written(&path, Fingerprint::of(&bytes));
    }
    let kept =
        if bytes == content.as_bytes() { "" } else { ", keeping its encoding and line ends (bash can convert those)" };
    Ok(format!("Wrote {} bytes to {name}{kept}.{unseen}", bytes.len()))
}

/// If `new` is about to replace content that the model has not seen, keeps a copy, and gives a line that says so.
pub fn unseen_remark(disk: &Disk, seen: &Seen, path: &Path, old: &[u8], new: &[u8]) -> Option<String> {
    if old.is_empty() || old == new {
        return None;
    }
    let why = seen.why_unseen(path, Fingerprint::of(old))?;
    let name = shown(path);
    if old.len() > JUDGED_BYTES_MAX {
        return Some(format!("\n[{name} had over {} MiB, too much to keep, and {why}.]", JUDGED_BYTES_MAX >> 20));
    }
    let lines = old.split_inclusive(|byte| *byte == b'\n').count();
    let copy = match keep_copy(disk, old) {
        Ok(copy) => format!("The old content is in {}: check that nothing of it is still needed", copy.display()),
        Err(error) => format!("The old content could not be kept: {error}"),
    };
    Some(format!("\n[{name} had {} in {} bytes, and {why}. {copy}.]", counted(lines as u64, "line"), old.len()))
}

fn keep_copy(disk: &Disk, content: &[u8]) -> io::Result<PathBuf> {
    let mut copy = output_folder::new_file(".old")?;
    disk.admit(copy.as_file(), content.len() as u64).map_err(|full| io::Error::other(full.to_string()))?;
    copy.write_all(content)?;
    Ok(copy.keep()?.1)
}

/// `content` with the encoding, the byte order mark and the line ends of `old`, none of which the model has seen.
pub fn encode_like(encoding: Encoding, old: Vec<u8>, content: &str) -> Result<Vec<u8>, String> {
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
    let target = follow(path)?;
    if let Some(parent) = target.parent() {
        fs::create_dir_all(parent).map_err(cannot("make the folder", parent))?;
    }
    stage(disk, path, &target, content)?.commit().map_err(cannot("write", path))
}

/// Writes a file that is yet to take the place of `target`. Errors call it `path`.
pub fn stage(disk: &Disk, path: &Path, target: &Path, content: &[u8]) -> Result<Staged, Failure> {
    let failed = cannot("write", path);
    if fs::metadata(target).is_ok_and(|status| !status.is_file() && !status.is_dir()) {
        return Err(cannot("write", path)("it is not a regular file"));
    }
    let mut staged = Staged::create(target).map_err(&failed)?;
    disk.admit(&staged.file, content.len() as u64)?;
    staged.file.write_all(content).map_err(&failed)?;
    Ok(staged)
}

/// Unlike `canonicalize`, this works for a target that does not exist yet.
pub fn follow(path: &Path) -> Result<PathBuf, Failure> {
    let mut target = path.to_owned();
    for _ in 0..SYMLINK_HOPS_MAX {
        let Ok(next) = fs::read_link(&target) else { return Ok(target) };
        target.pop();
        target.push(next);
    }
    Err(cannot("write", path)("its symlinks form a loop"))
}
