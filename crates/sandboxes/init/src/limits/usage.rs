//! Measures what has been written to a folder, leaving out the mounts in it.

use std::collections::HashSet;
use std::fs::{self, File};

use rustix::fs::{AtFlags, CWD, FileType};

use crate::files::{Status, Step, Time, Walk};
use crate::process;

/// What an empty file or a symlink counts as. It takes no block, but it takes an inode, and the host has only so many.
pub const FILE_BYTES_MIN: u64 = 4 << 10;

pub struct Usage {
    pub bytes: u64,
    /// The part that is in files changed since the given time.
    pub recent_bytes: u64,
}

/// By the clock that stamps files, which lags the precise one.
pub fn now() -> Time {
    let mut time = libc::timespec::default();
    // SAFETY: `time` is valid for writing.
    unsafe { libc::clock_gettime(libc::CLOCK_REALTIME_COARSE, &mut time) };
    (time.tv_sec as _, time.tv_nsec as _)
}

/// `folder` holds what was written to the mount `root`.
pub fn measure(folder: &File, root: &Status, since: Time) -> Usage {
    let unlinked = unlinked_bytes(root);
    let Usage { bytes, recent_bytes } = walk(folder, since);
    Usage { bytes: bytes + unlinked, recent_bytes: recent_bytes + unlinked }
}

/// What a tree takes of the disk. Any tree is safe to give it.
pub fn bytes_in(folder: &File) -> u64 {
    walk(folder, now()).bytes
}

fn walk(folder: &File, since: Time) -> Usage {
    let mut usage = Usage { bytes: 0, recent_bytes: 0 };
    let (Ok(mut walk), Ok(top)) = (Walk::of(folder), Status::of(folder)) else { return usage };
    while let Some(step) = walk.step() {
        let Step::Entry(status) = step else { continue };
        let is_folder = status.kind == FileType::Directory;
        if status.is_mount || (is_folder && status.mount != top.mount) {
            continue;
        }
        let bytes = status.allocated_bytes.max(FILE_BYTES_MIN) / if is_folder { 1 } else { status.links.max(1).into() };
        usage.bytes += bytes;
        usage.recent_bytes += if !is_folder && status.changed >= since { bytes } else { 0 };
        if is_folder {
            let _ = walk.descend();
        }
    }
    usage
}

/// Files that are deleted but still open, the proxy's unfinished writes among them.
fn unlinked_bytes(root: &Status) -> u64 {
    let pids = process::table().into_iter().map(|process| process.pid).chain([1]);
    let descriptors = pids.flat_map(|pid| fs::read_dir(format!("/proc/{pid}/fd"))).flatten().flatten();
    let mut seen = HashSet::new();
    descriptors
        .filter_map(|descriptor| Status::with(CWD, &descriptor.path(), AtFlags::empty()).ok())
        .filter(|file| file.links == 0 && file.mount == root.mount && seen.insert(file.inode))
        .map(|file| file.allocated_bytes)
        .sum()
}
