//! A file that takes its place whole or not at all.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags};
use rustix::io::Errno;

use super::{Status, descriptor_path, open_folder};

/// Random, so that hiding these names hides no file of the user's.
static PREFIX: LazyLock<String> = LazyLock::new(|| format!(".towline-{:016x}-", RandomState::new().hash_one(())));

pub fn is_staged_name(name: &OsStr) -> bool {
    name.as_bytes().starts_with(PREFIX.as_bytes())
}

fn staged_name() -> String {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    format!("{}{}", *PREFIX, COUNT.fetch_add(1, Ordering::Relaxed))
}

pub struct Staged {
    pub file: File,
    folder: OwnedFd,
    name: OsString,
    /// Where the file system allows, the file has no name until the commit, so even a killed proxy leaves nothing.
    temporary: Option<String>,
}

impl Staged {
    /// A symlink at `path` is replaced, not followed.
    pub fn create(path: &Path) -> io::Result<Self> {
        let is_folder = || io::Error::new(io::ErrorKind::IsADirectory, "it is a directory, not a file");
        let (parent, name) = path.parent().zip(path.file_name()).ok_or_else(is_folder)?;
        let folder = open_folder(parent).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => io::Error::new(error.kind(), "its folder does not exist, so make that first"),
            _ => error,
        })?;
        match Status::at(&folder, name) {
            Ok(status) if status.kind == FileType::Directory => return Err(is_folder()),
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
        let flags = OFlags::WRONLY | OFlags::CLOEXEC;
        let mode = Mode::from_raw_mode(0o644);
        let (file, temporary) = match rustix::fs::openat(&folder, ".", flags | OFlags::TMPFILE, mode) {
            Err(Errno::OPNOTSUPP | Errno::ISDIR) => {
                let name = staged_name();
                (rustix::fs::openat(&folder, &name, flags | OFlags::CREATE | OFlags::EXCL, mode)?, Some(name))
            }
            unnamed => (unnamed?, None),
        };
        Ok(Self { file: file.into(), folder, name: name.into(), temporary })
    }

    pub fn commit(mut self) -> io::Result<()> {
        if let Ok(old @ Status { kind: FileType::RegularFile, .. }) = Status::at(&self.folder, &self.name) {
            // The owner may be one that this sandbox has no id for.
            let _ = std::os::unix::fs::fchown(&self.file, Some(old.owner.0), Some(old.owner.1));
            rustix::fs::fchmod(&self.file, Mode::from_raw_mode(old.permissions))?;
        }
        let temporary = match &self.temporary {
            Some(name) => name,
            None => {
                let name = staged_name();
                rustix::fs::linkat(CWD, descriptor_path(&self.file), &self.folder, &name, AtFlags::SYMLINK_FOLLOW)?;
                self.temporary.insert(name)
            }
        };
        rustix::fs::renameat(&self.folder, temporary.as_str(), &self.folder, &self.name)?;
        self.temporary = None;
        Ok(())
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        if let Some(name) = &self.temporary {
            let _ = rustix::fs::unlinkat(&self.folder, name, AtFlags::empty());
        }
    }
}
