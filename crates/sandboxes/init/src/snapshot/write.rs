//! The file operations of a restore. A file is always replaced and never rewritten, since it may have other names.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::fs::{AtFlags, FileType, Gid, Mode, OFlags, Timespec, Timestamps, UTIME_OMIT, Uid};
use rustix::io::Errno;
use towline_link::snapshot::{Entry, Kind, Piece, decode};
use towline_wire::Failure;

use super::index::matches_status;
use super::root::{Cursor, Root, cannot, if_present, name};
use super::{Fallible, Input};
use crate::files::{Status, Step, Walk};
use crate::limits::Disk;
use crate::lock;

/// From this many files on, a second thread writes beside the first.
const PARALLEL_FILES_MIN: usize = 256;

/// A file whose content the server sends.
pub struct Needed<'a> {
    pub path: &'a [u8],
    pub entry: &'a Entry,
    /// Whether it came in one piece, and has its attributes already.
    pub is_complete: AtomicBool,
}

/// A piece says where it belongs, so any thread can take any message.
pub(super) fn write_files(root: &Root, disk: &Disk, files: &[Needed], input: &Input) -> Fallible {
    let is_over = Mutex::new(false);
    let next = || {
        let mut is_over = lock(&is_over);
        let message = if *is_over { None } else { input.next()? };
        *is_over = message.is_none();
        Fallible::Ok(message)
    };
    let write = || {
        let mut cursor = root.cursor();
        while let Some(message) = next()? {
            disk.admit_restored(&root.folder, message.len() as u64)?;
            for piece in decode::<Piece>(&message) {
                let piece = piece.map_err(|error| Failure::new("internal", error))?;
                let file = &files[piece.file];
                write_piece(&mut cursor, file, &piece).map_err(cannot("write", file.path))?;
            }
        }
        Ok(())
    };
    let write = || write().inspect_err(|_: &Failure| *lock(&is_over) = true);
    std::thread::scope(|scope| {
        let second =
            (files.len() >= PARALLEL_FILES_MIN).then(|| std::thread::Builder::new().spawn_scoped(scope, write));
        let written = write();
        match second {
            Some(Ok(second)) => written.and(second.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))),
            _ => written,
        }
    })
}

fn write_piece(cursor: &mut Cursor, needed: &Needed, piece: &Piece) -> io::Result<()> {
    let Some(file) = open_for_writing(cursor, needed.path)? else { return Ok(()) };
    file.write_all_at(piece.bytes, piece.offset)?;
    if piece.bytes.len() as u64 == needed.entry.size {
        set_attributes(&file, needed.entry)?;
        needed.is_complete.store(true, Ordering::Relaxed);
    }
    Ok(())
}

pub fn finish_file(cursor: &mut Cursor, path: &[u8], entry: &Entry) -> io::Result<()> {
    let Some(file) = open_for_writing(cursor, path)? else { return Ok(()) };
    file.set_len(entry.size)?;
    set_attributes(&file, entry)
}

/// The only file that can have the name is the one that an earlier piece made. `None` where a mount is in the way.
fn open_for_writing(cursor: &mut Cursor, path: &[u8]) -> io::Result<Option<File>> {
    let Some(folder) = cursor.folder_of(path)? else { return Ok(None) };
    let flags = OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let open = |flags| rustix::fs::openat(folder, name(path), flags, Mode::RUSR | Mode::WUSR).map(File::from);
    let create = || open(flags | OFlags::CREATE | OFlags::EXCL);
    match create() {
        Err(Errno::EXIST) => match Status::at(folder, name(path))? {
            Status { kind: FileType::RegularFile, is_mount: false, .. } => Ok(Some(open(flags)?)),
            _ => over_what_is_not_kept(folder, path, create),
        },
        created => Ok(Some(created?)),
    }
}

/// Makes all but a file with content. A folder gets its attributes once it is filled.
pub fn create(cursor: &mut Cursor, path: &[u8], entry: &Entry) -> io::Result<()> {
    if entry.kind == Kind::File {
        return if entry.size == 0 { finish_file(cursor, path, entry) } else { Ok(()) };
    }
    let Some(folder) = cursor.folder_of(path)? else { return Ok(()) };
    let name = name(path);
    let made = over_what_is_not_kept(folder, path, || match &entry.kind {
        Kind::Symlink { target } => rustix::fs::symlinkat(target.as_slice(), folder, name),
        Kind::Fifo => rustix::fs::mknodat(folder, name, FileType::Fifo, Mode::RUSR, 0),
        _ => rustix::fs::mkdirat(folder, name, Mode::RWXU),
    })?;
    made.filter(|()| entry.kind != Kind::Folder).map_or(Ok(()), |()| set_attributes_at(folder, name, entry))
}

pub fn link(originals: &mut Cursor, original: &[u8], cursor: &mut Cursor, path: &[u8]) -> io::Result<()> {
    let Some((from, to)) = originals.folder_of(original)?.zip(cursor.folder_of(path)?) else { return Ok(()) };
    let link = || rustix::fs::linkat(from, name(original), to, name(path), AtFlags::empty());
    over_what_is_not_kept(to, path, link).map(drop)
}

/// A name that the scan did not list may still be taken: by a socket, which goes, or by a mount, which stays.
fn over_what_is_not_kept<T>(
    folder: BorrowedFd,
    path: &[u8],
    make: impl Fn() -> rustix::io::Result<T>,
) -> io::Result<Option<T>> {
    match make() {
        Err(Errno::EXIST) => match rustix::fs::unlinkat(folder, name(path), AtFlags::empty()) {
            Err(Errno::BUSY | Errno::ISDIR) => Ok(None),
            removed => Ok(Some(removed.and_then(|()| make())?)),
        },
        made => Ok(Some(made?)),
    }
}

pub fn finish_folder(cursor: &mut Cursor, path: &[u8], entry: &Entry) -> io::Result<()> {
    if cursor.status(path)?.is_some_and(|status| status.kind == FileType::Directory && !matches_status(entry, &status))
        && let Some(folder) = cursor.folder_of(path)?
    {
        set_attributes_at(folder, name(path), entry)?;
    }
    Ok(())
}

/// Removes a folder with all that is in it, but for mounts and the folders that lead to them.
pub fn remove(root: &Root, cursor: &mut Cursor, path: &[u8]) -> io::Result<()> {
    let unlink = |folder: BorrowedFd, name: &Path, flags| match rustix::fs::unlinkat(folder, name, flags) {
        Err(Errno::NOENT | Errno::BUSY | Errno::NOTEMPTY) => Ok(()),
        other => other,
    };
    let Some(folder) = cursor.folder_of(path)? else { return Ok(()) };
    match unlink(folder, name(path), AtFlags::empty()) {
        Err(Errno::ISDIR) => {}
        other => return Ok(other?),
    }
    let mut walk = Walk::only(folder.try_clone_to_owned()?, name(path).as_os_str());
    while let Some(step) = walk.step() {
        let name = Path::new(walk.name());
        match step {
            Step::Entry(status) if status.kind != FileType::Directory => {
                unlink(walk.folder()?, name, AtFlags::empty())?
            }
            Step::Entry(status) if root.may_enter(walk.folder()?, name, &status) => drop(if_present(walk.descend())?),
            Step::Entry(_) => {}
            Step::Left => unlink(walk.folder()?, name, AtFlags::REMOVEDIR)?,
        }
    }
    Ok(())
}

/// The owner comes first, since a change of it clears the set-id bits.
fn set_attributes(file: impl AsFd, entry: &Entry) -> io::Result<()> {
    where_ids_exist(rustix::fs::fchown(&file, Some(Uid::from_raw(entry.uid)), Some(Gid::from_raw(entry.gid))))?;
    rustix::fs::fchmod(&file, Mode::from_raw_mode(entry.mode))?;
    Ok(rustix::fs::futimens(&file, &times(entry))?)
}

fn set_attributes_at(folder: BorrowedFd, name: &Path, entry: &Entry) -> io::Result<()> {
    let flags = AtFlags::SYMLINK_NOFOLLOW;
    let owner = Some(Uid::from_raw(entry.uid));
    where_ids_exist(rustix::fs::chownat(folder, name, owner, Some(Gid::from_raw(entry.gid)), flags))?;
    if !matches!(entry.kind, Kind::Symlink { .. }) {
        rustix::fs::chmodat(folder, name, Mode::from_raw_mode(entry.mode), AtFlags::empty())?;
    }
    Ok(rustix::fs::utimensat(folder, name, &times(entry), flags)?)
}

/// The sandbox of an ordinary user may have no id but root's.
fn where_ids_exist(changed: rustix::io::Result<()>) -> rustix::io::Result<()> {
    if changed == Err(Errno::INVAL) { Ok(()) } else { changed }
}

fn times(entry: &Entry) -> Timestamps {
    let (seconds, nanoseconds) = entry.modified;
    Timestamps {
        last_access: Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
        last_modification: Timespec { tv_sec: seconds, tv_nsec: nanoseconds.into() },
    }
}
