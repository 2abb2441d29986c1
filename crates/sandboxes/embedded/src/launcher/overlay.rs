//! Lays a writable folder over read-only ones: an image's layers, or a lent cache.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, CWD, Mode, OFlags};
use rustix::mount::{self, MountFlags};
use towline_runtime::{During, Error};

use super::mount_point::{self, PLAIN_FOLDER};
use crate::mount_tree;
use crate::plan::UPPER;

/// Without `volatile`, each stop would wait for all that anyone has written to the disk.
const OPTIONS: &str = "userxattr,volatile,index=off";
const WORK: &str = "work";
/// What `volatile` leaves in the work folder to forbid the next mount, in case the host has crashed.
const VOLATILE_MARK: &str = "work/incompat/volatile/dirty";

/// An image's layers and a sandbox's folder, opened while the server's ids still reach them.
pub(super) struct Layers {
    folder: OwnedFd,
    lower: Vec<OwnedFd>,
}

impl Layers {
    pub fn open(name: &str, layers: &[PathBuf]) -> Result<Layers, Error> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let open = |path: &PathBuf| fs::open(path, flags, Mode::empty()).during_at("open the image's layer", path);
        let folder = mount_point::find(CWD, name, OFlags::DIRECTORY).during_at("open the root", name)?;
        Ok(Layers { folder, lower: layers.iter().map(open).collect::<Result<_, _>>()? })
    }

    /// Returns the root, and a view of what is written to it.
    pub fn mount(self) -> Result<(OwnedFd, OwnedFd), Error> {
        let folder = self.folder.as_fd();
        let merged = Path::new("/merged");
        let mount = || -> io::Result<_> {
            mount_overlay(&self.lower, folder, &mount_point::folder(folder, merged, PLAIN_FOLDER)?)?;
            Ok((mount_point::find(folder, merged, OFlags::DIRECTORY)?, mount_tree::view(folder, Path::new(UPPER))?))
        };
        mount().during("mount the image's layers, which takes a data folder on ext4, XFS or Btrfs")
    }
}

/// Makes the `cache` that is mounted at a path writable, by way of the sandbox's own `scratch` folder.
pub(super) fn cover(root: BorrowedFd, cache: &OwnedFd, scratch: &Path) -> io::Result<()> {
    mount_overlay(std::slice::from_ref(cache), mount_point::folder(root, scratch, PLAIN_FOLDER)?.as_fd(), cache)
}

/// The topmost of `lower` comes first.
fn mount_overlay(lower: &[OwnedFd], scratch: BorrowedFd, point: &OwnedFd) -> io::Result<()> {
    let own = |name| mount_point::folder(scratch, &Path::new("/").join(name), PLAIN_FOLDER);
    let upper = own(UPPER)?;
    let work = own(WORK)?;
    for (path, flags) in Path::new(VOLATILE_MARK).ancestors().zip([AtFlags::empty(), AtFlags::REMOVEDIR]) {
        if let Some((parent, name)) = path.parent().zip(path.file_name())
            && let Ok(parent) = mount_point::find(work.as_fd(), parent, OFlags::DIRECTORY)
        {
            let _ = fs::unlinkat(parent, name, flags);
        }
    }
    // Folders go by their descriptors' numbers, since the options have to fit in a page.
    rustix::process::chdir("/proc/self/fd")?;
    let number = |folder: &OwnedFd| folder.as_raw_fd().to_string();
    let lower = lower.iter().map(number).collect::<Vec<_>>().join(":");
    let options = format!("{OPTIONS},lowerdir={lower},upperdir={},workdir={}", number(&upper), number(&work));
    let flags = MountFlags::NOSUID | MountFlags::NODEV;
    Ok(mount::mount("overlay", number(point), "overlay", flags, CString::new(options)?.as_c_str())?)
}
