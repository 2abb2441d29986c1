//! Opens files without blocking on a FIFO, and without giving away what only the proxy may see.
//!
//! Commands cannot read the proxy's memory or descriptors, but the proxy can, and a symlink could ask it to. So
//! nothing on procfs is opened, and its magic links are not followed.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode, OFlags, PROC_SUPER_MAGIC, ResolveFlags};

use super::Status;

/// Follows symlinks.
pub fn open_regular(path: &Path) -> io::Result<(File, Status)> {
    regular(locate(CWD, path, OFlags::empty())?)
}

/// Does not follow a symlink at the end of `name`.
pub fn open_regular_in(folder: impl AsFd, name: impl AsRef<Path>) -> io::Result<(File, Status)> {
    regular(locate(folder, name.as_ref(), OFlags::NOFOLLOW)?)
}

/// Follows symlinks. The descriptor serves only as the base of other paths.
pub fn open_folder(path: &Path) -> io::Result<OwnedFd> {
    locate(CWD, path, OFlags::DIRECTORY)
}

/// A folder beneath `base`, reached through no symlink, by a path of any length.
pub fn open_unfollowed(base: impl AsFd, path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let step = |folder: OwnedFd, name| Ok(rustix::fs::openat(folder, name, flags, Mode::empty())?);
    path.iter().try_fold(base.as_fd().try_clone_to_owned()?, step)
}

/// For the calls that take no descriptor.
pub fn descriptor_path(file: impl AsFd) -> String {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd())
}

fn locate(base: impl AsFd, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    let flags = flags | OFlags::PATH | OFlags::CLOEXEC;
    let found = match rustix::fs::openat2(&base, path, flags, Mode::empty(), ResolveFlags::NO_MAGICLINKS) {
        // gVisor lacks the call. On an engine the proxy holds open no file that commands could not reach anyway.
        Err(rustix::io::Errno::NOSYS) => rustix::fs::openat(&base, path, flags, Mode::empty())?,
        found => found?,
    };
    if rustix::fs::fstatfs(&found)?.f_type == PROC_SUPER_MAGIC {
        return Err(io::Error::other("it is part of /proc, which only commands can use"));
    }
    Ok(found)
}

fn regular(found: OwnedFd) -> io::Result<(File, Status)> {
    let status = Status::of(&found)?;
    match status.kind {
        FileType::RegularFile => {
            // Without NONBLOCK, another process's lease on the file would hold this thread.
            let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
            Ok((rustix::fs::open(descriptor_path(&found), flags, Mode::empty())?.into(), status))
        }
        FileType::Directory => Err(io::Error::new(io::ErrorKind::IsADirectory, "it is a directory, not a file")),
        _ => Err(io::Error::new(io::ErrorKind::InvalidInput, "it is not a regular file")),
    }
}
