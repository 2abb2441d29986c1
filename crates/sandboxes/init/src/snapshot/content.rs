//! Reads a file's data and holes, for its checksum and for the server.

use std::fs::File;
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::FileExt;

use rustix::fs::{FileType, Mode, OFlags, SeekFrom};
use rustix::io::Errno;
use towline_link::protocol::PIECE_BYTES;
use towline_link::snapshot::{Item, add_to_checksum};

use super::root::{cannot, if_present, name};
use super::{Fallible, Output};
use crate::files::Status;

/// The smallest hole that is kept.
const PAGE_BYTES: usize = 4 << 10;
static ZEROS: [u8; PAGE_BYTES] = [0; PAGE_BYTES];

/// `None` if `path`, which is in `folder`, is no longer a regular file.
pub fn open(folder: BorrowedFd, path: &[u8]) -> io::Result<Option<(File, Status)>> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let opened = match rustix::fs::openat(folder, name(path), flags | OFlags::NOATIME, Mode::empty()) {
        Err(Errno::PERM) => rustix::fs::openat(folder, name(path), flags, Mode::empty()),
        // A socket.
        Err(Errno::NXIO) => return Ok(None),
        opened => opened,
    };
    let Some(file) = if_present(opened)? else { return Ok(None) };
    let status = Status::of(&file)?;
    Ok((status.kind == FileType::RegularFile).then(|| (file.into(), status)))
}

/// What a reading found.
#[derive(Clone, Copy, PartialEq)]
pub struct Digest {
    pub size: u64,
    /// It does not depend on where the file system has put holes.
    pub checksum: u64,
}

#[derive(Default)]
pub struct Reader {
    buffer: Vec<u8>,
}

impl Reader {
    pub(super) fn digest(&mut self, file: &File, status: &Status, path: &[u8]) -> Fallible<Digest> {
        self.read(file, status, path, |_, _| Ok(()))
    }

    pub(super) fn send(&mut self, file: &File, status: &Status, path: &[u8], output: &mut Output) -> Fallible<Digest> {
        let is_sparse = is_sparse(status);
        let mut sent = 0;
        let digest = self.read(file, status, path, |offset, piece| {
            let parts = piece.chunks(if is_sparse { PAGE_BYTES } else { PIECE_BYTES });
            for (start, part) in (offset..).step_by(PAGE_BYTES).zip(parts) {
                if !(is_sparse && is_zero(part)) {
                    send_hole(output, start - sent)?;
                    output.push(&Item::Data(part))?;
                    sent = start + part.len() as u64;
                }
            }
            Ok(())
        })?;
        send_hole(output, digest.size - sent).map(|()| digest)
    }

    /// Gives `take` each piece with its offset, but for those that lie in a hole. It reads no further than the size in
    /// `status`, so that a file which keeps growing still ends.
    pub(super) fn read(
        &mut self,
        file: &File,
        status: &Status,
        path: &[u8],
        mut take: impl FnMut(u64, &[u8]) -> Fallible,
    ) -> Fallible<Digest> {
        let mut digest = Digest { size: status.size, checksum: 0 };
        let mut offset = 0;
        loop {
            if is_sparse(status) {
                offset = match rustix::fs::seek(file, SeekFrom::Data(offset)) {
                    Ok(data) => offset.max(data - data % PIECE_BYTES as u64),
                    Err(Errno::NXIO) => break,
                    Err(_) => offset,
                };
            }
            if offset >= digest.size {
                break;
            }
            let wanted = (digest.size - offset).min(PIECE_BYTES as u64) as usize;
            let piece = self.fill(file, offset, wanted).map_err(cannot("read", path))?;
            if piece.len() < wanted {
                digest.size = offset + piece.len() as u64;
            }
            digest.checksum = add_to_checksum(digest.checksum, offset, piece);
            take(offset, piece)?;
            offset += wanted as u64;
            if offset >= digest.size {
                break;
            }
        }
        Ok(digest)
    }

    /// Shorter than `wanted` only at the file's end.
    fn fill(&mut self, file: &File, offset: u64, wanted: usize) -> io::Result<&[u8]> {
        self.buffer.resize(self.buffer.len().max(wanted), 0);
        let mut length = 0;
        while length < wanted {
            match file.read_at(&mut self.buffer[length..wanted], offset + length as u64) {
                Ok(0) => break,
                Ok(read) => length += read,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(&self.buffer[..length])
    }
}

pub fn is_sparse(status: &Status) -> bool {
    status.allocated_bytes < status.size
}

fn is_zero(page: &[u8]) -> bool {
    page == &ZEROS[..page.len()]
}

fn send_hole(output: &mut Output, length: u64) -> Fallible {
    if length == 0 { Ok(()) } else { output.push(&Item::Hole(length)) }
}
