//! Writes into a layer's folder, and nowhere else.
//!
//! The kernel resolves each parent with that folder as the root, and the last name of a path is never followed.

use std::cell::Cell;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, Uid, XattrFlags};
use rustix::io::Errno;
use towline_embedded::{Ownership, Trash, open_in_root};

use crate::budget::Budget;

/// The mode of a folder that the tar does not list.
const PLAIN_FOLDER: Mode = Mode::from_raw_mode(0o755);
/// Folders above one entry that the tar does not list.
const UNLISTED_DEPTH_MAX: usize = 256;
const OPAQUE_ATTRIBUTE: &str = "user.overlay.opaque";

pub(super) struct Tree<'a> {
    root: OwnedFd,
    /// A sandbox's root, who owns everything at first.
    owner: (Option<Uid>, Option<Gid>),
    trash: &'a Trash,
    budget: &'a Budget,
    bytes: Cell<u64>,
}

impl<'a> Tree<'a> {
    pub fn open(folder: &Path, ownership: Ownership, trash: &'a Trash, budget: &'a Budget) -> io::Result<Self> {
        let root = OwnedFd::from(File::open(folder)?);
        let (uid, gid) = ownership.root();
        let owner = (Some(Uid::from_raw(uid)), Some(Gid::from_raw(gid)));
        fs::fchown(&root, owner.0, owner.1)?;
        fs::fchmod(&root, PLAIN_FOLDER)?;
        Ok(Tree { root, owner, trash, budget, bytes: Cell::new(0) })
    }

    pub fn pay(&self, size: u64) -> crate::Result<()> {
        self.bytes.set(self.bytes.get() + self.budget.spend_on_file(&self.root, size)?);
        Ok(())
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.get()
    }

    pub fn add_folder(&self, path: &Path) -> io::Result<()> {
        let (parent, name) = self.parent_of(path)?;
        if kind(&parent, name) == Some(FileType::Directory) {
            return Ok(());
        }
        self.replace(&parent, name, || fs::mkdirat(&parent, name, PLAIN_FOLDER))?;
        self.adopt(&parent, name, Some(PLAIN_FOLDER))
    }

    pub fn add_file(&self, path: &Path) -> io::Result<File> {
        let (parent, name) = self.parent_of(path)?;
        // `O_EXCL` does not follow a link, even one that leads nowhere.
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        Ok(self.replace(&parent, name, || fs::openat(&parent, name, flags, Mode::RUSR | Mode::WUSR))?.into())
    }

    pub fn finish_file(&self, file: &File, mode: u32, modified: u64) -> io::Result<()> {
        fs::fchown(file, self.owner.0, self.owner.1)?;
        fs::fchmod(file, Mode::from_raw_mode(mode))?;
        let modified = SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(modified));
        modified.map_or(Ok(()), |time| file.set_modified(time))
    }

    pub fn add_symlink(&self, path: &Path, target: &OsStr) -> io::Result<()> {
        let (parent, name) = self.parent_of(path)?;
        self.replace(&parent, name, || fs::symlinkat(target, &parent, name))?;
        self.adopt(&parent, name, None)
    }

    pub fn add_fifo(&self, path: &Path, mode: u32) -> io::Result<()> {
        let (parent, name) = self.parent_of(path)?;
        self.replace(&parent, name, || fs::mknodat(&parent, name, FileType::Fifo, Mode::empty(), 0))?;
        self.adopt(&parent, name, Some(Mode::from_raw_mode(mode)))
    }

    pub fn add_hard_link(&self, path: &Path, target: &Path) -> io::Result<()> {
        let (parent, name) = self.parent_of(path)?;
        let (old_parent, old_name) = self.parent_of(target)?;
        if kind(&old_parent, old_name).is_none_or(|kind| kind == FileType::Directory) {
            return Err(io::Error::other("it is a hard link to no file of its layer"));
        }
        if path == target {
            return Ok(());
        }
        self.replace(&parent, name, || fs::linkat(&old_parent, old_name, &parent, name, AtFlags::empty()))
    }

    pub fn make_opaque(&self, path: &Path) -> io::Result<()> {
        Ok(fs::fsetxattr(self.folder(path)?, OPAQUE_ATTRIBUTE, b"y", XattrFlags::empty())?)
    }

    /// Hides what the lower layers have at `path`. What this one has there stays.
    pub fn white_out(&self, path: &Path) -> io::Result<()> {
        let (parent, name) = match self.parent_of(path) {
            // A file of this layer's stands above it, and hides it already.
            Err(cause) if cause.kind() == io::ErrorKind::NotADirectory => return Ok(()),
            found => found?,
        };
        match kind(&parent, name) {
            Some(FileType::Directory) => self.make_opaque(path),
            Some(_) => Ok(()),
            None => {
                fs::mknodat(&parent, name, FileType::CharacterDevice, Mode::empty(), 0)?;
                self.adopt(&parent, name, None)
            }
        }
    }

    fn parent_of<'p>(&self, path: &'p Path) -> io::Result<(OwnedFd, &'p OsStr)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        Ok((self.folder(parent)?, name))
    }

    /// Opens a folder, and first makes it and those above it if they are missing.
    fn folder(&self, path: &Path) -> io::Result<OwnedFd> {
        let open = |path| open_in_root(&self.root, path, OFlags::RDONLY | OFlags::DIRECTORY);
        let mut found = path.ancestors().map(open).enumerate().take(UNLISTED_DEPTH_MAX);
        let (missing, nearest) =
            found.find(|(_, opened)| !matches!(opened, Err(Errno::NOENT))).ok_or(Errno::NAMETOOLONG)?;
        let missing: Vec<_> = path.ancestors().take(missing).collect();
        missing.into_iter().rev().try_fold(nearest?, |parent, path| {
            let name = path.file_name().ok_or(Errno::INVAL)?;
            self.pay(0).map_err(io::Error::other)?;
            match fs::mkdirat(&parent, name, PLAIN_FOLDER) {
                Err(Errno::EXIST) => return Err(io::Error::other("it lies behind a link to no folder of its layer")),
                made => made?,
            }
            self.adopt(&parent, name, Some(PLAIN_FOLDER))?;
            Ok(open(path)?)
        })
    }

    /// A later entry of the tar replaces an earlier one with the same path.
    fn replace<T>(&self, parent: &OwnedFd, name: &OsStr, create: impl Fn() -> rustix::io::Result<T>) -> io::Result<T> {
        match create() {
            Err(Errno::EXIST) => {}
            other => return Ok(other?),
        }
        let path = Path::new("/proc/self/fd").join(parent.as_raw_fd().to_string()).join(name);
        self.trash.put(&path).map_err(io::Error::other)?;
        Ok(create()?)
    }

    /// For what has just been made. A mode may be given only if that is not a link.
    fn adopt(&self, parent: &OwnedFd, name: &OsStr, mode: Option<Mode>) -> io::Result<()> {
        fs::chownat(parent, name, self.owner.0, self.owner.1, AtFlags::SYMLINK_NOFOLLOW)?;
        Ok(mode.map_or(Ok(()), |mode| fs::chmodat(parent, name, mode, AtFlags::empty()))?)
    }
}

fn kind(parent: &OwnedFd, name: &OsStr) -> Option<FileType> {
    fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW).ok().map(|status| FileType::from_raw_mode(status.st_mode))
}
