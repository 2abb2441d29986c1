//! Reads the working tree, and never through a symlink.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, OFlags, Stat};
use rustix::io::Errno;

use super::blobs::{Blobs, Mode, Version};
use super::{Error, cannot};

const FOLDER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);
const FILE: OFlags = OFlags::NONBLOCK.union(OFlags::NOCTTY).union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// A larger file is not read, since no version of an agent's is as large.
const FILE_BYTES_MAX: u64 = 1000 << 20;

/// The staging folder's name in the root, used when the git folder is outside the tree.
pub const STAGING_NAME: &str = ".towline-apply";

pub struct Tree {
    root: PathBuf,
    top: OwnedFd,
    /// Git's folders from the root, which need not be called `.git`.
    git_folders: Vec<PathBuf>,
    /// What conflict markers call this side.
    pub label: &'static str,
    /// These files are read as if they were not there.
    pub hidden: HashSet<PathBuf>,
}

pub enum Found {
    Nothing,
    File(Version, Stamp),
    Folder,
    /// The path leads through this file or symlink.
    Behind(PathBuf),
    /// A FIFO, socket or device, or a file that is too large.
    Unreadable,
}

/// Tells whether a file has been written since it was read.
#[derive(Clone, Copy, PartialEq)]
pub struct Stamp {
    inode: u64,
    size: u64,
    modified: (i64, u64),
    pub permissions: u32,
}

impl Stamp {
    #[allow(clippy::unnecessary_cast, reason = "the fields' types differ between architectures")]
    pub fn of(stat: &Stat) -> Self {
        let modified = (stat.st_mtime as i64, stat.st_mtime_nsec as u64);
        Self { inode: stat.st_ino as u64, size: stat.st_size as u64, modified, permissions: stat.st_mode & 0o777 }
    }
}

impl Tree {
    pub fn open(root: &Path, git_folders: &[&Path]) -> Result<Self, Error> {
        let top = fs::open(root, FOLDER, fs::Mode::empty()).map_err(cannot("open", root))?;
        let git_folders = git_folders.iter().filter_map(|folder| Some(folder.strip_prefix(root).ok()?.into()));
        Ok(Self { root: root.into(), top, git_folders: git_folders.collect(), label: "yours", hidden: HashSet::new() })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Whether git would refuse to write `path`, on any file system.
    pub fn is_reserved(&self, path: &Path, is_symlink: bool) -> bool {
        crate::records::is_reserved(path, is_symlink)
            || path.starts_with(STAGING_NAME)
            || self.git_folders.iter().any(|folder| path.starts_with(folder))
    }

    /// A file's content goes into `blobs`.
    pub fn read(&self, path: &Path, blobs: &Blobs) -> io::Result<Found> {
        if self.hidden.contains(path) {
            return Ok(Found::Nothing);
        }
        let mut folder = self.top.try_clone()?;
        let mut walked = PathBuf::new();
        for name in path.parent().unwrap_or(path) {
            walked.push(name);
            folder = match fs::openat(&folder, name, FOLDER, fs::Mode::empty()) {
                Err(Errno::NOENT) => return Ok(Found::Nothing),
                Err(Errno::NOTDIR | Errno::LOOP) => return Ok(Found::Behind(walked)),
                opened => opened?,
            };
        }
        let name = path.file_name().unwrap_or_default();
        let stat = match fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => return Ok(Found::Nothing),
            stat => stat?,
        };
        let stamp = Stamp::of(&stat);
        let version = match FileType::from_raw_mode(stat.st_mode) {
            FileType::Directory => return Ok(Found::Folder),
            FileType::Symlink => blobs.add(Mode::Symlink, fs::readlinkat(&folder, name, [])?.as_bytes())?,
            FileType::RegularFile if stamp.size <= FILE_BYTES_MAX => {
                let file = File::from(fs::openat(&folder, name, FILE, fs::Mode::empty())?);
                blobs.add(Mode::of_regular(stamp.permissions), file)?
            }
            _ => return Ok(Found::Unreadable),
        };
        Ok(Found::File(version, stamp))
    }

    /// The folder that holds `path`.
    pub fn parent(&self, path: &Path, make: bool) -> io::Result<OwnedFd> {
        path.parent().unwrap_or(path).iter().try_fold(self.top.try_clone()?, |folder, name| {
            match fs::openat(&folder, name, FOLDER, fs::Mode::empty()) {
                Err(Errno::NOENT) if make => fs::mkdirat(&folder, name, fs::Mode::from_raw_mode(0o777))?,
                opened => return Ok(opened?),
            }
            Ok(fs::openat(&folder, name, FOLDER, fs::Mode::empty())?)
        })
    }

    /// The folders at and beneath the folder `path`, outermost first. `None` if a file in them is to stay.
    pub fn emptied(&self, path: &Path, goes: impl Fn(&Path) -> bool) -> io::Result<Option<Vec<PathBuf>>> {
        let mut folders = vec![path.to_owned()];
        let mut next = 0;
        while let Some(folder) = folders.get(next).cloned() {
            for entry in std::fs::read_dir(self.root.join(&folder))? {
                let entry = entry?;
                let inner = folder.join(entry.file_name());
                if entry.file_type()?.is_dir() {
                    folders.push(inner);
                } else if !goes(&inner) {
                    return Ok(None);
                }
            }
            next += 1;
        }
        Ok(Some(folders))
    }
}
