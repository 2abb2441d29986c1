//! Finds and makes paths inside a root that an earlier instance may have filled with traps.
//!
//! Only `resolve` follows links. Whatever stands in the way is renamed to `NAME.displaced-TIME`, so it is not lost and
//! cannot block a start. Nothing else runs in the root meanwhile.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};
use towline_runtime::is_reserved;

use crate::open_in_root;

/// The mode of a folder that is made only to hold something else.
pub(super) const PLAIN_FOLDER: u32 = 0o755;
const PLAIN_FILE: Mode = Mode::from_raw_mode(0o644);

/// Opens what is at `path`, for mounting on.
pub(super) fn find(root: BorrowedFd, path: impl rustix::path::Arg, flags: OFlags) -> Result<OwnedFd> {
    let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
    fs::openat2(root, path, flags | OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), resolve)
}

/// Where `path` leads, as far as it exists. It stands as it is if that is somewhere which nothing may cover.
pub(super) fn resolve(root: &OwnedFd, path: &Path) -> PathBuf {
    let place = |file: &OwnedFd| std::fs::read_link(descriptor_path(file)).ok();
    let resolved = path.ancestors().find_map(|start| {
        let found = place(&open_in_root(root, start, OFlags::PATH).ok()?)?;
        let parts = [Path::new("/"), found.strip_prefix(place(root)?).ok()?, path.strip_prefix(start).ok()?];
        Some(parts.iter().flat_map(|part| part.components()).collect::<PathBuf>())
    });
    resolved.filter(|resolved| !is_reserved(resolved)).unwrap_or_else(|| path.to_owned())
}

pub(super) fn descriptor_path(file: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

/// Finds or makes a folder in a volume. Other sandboxes may be at work in it, and nothing of theirs is moved aside.
pub(super) fn in_volume(volume: &OwnedFd, names: &[String]) -> io::Result<OwnedFd> {
    names.iter().try_fold(volume.try_clone()?, |parent, name| {
        match fs::mkdirat(&parent, name, PLAIN_FOLDER.into()) {
            Ok(()) | Err(Errno::EXIST) => {}
            Err(cause) => return Err(cause.into()),
        }
        Ok(find(parent.as_fd(), name, OFlags::DIRECTORY)?)
    })
}

pub(super) fn is_folder(fd: impl AsFd) -> Result<bool> {
    Ok(FileType::from_raw_mode(fs::fstat(fd)?.st_mode) == FileType::Directory)
}

/// `mode` applies only if the folder has to be made.
pub(super) fn folder(root: BorrowedFd, path: &Path, mode: u32) -> Result<OwnedFd> {
    match find(root, path, OFlags::DIRECTORY) {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => {}
        other => return other,
    }
    let (parent, name) = parent_of(root, path)?;
    make(&parent, name, || fs::mkdirat(&parent, name, mode.into()))?;
    if mode != PLAIN_FOLDER {
        // The umask has taken bits away.
        fs::chmodat(&parent, name, mode.into(), AtFlags::empty())?;
    }
    find(parent.as_fd(), name, OFlags::DIRECTORY)
}

pub(super) fn file(root: BorrowedFd, path: &Path) -> Result<OwnedFd> {
    let (parent, name) = parent_of(root, path)?;
    let there = fs::statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW);
    if !there.is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile) {
        make(&parent, name, || fs::mknodat(&parent, name, FileType::RegularFile, PLAIN_FILE, 0))?;
    }
    find(parent.as_fd(), name, OFlags::empty())
}

pub(super) fn link(root: BorrowedFd, path: &Path, to: &Path) -> Result<()> {
    let (parent, name) = parent_of(root, path)?;
    if fs::readlinkat(&parent, name, Vec::new()).is_ok_and(|there| there.as_bytes() == to.as_os_str().as_bytes()) {
        return Ok(());
    }
    make(&parent, name, || fs::symlinkat(to, &parent, name))
}

pub(super) fn seed(root: BorrowedFd, path: &Path, text: &str) -> io::Result<()> {
    let (parent, name) = parent_of(root, path)?;
    // `O_EXCL` does not follow a link, even one that leads nowhere.
    match fs::openat(&parent, name, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC, PLAIN_FILE) {
        Err(Errno::EXIST) => Ok(()),
        file => File::from(file?).write_all(text.as_bytes()),
    }
}

pub(super) fn replace(root: BorrowedFd, path: &Path, text: &str) -> io::Result<()> {
    let (parent, name) = parent_of(root, path)?;
    // If it is absent there is nothing to do, and if it is a folder it stays.
    let _ = fs::unlinkat(parent, name, AtFlags::empty());
    seed(root, path, text)
}

fn parent_of<'a>(root: BorrowedFd, path: &'a Path) -> Result<(OwnedFd, &'a OsStr)> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
    Ok((folder(root, parent, PLAIN_FOLDER)?, name))
}

fn make(parent: &OwnedFd, name: &OsStr, create: impl Fn() -> Result<()>) -> Result<()> {
    match create() {
        Err(Errno::EXIST) => {}
        other => return other,
    }
    // The earlier instance could not know this nanosecond, so it cannot have taken the name.
    let mut aside = name.to_owned();
    aside.push(format!(".displaced-{}", SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos()));
    fs::renameat(parent, name, parent, aside)?;
    create()
}
