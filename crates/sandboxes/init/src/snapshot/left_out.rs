//! Which files a very large capture leaves out: those in the workspace's folders that git ignores.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::root::Root;
use crate::WORKSPACE;
use crate::files::{Ignored, is_git, open_regular};

/// A larger index of git's is not searched, and nothing is left out.
const GIT_INDEX_BYTES_MAX: u64 = 256 << 20;

/// For each of the sorted `paths` that is in an ignored folder, the depth of that folder.
pub fn depths<'a>(root: &Root, paths: impl Iterator<Item = &'a [u8]>) -> HashMap<&'a [u8], u32> {
    let mut depths = HashMap::new();
    let Some(git_index) = git_index() else { return depths };
    let mut cursor = root.cursor();
    let mut rules = Ignored::starting_at(Path::new(WORKSPACE));
    // The last path's folders, each with a final slash and with what it means for the files in it.
    let mut folders: Vec<(&[u8], Verdict)> = Vec::new();
    for path in paths {
        let Some(inside) = path.strip_prefix(b"workspace/") else { continue };
        while folders.pop_if(|(folder, _)| !inside.starts_with(folder)).is_some() {}
        loop {
            let (entered, verdict) = folders.last().copied().unwrap_or((b"", Verdict::Open));
            if verdict == Verdict::LeaveOut {
                depths.insert(path, folders.len() as u32 + 1);
            }
            let slash = memchr::memchr(b'/', &inside[entered.len()..]).filter(|_| verdict == Verdict::Open);
            let Some(slash) = slash else { break };
            let folder = &inside[..=entered.len() + slash];
            let relative = Path::new(OsStr::from_bytes(&folder[..folder.len() - 1]));
            let verdict = if relative.file_name().is_some_and(is_git) {
                Verdict::Keep
            } else if !rules.matches(relative, true) {
                if let Ok(Some(opened)) = cursor.folder_of(&[b"workspace/", folder].concat()) {
                    rules.enter(opened, relative);
                }
                Verdict::Open
            } else if tracks_files_in(&git_index, folder) {
                Verdict::Keep
            } else {
                Verdict::LeaveOut
            };
            folders.push((folder, verdict));
        }
    }
    depths
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    /// Folders further in decide.
    Open,
    Keep,
    LeaveOut,
}

/// Empty if there is no repository, and `None` if the index cannot be searched for paths.
fn git_index() -> Option<Vec<u8>> {
    let Ok((file, status)) = open_regular(&Path::new(WORKSPACE).join(".git/index")) else { return Some(Vec::new()) };
    let mut index = Vec::new();
    (status.size <= GIT_INDEX_BYTES_MAX).then(|| file.take(status.size).read_to_end(&mut index))?.ok()?;
    // Version 4 shortens its paths.
    (!index.starts_with(b"DIRC\0\0\0\x04")).then_some(index)
}

/// A restore removes the whole folder, so one with tracked files is kept. A match by chance only stores more.
fn tracks_files_in(git_index: &[u8], folder: &[u8]) -> bool {
    memchr::memmem::find_iter(git_index, folder).any(|start| !git_index[..start].ends_with(b"/"))
}
