//! Gives an image's files the owners that they are to have inside a sandbox.

use std::ffi::OsStr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, ResolveFlags, Uid};
use rustix::io::Errno;
use towline_runtime::{During, Error};

use crate::ids::Ids;
use crate::subordinate::RANGE_IDS;
use crate::userns_task::{Attributes, UsernsTask};

/// Stands in for an id that no sandbox has.
const NOBODY: u32 = 65534;

/// How the owners of an image's files are kept on this host.
#[derive(Clone, Copy)]
pub struct Ownership(Ids);

impl Ownership {
    /// The first call may run `newuidmap`, and blocks.
    pub fn of_this_process() -> Result<Ownership, Error> {
        Ok(Ownership(Ids::of_this_process()?.widened()))
    }

    /// The host's user and group for a sandbox's root. This process may give files to them.
    pub fn root(self) -> (u32, u32) {
        self.0.root()
    }

    /// Applies `files` in their order. Their paths are resolved with `folder` as the root, and those that lead nowhere
    /// are passed over. Where a sandbox has just one id, that owns everything.
    pub fn assign(self, folder: &Path, files: Vec<Attributes>) -> Result<(), Error> {
        match self.0 {
            Ids::Range => apply(folder, &files, |id| Some(self.root().0 + id)),
            Ids::Single { .. } => apply(folder, &files, |_| None),
            Ids::Subordinate { .. } => UsernsTask::Assign(folder.to_owned(), files).run(|pid| self.0.map(pid)),
        }
    }
}

/// `outside` gives the id by which this process knows one of a sandbox's.
pub(crate) fn apply(folder: &Path, files: &[Attributes], outside: impl Fn(u32) -> Option<u32>) -> Result<(), Error> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let root = fs::open(folder, flags, Mode::empty()).during_at("open", folder)?;
    let outside = |id: u64| outside(if id < RANGE_IDS.into() { id as u32 } else { NOBODY });
    for Attributes { path, uid, gid, mode } in files {
        let path = Path::new(".").join(OsStr::from_bytes(path));
        let set = |file: OwnedFd| {
            let uid = outside(*uid).map(Uid::from_raw);
            let gid = outside(*gid).map(Gid::from_raw);
            fs::chownat(&file, "", uid, gid, AtFlags::EMPTY_PATH)?;
            // After the owner, a change of which clears the set-id bits.
            match FileType::from_raw_mode(fs::fstat(&file)?.st_mode) {
                FileType::Symlink => Ok(()),
                _ => fs::chmod(format!("/proc/self/fd/{}", file.as_raw_fd()), Mode::from_raw_mode(*mode)),
            }
        };
        match open_in_root(&root, &path, flags).and_then(set) {
            Err(Errno::NOENT | Errno::NOTDIR) => {}
            other => other.during_at("set the owner and mode of", &path)?,
        }
    }
    Ok(())
}

/// Opens `path` as if `root` were `/`, so that neither `..` nor a link leads out of it.
pub fn open_in_root(root: &OwnedFd, path: &Path, flags: OFlags) -> rustix::io::Result<OwnedFd> {
    loop {
        let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        match fs::openat2(root, path, flags | OFlags::CLOEXEC, Mode::empty(), resolve) {
            // A rename or a mount anywhere on the host came between two steps of the walk.
            Err(Errno::AGAIN) => {}
            other => return other,
        }
    }
}
