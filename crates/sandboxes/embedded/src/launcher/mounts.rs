//! Builds the sandbox's file tree and moves into it. Every mount is made from a descriptor onto a descriptor.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{CWD, OFlags};
use rustix::io::Errno;
use rustix::mount::{
    self, FsMountFlags, FsOpenFlags, MountAttrFlags, MountPropagationFlags, MoveMountFlags, UnmountFlags,
};
use towline_init::Volume;
use towline_runtime::{During, Error, WORKSPACE};

use super::mount_point::{self, PLAIN_FOLDER};
use super::overlay;
use crate::mount_tree::{HARMLESS, NO_EXEC, NO_SUID, READ_ONLY, copy_tree, restrict, set_attributes};
use crate::plan::{Action, Step};

/// A tmpfs takes kernel memory for each file, which its size does not count.
const TMPFS_FILES_MAX: &str = "16384";

/// Detached copies of what the steps take from the host, in the steps' order.
pub(super) struct HostTrees(VecDeque<OwnedFd>);

impl HostTrees {
    pub fn copy(steps: &[Step]) -> Result<HostTrees, Error> {
        let copies = steps.iter().filter_map(taken);
        let copies = copies.map(|(source, flags)| copy_tree(CWD, source, flags).during_at("take a view of", source));
        copies.collect::<Result<_, _>>().map(HostTrees)
    }

    /// Makes the lent caches seem to belong to the root of the sandbox `pid`, who could not otherwise copy their
    /// folders up. Only the host's root can, and only on some file systems; without it a cache takes new files still.
    pub fn shift_caches(&self, steps: &[Step], pid: i32) {
        let Ok(namespace) = std::fs::File::open(format!("/proc/{pid}/ns/user")) else { return };
        let userns_fd = namespace.as_raw_fd() as u64;
        let change = libc::mount_attr { attr_set: libc::MOUNT_ATTR_IDMAP, attr_clr: 0, propagation: 0, userns_fd };
        for (step, tree) in steps.iter().filter(|step| taken(step).is_some()).zip(&self.0) {
            if matches!(step.action, Action::Cache { .. }) {
                let _ = set_attributes(tree.as_fd(), &change, 0);
            }
        }
    }

    fn next(&mut self) -> io::Result<OwnedFd> {
        Ok(self.0.pop_front().ok_or(Errno::BADF)?)
    }
}

/// What a step takes from the host, and how it is to be mounted.
fn taken(step: &Step) -> Option<(&Path, MountAttrFlags)> {
    match &step.action {
        Action::Bind { source, .. } | Action::Cache { source, .. } => Some((source, READ_ONLY | HARMLESS)),
        Action::Volume { source, .. } => Some((source, HARMLESS)),
        // A device can still be written. Its owner and mode cannot.
        Action::Device { source } => Some((source, READ_ONLY | NO_SUID | NO_EXEC)),
        _ => None,
    }
}

pub(super) fn stop_propagation() -> Result<(), Error> {
    mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .during("part the sandbox's mounts from the host's")
}

/// Mounts the root's folder on itself, since only a mount can be pivoted into.
pub(super) fn open_root(name: &str) -> Result<OwnedFd, Error> {
    let open = || -> io::Result<OwnedFd> {
        let folder = mount_point::find(CWD, name, OFlags::DIRECTORY)?;
        let root = copy_tree(folder.as_fd(), Path::new(""), HARMLESS)?;
        attach(&root, &folder)?;
        Ok(root)
    };
    open().during_at("mount the root", name)
}

pub(super) fn build(root: &OwnedFd, steps: &[Step], mut trees: HostTrees) -> Result<Vec<Volume>, Error> {
    let mut volumes = Vec::new();
    for Step { path, action, through_links } in steps {
        let place = if *through_links { &mount_point::resolve(root, path) } else { path };
        let done = apply(root.as_fd(), place, action, &mut trees, &mut volumes).during_at("set up the sandbox's", path);
        // The kernel refuses a new /proc where parts of the present one are covered, as they are in most containers.
        done.map_err(|error| if matches!(action, Action::Proc) { error.or_forbidden() } else { error })?;
    }
    Ok(volumes)
}

/// Stacks the old root on the new one and detaches it, which needs no folder to put it in.
pub(super) fn pivot(root: OwnedFd) -> Result<(), Error> {
    rustix::process::fchdir(root).during("enter the sandbox's root")?;
    rustix::process::pivot_root(".", ".").during("pivot into the sandbox's root")?;
    mount::unmount(".", UnmountFlags::DETACH).during("let go of the host's root")?;
    rustix::process::chdir("/").during("enter the sandbox's root")
}

fn apply(
    root: BorrowedFd,
    path: &Path,
    action: &Action,
    trees: &mut HostTrees,
    volumes: &mut Vec<Volume>,
) -> io::Result<()> {
    let mount = |tree: &OwnedFd| {
        let point = match mount_point::is_folder(tree)? {
            true => mount_point::folder(root, path, PLAIN_FOLDER)?,
            false => mount_point::file(root, path)?,
        };
        attach(tree, &point)
    };
    match action {
        Action::Folder { mode } => Ok(mount_point::folder(root, path, *mode).map(drop)?),
        Action::Seed { text } => mount_point::seed(root, path, text),
        Action::Link { to } => Ok(mount_point::link(root, path, to)?),
        Action::Replace { text } => mount_point::replace(root, path, text),
        Action::Device { .. } => mount(&trees.next()?),
        Action::Bind { hidden, .. } => {
            let tree = trees.next()?;
            mount(&tree)?;
            hidden.iter().try_for_each(|below| hide(root, tree.as_fd(), below))
        }
        Action::Cache { scratch, .. } => {
            let cache = trees.next()?;
            mount(&cache)?;
            overlay::cover(root, &cache, scratch).or_else(|_| detach(&cache))
        }
        Action::Volume { inside, bytes, .. } => {
            let mut part = trees.next()?;
            let mut whole = None;
            mount(&part)?;
            if !inside.is_empty() {
                // Only a mount that is attached can be copied from.
                let copy = copy_tree(mount_point::in_volume(&part, inside)?.as_fd(), Path::new(""), HARMLESS)?;
                detach(&part)?;
                mount(&copy)?;
                whole = Some(std::mem::replace(&mut part, copy).into());
            }
            volumes.push(Volume { mount: part.into(), whole, bytes: *bytes });
            Ok(())
        }
        Action::Tmpfs { bytes, mode } => {
            let size = bytes.to_string();
            let mode = format!("{mode:o}");
            mount(&filesystem("tmpfs", &[("size", &size), ("mode", &mode), ("nr_inodes", TMPFS_FILES_MAX)], HARMLESS)?)
        }
        Action::Proc => mount(&filesystem("proc", &[], HARMLESS | NO_EXEC)?),
        Action::Terminals { count } => {
            let options = [("ptmxmode", "666"), ("mode", "620"), ("max", &count.to_string())];
            mount(&filesystem("devpts", &options, NO_SUID | NO_EXEC)?)
        }
        Action::Seal => restrict(mount_point::find(root, path, OFlags::empty())?.as_fd(), READ_ONLY, 0),
        Action::Protect => match existing(root, path)? {
            Some(point) => attach(&copy_tree(point.as_fd(), Path::new(""), READ_ONLY)?, &point),
            None => Ok(()),
        },
        Action::Hide => hide(root, root, path),
        Action::CoverWithWorkspace => match existing(root, path)?.zip(existing(root, Path::new(WORKSPACE))?) {
            Some((point, workspace)) => attach(&copy_tree(workspace.as_fd(), Path::new(""), HARMLESS)?, &point),
            None => Ok(()),
        },
    }
}

fn existing(root: BorrowedFd, path: &Path) -> io::Result<Option<OwnedFd>> {
    match mount_point::find(root, path, OFlags::empty()) {
        Err(Errno::NOENT) => Ok(None),
        // What the sandbox's root cannot reach now, with every capability, it never will.
        Err(Errno::ACCESS) => Ok(None),
        other => Ok(Some(other?)),
    }
}

fn hide(root: BorrowedFd, within: BorrowedFd, path: &Path) -> io::Result<()> {
    match existing(within, path)? {
        Some(point) if mount_point::is_folder(&point)? => {
            attach(&filesystem("tmpfs", &[("mode", "755")], READ_ONLY | HARMLESS)?, &point)
        }
        Some(point) => {
            let null = mount_point::find(root, "/dev/null", OFlags::empty())?;
            attach(&copy_tree(null.as_fd(), Path::new(""), READ_ONLY)?, &point)
        }
        None => Ok(()),
    }
}

fn detach(tree: &OwnedFd) -> io::Result<()> {
    Ok(mount::unmount(mount_point::descriptor_path(tree), UnmountFlags::DETACH)?)
}

fn filesystem(kind: &str, options: &[(&str, &str)], flags: MountAttrFlags) -> io::Result<OwnedFd> {
    let context = mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for (key, value) in [("source", kind)].iter().chain(options) {
        mount::fsconfig_set_string(&context, *key, *value)?;
    }
    mount::fsconfig_create(&context)?;
    Ok(mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, flags)?)
}

fn attach(tree: &OwnedFd, point: &OwnedFd) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(mount::move_mount(tree, "", point, "", flags)?)
}
