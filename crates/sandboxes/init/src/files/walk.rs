//! A depth-first walk in name order, with no recursion, no limit on a path's length and few descriptors.

use std::ffi::OsStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{Mode, OFlags, RawDir};

use super::{Status, open_folder, open_unfollowed};

/// Folders this near the start stay open while the walk is beneath them. Deeper ones are opened again on the way up.
const OPEN_LEVELS_MAX: usize = 16;
/// What one `getdents` call may return.
const LISTING_BYTES: usize = 32 << 10;

pub enum Step {
    /// A name that still exists. Symlinks are not followed.
    Entry(Status),
    /// A folder that was descended into is finished, and is the current entry again.
    Left,
}

pub struct Walk {
    levels: Vec<Level>,
    path: Vec<u8>,
}

struct Level {
    folder: Option<OwnedFd>,
    inode: u64,
    /// Each ended by NUL. One buffer, as a folder may hold millions.
    names: Vec<u8>,
    /// Offsets into `names`, with the next to visit last.
    unvisited: Vec<usize>,
    /// The length of this folder's own path, with its final slash.
    prefix: usize,
}

impl Walk {
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::of(open_folder(path)?)
    }

    pub fn of(folder: impl AsFd) -> io::Result<Self> {
        Ok(Self { levels: vec![Level::list(folder, OsStr::new("."), 0, |_| {})?], path: Vec::new() })
    }

    /// A walk whose top level is the one entry `name` of `folder`.
    pub fn only(folder: OwnedFd, name: &OsStr) -> Self {
        let names = [name.as_bytes(), b"\0"].concat();
        let level = Level { folder: Some(folder), inode: 0, names, unvisited: vec![0], prefix: 0 };
        Self { levels: vec![level], path: Vec::new() }
    }

    /// Makes `name` the next entry, if the current folder has it.
    pub fn bring_forward(&mut self, name: &str) {
        let Some(Level { names, unvisited, .. }) = self.levels.last_mut() else { return };
        unvisited.sort_by_key(|&offset| name_at(names, offset) == name.as_bytes());
    }

    pub fn step(&mut self) -> Option<Step> {
        let level = self.levels.last_mut()?;
        while let Some((folder, offset)) = level.folder.as_ref().zip(level.unvisited.pop()) {
            let name = name_at(&level.names, offset);
            if let Ok(status) = Status::at(folder, OsStr::from_bytes(name)) {
                self.path.truncate(level.prefix);
                self.path.extend_from_slice(name);
                return Some(Step::Entry(status));
            }
        }
        let finished = self.levels.pop()?;
        let parent = self.levels.last()?;
        self.path.truncate(finished.prefix - 1);
        if parent.folder.is_none() {
            let reopened = self.reopen(&finished);
            self.levels.last_mut()?.folder = reopened;
        }
        Some(Step::Left)
    }

    /// Goes into the current entry. On an error the walk goes on beside it.
    pub fn descend(&mut self) -> io::Result<()> {
        self.descend_after(|_| {})
    }

    /// As [`Self::descend`], calling `opened` before the folder is listed.
    pub fn descend_after(&mut self, opened: impl FnOnce(BorrowedFd)) -> io::Result<()> {
        let level = Level::list(self.folder()?, self.name(), self.path.len() + 1, opened)?;
        if let Some(parent) = self.levels.iter_mut().skip(OPEN_LEVELS_MAX).next_back() {
            parent.folder = None;
        }
        self.path.push(b'/');
        self.levels.push(level);
        Ok(())
    }

    /// The folder that holds the current entry, or that was just descended into.
    pub fn folder(&self) -> io::Result<BorrowedFd<'_>> {
        let folder = self.levels.last().and_then(|level| level.folder.as_ref());
        folder.map(AsFd::as_fd).ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    pub fn name(&self) -> &OsStr {
        OsStr::from_bytes(&self.path[self.levels.last().map_or(0, |level| level.prefix)..])
    }

    /// The current entry, from the start of the walk.
    pub fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.path))
    }

    /// 1 for the entries of the folder where the walk started.
    pub fn depth(&self) -> usize {
        self.levels.len()
    }

    /// The top level's folder: through `..` unless `child` has been moved, and else by its path.
    fn reopen(&self, child: &Level) -> Option<OwnedFd> {
        let level = self.levels.last()?;
        let held = self.levels.get(OPEN_LEVELS_MAX - 1)?;
        let same = |folder: &OwnedFd| Status::of(folder).is_ok_and(|status| status.inode == level.inode);
        let above = child.folder.as_ref().and_then(|child| open_unfollowed(child, Path::new("..")).ok());
        above.filter(same).or_else(|| {
            let path = OsStr::from_bytes(&self.path[held.prefix..level.prefix]);
            open_unfollowed(held.folder.as_ref()?, Path::new(path)).ok()
        })
    }
}

impl Level {
    fn list(parent: impl AsFd, name: &OsStr, prefix: usize, opened: impl FnOnce(BorrowedFd)) -> io::Result<Self> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let folder = rustix::fs::openat(parent, name, flags, Mode::empty())?;
        // By name, so that a folder which can be listed but not searched is an error instead of seeming empty.
        let inode = Status::at(&folder, ".")?.inode;
        opened(folder.as_fd());
        let mut names = Vec::new();
        let mut unvisited = Vec::new();
        let mut space = [MaybeUninit::uninit(); LISTING_BYTES];
        let mut listing = RawDir::new(&folder, &mut space);
        while let Some(entry) = listing.next() {
            let entry = entry?;
            if !matches!(entry.file_name().to_bytes(), b"." | b"..") {
                unvisited.push(names.len());
                names.extend_from_slice(entry.file_name().to_bytes_with_nul());
            }
        }
        // Names differ by their NUL at the latest, so what follows them does not matter.
        unvisited.sort_unstable_by(|&a, &b| names[b..].cmp(&names[a..]));
        Ok(Self { folder: Some(folder), inode, names, unvisited, prefix })
    }
}

fn name_at(names: &[u8], offset: usize) -> &[u8] {
    let rest = &names[offset..];
    &rest[..memchr::memchr(0, rest).unwrap_or(rest.len())]
}
