//! One version of a file, in memory if it is small.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use rustix::fs::FileType;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use crate::files::Status;
use towline_link::protocol::PIECE_BYTES;

/// A larger file is never held in memory, and goes as binary.
const TEXT_BYTES_MAX: u64 = 8 << 20;
/// A file of more lines goes as binary too, since comparing takes memory for each.
const TEXT_LINES_MAX: usize = 250_000;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Mode {
    Plain,
    Executable,
    Symlink,
}

impl Mode {
    pub fn of(status: &Status) -> Option<Self> {
        match status.kind {
            FileType::RegularFile if status.permissions & 0o100 == 0 => Some(Self::Plain),
            FileType::RegularFile => Some(Self::Executable),
            FileType::Symlink => Some(Self::Symlink),
            _ => None,
        }
    }

    pub fn octal(self) -> &'static str {
        match self {
            Self::Plain => "100644",
            Self::Executable => "100755",
            Self::Symlink => "120000",
        }
    }
}

pub struct Version {
    pub mode: Mode,
    pub content: Content,
}

pub enum Content {
    Held(Vec<u8>),
    InFile { file: File, offset: u64, size: u64, cancel: CancellationToken },
}

impl Content {
    pub fn load(file: &File, offset: u64, size: u64, cancel: &CancellationToken) -> io::Result<Self> {
        if size > TEXT_BYTES_MAX {
            return Ok(Self::InFile { file: file.try_clone()?, offset, size, cancel: cancel.clone() });
        }
        let mut bytes = vec![0; size as usize];
        read_at(file, &mut bytes, offset)?;
        Ok(Self::Held(bytes))
    }

    pub fn size(&self) -> u64 {
        match self {
            Self::Held(bytes) => bytes.len() as u64,
            Self::InFile { size, .. } => *size,
        }
    }

    pub fn each_piece(&self, mut take: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        match self {
            Self::Held(bytes) => take(bytes),
            Self::InFile { file, offset, size, cancel } => {
                let mut buffer = vec![0; PIECE_BYTES];
                (0..*size).step_by(PIECE_BYTES).try_for_each(|done| {
                    check(cancel)?;
                    let piece = &mut buffer[..(size - done).min(PIECE_BYTES as u64) as usize];
                    read_at(file, piece, offset.saturating_add(done))?;
                    take(piece)
                })
            }
        }
    }

    pub fn equals(&self, other: &Self) -> io::Result<bool> {
        match (self, other) {
            (Self::Held(ours), Self::Held(theirs)) => Ok(ours == theirs),
            (Self::InFile { .. }, Self::InFile { file, offset, size, .. }) if self.size() == *size => {
                let mut buffer = vec![0; PIECE_BYTES];
                let mut position = *offset;
                let mut differs = false;
                let compared = self.each_piece(|piece| {
                    read_at(file, &mut buffer[..piece.len()], position)?;
                    position = position.saturating_add(piece.len() as u64);
                    differs = *piece != buffer[..piece.len()];
                    if differs { Err(io::ErrorKind::Other.into()) } else { Ok(()) }
                });
                if differs { Ok(false) } else { compared.map(|()| true) }
            }
            _ => Ok(false),
        }
    }

    pub fn text(&self) -> Option<&[u8]> {
        let Self::Held(bytes) = self else { return None };
        let is_text = memchr::memchr(0, bytes).is_none() && memchr::memchr_iter(b'\n', bytes).count() <= TEXT_LINES_MAX;
        is_text.then_some(bytes)
    }

    pub fn object_id(&self) -> io::Result<String> {
        let mut hash = sha1_smol::Sha1::from(format!("blob {}\0", self.size()));
        self.each_piece(|piece| {
            hash.update(piece);
            Ok(())
        })?;
        Ok(hash.digest().to_string())
    }
}

fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
    file.read_exact_at(buffer, offset).map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => io::Error::other("it shrank while it was read, so ask again"),
        _ => error,
    })
}

/// Long work calls this often, so that it stops when its caller has gone.
pub fn check(cancel: &CancellationToken) -> io::Result<()> {
    if cancel.is_cancelled() { Err(io::Error::other("the call was cancelled")) } else { Ok(()) }
}

#[test]
fn reading_a_large_file_stops_at_the_piece_where_it_is_cancelled() {
    let file = File::open("/dev/zero").unwrap();
    let cancel = CancellationToken::new();
    let mut pieces = 0;
    let read = Content::load(&file, 0, 2 * TEXT_BYTES_MAX, &cancel).unwrap().each_piece(|_| {
        pieces += 1;
        cancel.cancel();
        Ok(())
    });
    assert!(read.is_err() && pieces == 1);
}
