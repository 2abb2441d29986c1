//! Which files belong to a checkpoint, which of them are the image's, and how a path of any length is reached.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags, StatVfsMountFlags};
use rustix::io::Errno;
use towline_wire::Failure;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::files::{Status, Time, is_staged_name, open_folder};

/// What the kernel, an engine or PID 1 itself keeps.
const EXCLUDED: [&[u8]; 4] = [b"proc", b"sys", b"dev", b".towline"];
const ENGINE_SECRETS: &[u8] = b"run/secrets";
/// What one system call takes of a longer path.
const STEP_BYTES_MAX: usize = libc::PATH_MAX as usize - 1;
/// How much of a long path an error shows.
const SHOWN_BYTES_MAX: usize = 512;
const FOLDER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

pub struct Root {
    pub folder: OwnedFd,
    mount: u64,
    /// The upper layer, if the root is an overlay.
    written: Option<OwnedFd>,
    /// Only on an engine.
    image_files: Option<Vec<u64>>,
}

impl Root {
    pub fn open(written: Option<&File>, image_files: Option<Vec<u64>>) -> io::Result<Self> {
        let folder = open_folder(Path::new("/"))?;
        let written = written.map(File::try_clone).transpose()?.map(OwnedFd::from);
        Ok(Self { mount: Status::of(&folder)?.mount, folder, written, image_files })
    }

    /// Whether a checkpoint has `path`, which is in `folder`, given that it has the folder.
    pub fn includes(&self, folder: BorrowedFd, path: &[u8], status: &Status) -> bool {
        let name = name(path);
        let is_kept = match status.kind {
            FileType::Directory => self.may_enter(folder, name, status) && !(status.is_mount && path == ENGINE_SECRETS),
            FileType::RegularFile | FileType::Symlink | FileType::Fifo => !status.is_mount,
            _ => false,
        };
        is_kept && !EXCLUDED.contains(&path) && !is_staged_name(name.as_os_str())
    }

    /// Whether the folder `name` is on one of the sandbox's own mounts.
    pub fn may_enter(&self, folder: BorrowedFd, name: &Path, status: &Status) -> bool {
        (!status.is_mount && status.mount == self.mount)
            || rustix::fs::openat(folder, name, FOLDER, Mode::empty()).is_ok_and(|opened| self.owns_mount(&opened))
    }

    /// On an engine, the writable mounts are the sandbox's own folders. Elsewhere they are volumes and caches.
    fn owns_mount(&self, folder: &OwnedFd) -> bool {
        self.image_files.is_some()
            && rustix::fs::fstatvfs(folder).is_ok_and(|mount| !mount.f_flag.contains(StatVfsMountFlags::RDONLY))
    }

    pub fn cursor(&self) -> Cursor<'_> {
        Cursor { root: self, merged: Position::default(), written: Position::default() }
    }
}

/// Reaches paths through no symlink and into no foreign mount. It is quickest with paths in order.
pub struct Cursor<'a> {
    root: &'a Root,
    merged: Position,
    written: Position,
}

impl Cursor<'_> {
    /// The folder that holds `path`, or `None` if the root has no such folder.
    pub fn folder_of(&mut self, path: &[u8]) -> io::Result<Option<BorrowedFd<'_>>> {
        let root = self.root;
        self.merged.go(root.folder.as_fd(), path, |folder| {
            Ok(Status::of(folder)?.mount == root.mount || root.owns_mount(folder))
        })
    }

    /// `None` if there is nothing at `path` that a checkpoint has.
    pub fn status(&mut self, path: &[u8]) -> io::Result<Option<Status>> {
        let root = self.root;
        let Some(folder) = self.folder_of(path)? else { return Ok(None) };
        Ok(if_present(Status::at(folder, name(path)))?.filter(|status| root.includes(folder, path, status)))
    }

    /// The number that all the names of a written file share. `None` if the file is as the image has it, which a
    /// folder never counts as.
    pub fn written_inode(&mut self, path: &[u8], status: &Status) -> io::Result<Option<u64>> {
        match (&self.root.written, &self.root.image_files) {
            _ if status.kind == FileType::Directory => Ok(Some(status.inode)),
            // An overlay may show a file that it has copied up under the image's number, and its new names under another.
            (Some(written), _) => match self.written.go(written.as_fd(), path, |_| Ok(true))? {
                Some(folder) => Ok(if_present(Status::at(folder, name(path)))?.map(|upper| upper.inode)),
                None => Ok(None),
            },
            (None, Some(image_files)) => {
                let fingerprint = hash_facts(path, status.inode, status.size, [status.changed, status.modified]);
                Ok(image_files.binary_search(&fingerprint).is_err().then_some(status.inode))
            }
            (None, None) => Ok(Some(status.inode)),
        }
    }
}

/// The last folder that was reached.
#[derive(Default)]
struct Position {
    /// With a final slash.
    path: Vec<u8>,
    folder: Option<OwnedFd>,
}

impl Position {
    fn go<'a>(
        &'a mut self,
        top: BorrowedFd<'a>,
        path: &[u8],
        may_enter: impl Fn(&OwnedFd) -> io::Result<bool>,
    ) -> io::Result<Option<BorrowedFd<'a>>> {
        let goal = &path[..memchr::memrchr(b'/', path).map_or(0, |slash| slash + 1)];
        if !goal.starts_with(&self.path) {
            *self = Self::default();
        }
        while self.path.len() < goal.len() {
            let from = self.folder.as_ref().map_or(top, AsFd::as_fd);
            let rest = &goal[self.path.len()..];
            let mut length = memchr::memrchr(b'/', &rest[..rest.len().min(STEP_BYTES_MAX)]).unwrap_or(0);
            let resolve = ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
            let next = match rustix::fs::openat2(from, &rest[..length], FOLDER, Mode::empty(), resolve) {
                // A mount is on the way, or the kernel is gVisor: take one name.
                Err(Errno::XDEV | Errno::NOSYS) => {
                    length = memchr::memchr(b'/', rest).unwrap_or(0);
                    match if_present(rustix::fs::openat(from, &rest[..length], FOLDER, Mode::empty()))? {
                        Some(next) if may_enter(&next)? => Some(next),
                        _ => None,
                    }
                }
                opened => if_present(opened)?,
            };
            let Some(next) = next else { return Ok(None) };
            self.folder = Some(next);
            self.path.extend_from_slice(&rest[..=length]);
        }
        Ok(Some(self.folder.as_ref().map_or(top, AsFd::as_fd)))
    }
}

/// Identifies a file of an engine's image, by its absolute path. Any change to the file alters it.
pub fn fingerprint(path: &Path, status: &Metadata) -> u64 {
    let path = path.as_os_str().as_bytes();
    // On overlayfs a folder's inode number can change by itself.
    let inode = if status.is_dir() { 0 } else { status.ino() };
    let times = [(status.ctime(), status.ctime_nsec() as u32), (status.mtime(), status.mtime_nsec() as u32)];
    hash_facts(path.strip_prefix(b"/").unwrap_or(path), inode, status.size(), times)
}

/// No program can set the change time. The inode tells apart files that a rename of their folders has swapped.
fn hash_facts(path: &[u8], inode: u64, size: u64, [changed, modified]: [Time; 2]) -> u64 {
    let words = [inode, size, changed.0 as u64, changed.1.into(), modified.0 as u64, modified.1.into()];
    xxh3_64_with_seed(words.map(u64::to_le_bytes).as_flattened(), xxh3_64(path))
}

/// The last component.
pub fn name(path: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(&path[memchr::memrchr(b'/', path).map_or(0, |slash| slash + 1)..]))
}

/// `None` for the errors which mean that a path is gone, or is now of another kind.
pub fn if_present<T>(result: Result<T, impl Into<io::Error>>) -> io::Result<Option<T>> {
    match result.map_err(Into::into) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENOTDIR | libc::ELOOP)) => Ok(None),
        other => other.map(Some),
    }
}

/// Words an error as "cannot `verb` `path`: cause".
pub fn cannot<'a, E: std::fmt::Display>(verb: &'a str, path: &'a [u8]) -> impl Fn(E) -> Failure + 'a {
    move |error| {
        let shown = String::from_utf8_lossy(&path[..path.len().min(SHOWN_BYTES_MAX)]);
        let cut = if path.len() > SHOWN_BYTES_MAX { "…" } else { "" };
        Failure::new("file", format!("cannot {verb} /{}{cut}: {error}", shown.escape_debug()))
    }
}
