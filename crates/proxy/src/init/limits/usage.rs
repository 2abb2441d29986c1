//! Measures what the sandbox has written outside mounts.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, FileType};

use crate::init::files::{Status, Step, Walk};
use crate::init::process;

pub fn written_bytes(root: &Status) -> u64 {
    named_bytes(root) + unlinked_bytes(root)
}

fn named_bytes(root: &Status) -> u64 {
    let Ok(mut walk) = Walk::open(Path::new("/")) else { return 0 };
    let mut bytes = 0;
    while let Some(step) = walk.step() {
        let Step::Entry(status) = step else { continue };
        if status.is_mount {
            continue;
        }
        let is_folder = status.kind == FileType::Directory;
        // What has not changed since the root was made is the image's. No process can set this time.
        if root.created.is_none_or(|created| status.changed >= created) {
            bytes += status.allocated_bytes / if is_folder { 1 } else { status.links.max(1).into() };
        }
        if is_folder {
            let _ = walk.descend();
        }
    }
    bytes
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
