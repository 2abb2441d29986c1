//! The recorded starting state, in one file: every working file's content, then an index in the order of a walk,
//! then the index's offset as `u64be`.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::{FileType, OFlags};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;
use towline_wire::Failure;

use super::content::{Mode, check};
use super::history;
use crate::WORKSPACE;
use crate::files::{Staged, Status, Step, Time, Walk, cannot, is_git, open_regular};
use crate::limits::Disk;
use towline_link::protocol::PIECE_BYTES;

pub const FOLDER: &str = "/.towline";
pub const PATH: &str = "/.towline/start";
/// The index is held in memory. This is some millions of files.
const INDEX_BYTES_MAX: u64 = 256 << 20;

/// While a file's stamp is unchanged, so is its content. A process can set none of it but the modification time.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Stamp(u64, u64, Time, Time);

impl Stamp {
    pub fn of(status: &Status) -> Self {
        Self(status.inode, status.size, status.modified, status.changed)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Entry<'a> {
    path: &'a [u8],
    pub mode: Mode,
    pub offset: u64,
    pub size: u64,
    /// `None` for a file so new that a write in the same clock tick would leave its stamp as it is.
    pub stamp: Option<Stamp>,
}

impl<'a> Entry<'a> {
    pub fn path(&self) -> &'a Path {
        Path::new(OsStr::from_bytes(self.path))
    }
}

pub struct Start {
    pub contents: File,
    index: Vec<u8>,
}

impl Start {
    /// `None` if there was no unpack.
    pub fn load() -> io::Result<Option<Self>> {
        let (contents, status) = match open_regular(Path::new(PATH)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        let mut trailer = [0; size_of::<u64>()];
        let index_end = status.size.checked_sub(trailer.len() as u64).ok_or_else(damaged)?;
        contents.read_exact_at(&mut trailer, index_end)?;
        let index_start = u64::from_be_bytes(trailer);
        let length =
            index_end.checked_sub(index_start).filter(|&bytes| bytes <= INDEX_BYTES_MAX).ok_or_else(damaged)?;
        let mut index = vec![0; length as usize];
        contents.read_exact_at(&mut index, index_start)?;
        let start = Self { contents, index };
        let mut rest = &start.index[..];
        while !rest.is_empty() {
            rest = postcard::take_from_bytes::<Entry>(rest).map_err(|_| damaged())?.1;
        }
        Ok(Some(start))
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let mut rest = &self.index[..];
        std::iter::from_fn(move || {
            let (entry, after) = postcard::take_from_bytes(rest).ok()?;
            rest = after;
            Some(entry)
        })
    }
}

fn damaged() -> io::Error {
    io::Error::other("this record of the starting state has been damaged, so copy the changed files out instead")
}

pub fn forget() -> io::Result<()> {
    [PATH, history::PATH].into_iter().try_for_each(|path| match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    })
}

pub fn record(disk: &Disk, cancel: &CancellationToken) -> Result<(), Failure> {
    let failed = cannot("write", Path::new(PATH));
    let staged = fs::create_dir_all(FOLDER).and_then(|()| Staged::create(Path::new(PATH))).map_err(&failed)?;
    history::record().map_err(cannot("write", Path::new(history::PATH)))?;
    let now = Status::of(&staged.file).map_err(&failed)?.changed;
    let mut walk = Walk::open(Path::new(WORKSPACE)).map_err(cannot("list", Path::new(WORKSPACE)))?;
    let mut index = Vec::new();
    let mut offset = 0u64;
    let mut record = BufWriter::with_capacity(PIECE_BYTES, &staged.file);
    while let Some(step) = walk.step() {
        let Step::Entry(status) = step else { continue };
        if status.is_mount || is_git(walk.name()) {
            continue;
        }
        if status.kind == FileType::Directory {
            walk.descend().map_err(|error| cannot("list", walk.path())(error))?;
        }
        let Some(mode) = Mode::of(&status) else { continue };
        check(cancel).map_err(&failed)?;
        disk.admit(&staged.file, status.size).map_err(|full| naming(walk.path(), &full))?;
        let size = copy(&walk, &status, &mut record).map_err(cannot("record", walk.path()))?;
        let stamp = (status.changed < now).then(|| Stamp::of(&status));
        let entry = Entry { path: walk.path().as_os_str().as_bytes(), mode, offset, size, stamp };
        index = postcard::to_extend(&entry, index).map_err(cannot("record", walk.path()))?;
        offset += size;
        if index.len() as u64 > INDEX_BYTES_MAX {
            return Err(Failure::new("limit", "the checkout has too many files: leave generated ones out"));
        }
    }
    index.extend(offset.to_be_bytes());
    record.write_all(&index).and_then(|()| record.flush()).map_err(&failed)?;
    drop(record);
    staged.commit().map_err(&failed)
}

/// A refusal for lack of room, with the file that did not fit.
pub fn naming(path: &Path, full: &Failure) -> Failure {
    Failure::new(full.kind().as_deref().unwrap_or("limit"), format!("cannot write {}: {full}", path.display()))
}

fn copy(walk: &Walk, status: &Status, record: &mut impl Write) -> io::Result<u64> {
    if status.kind == FileType::Symlink {
        let target = rustix::fs::readlinkat(walk.folder()?, walk.name(), Vec::new())?;
        return io::copy(&mut target.as_bytes(), record);
    }
    // One name in a folder of the workspace, and no link, so it cannot be on procfs. A FIFO in its place must not block.
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::openat(walk.folder()?, walk.name(), flags, rustix::fs::Mode::empty())?);
    // Read as any other source: the kernel's own copy would cost a small file five more system calls.
    io::copy(&mut (&mut file.take(status.size) as &mut dyn Read), record)
}
