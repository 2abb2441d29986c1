//! Detached copies of mounts, and their attributes: `open_tree` and `mount_setattr`.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::mount::{self, MountAttrFlags, MountPropagationFlags, OpenTreeFlags};

use crate::checked;

pub(crate) const READ_ONLY: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY;
pub(crate) const NO_SUID: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOSUID;
pub(crate) const NO_EXEC: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOEXEC;
pub(crate) const HARMLESS: MountAttrFlags = NO_SUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);

/// A read-only view of a folder, from which `..` leads nowhere.
pub(crate) fn view(parent: BorrowedFd, name: &Path) -> io::Result<OwnedFd> {
    copy_tree(parent, name, READ_ONLY | HARMLESS | NO_EXEC)
}

pub(crate) fn copy_tree(from: BorrowedFd, path: &Path, flags: MountAttrFlags) -> io::Result<OwnedFd> {
    let how = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let tree = mount::open_tree(from, path, how | OpenTreeFlags::AT_RECURSIVE | OpenTreeFlags::AT_EMPTY_PATH)?;
    restrict(tree.as_fd(), flags, libc::AT_RECURSIVE)?;
    Ok(tree)
}

/// Also makes the mount private: a copy made on the host's side would pass later mounts back to the host.
pub(crate) fn restrict(mount: BorrowedFd, flags: MountAttrFlags, reach: libc::c_int) -> io::Result<()> {
    let propagation = MountPropagationFlags::PRIVATE.bits().into();
    let change = libc::mount_attr { attr_set: flags.bits().into(), attr_clr: 0, propagation, userns_fd: 0 };
    set_attributes(mount, &change, reach)
}

pub(crate) fn set_attributes(mount: BorrowedFd, change: &libc::mount_attr, reach: libc::c_int) -> io::Result<()> {
    let fd = mount.as_raw_fd();
    let at = libc::AT_EMPTY_PATH | reach;
    let size = size_of_val(change);
    // SAFETY: the kernel reads a C string and `size` bytes of `change`.
    checked(unsafe { libc::syscall(libc::SYS_mount_setattr, fd, c"".as_ptr(), at, &raw const *change, size) }).map(drop)
}
