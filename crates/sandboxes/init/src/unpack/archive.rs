//! Unpacks a tar archive into the workspace.

use std::collections::HashSet;
use std::error::Error;
use std::fs::{self, Permissions};
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use bytes::{Buf, Bytes};
use flate2::read::MultiGzDecoder;
use rustix::fs::{AtFlags, FileType, Mode};
use tar::EntryType;
use tokio::sync::mpsc;
use towline_wire::Failure;

use crate::WORKSPACE;
use crate::files::{Step, Walk, cannot, open_folder};
use crate::limits::Disk;
use towline_link::protocol::PIECE_BYTES;

/// What an entry is assumed to take on disk beyond its content.
const ENTRY_OVERHEAD_BYTES: u64 = 4096;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// `None` among the pieces is the upload's end. If they stop without it, the upload was aborted.
pub fn unpack(disk: &Disk, kept: &[String], pieces: mpsc::Receiver<Option<Bytes>>) -> Result<(), Failure> {
    let workspace = Path::new(WORKSPACE);
    let clear = || empty(workspace, kept).map_err(cannot("empty", workspace));
    clear()?;
    let upload = Upload { pieces, piece: Bytes::new(), ended: false };
    let unpacked = extract(disk, workspace, upload).map_err(explain);
    if unpacked.is_err() {
        let _ = clear();
    }
    unpacked
}

fn extract(disk: &Disk, workspace: &Path, mut upload: Upload) -> io::Result<()> {
    let mut magic = [0; GZIP_MAGIC.len()];
    Unending(&mut upload).read_exact(&mut magic)?;
    let stream = Read::chain(&magic[..], upload);
    let plain: Box<dyn Read> =
        if magic == GZIP_MAGIC { Box::new(MultiGzDecoder::new(stream)) } else { Box::new(stream) };
    let mut plain = BufReader::with_capacity(PIECE_BYTES, plain);

    let folder: OwnedFd = open_folder(workspace)?;
    // The last entry, if it was a regular file.
    let mut last_file = None::<PathBuf>;
    for entry in tar::Archive::new(Unending(&mut plain)).entries()? {
        let mut entry = entry?;
        let kind = entry.header().entry_type();
        let path = entry.path()?.into_owned();
        if matches!(kind, EntryType::XGlobalHeader | EntryType::Fifo | EntryType::Char | EntryType::Block) {
            continue;
        }
        if !path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(io::Error::other(format!("{} leads out of the workspace", path.display())));
        }
        let admitted = disk.admit(&folder, entry.size().saturating_add(ENTRY_OVERHEAD_BYTES));
        admitted.map_err(|full| io::Error::other(naming(&path, &full)))?;
        if kind.is_file() && last_file.is_some_and(|last| last.parent() == path.parent()) {
            // Its folder has just been checked, and no link has been made since.
            entry.unpack(workspace.join(&path))?;
        } else {
            // This refuses a path or a hard link that leaves the workspace through an earlier symlink.
            entry.unpack_in(workspace)?;
        }
        // With no name of its own it is the workspace, which `unpack_in` passes over.
        last_file = (kind.is_file() && path.file_name().is_some()).then(|| path.clone());
        let mode = entry.header().mode()? & 0o777;
        if kind.is_dir() && mode & 0o700 != 0o700 {
            fs::set_permissions(workspace.join(path), Permissions::from_mode(mode | 0o700))?;
        }
    }
    // Padding and gzip's checksum follow the archive, and the upload may yet be aborted.
    while let length @ 1.. = plain.fill_buf()?.len() {
        plain.consume(length);
    }
    Ok(())
}

/// A refusal for lack of room, with the file that did not fit.
fn naming(path: &Path, full: &Failure) -> Failure {
    Failure::new(full.kind().as_deref().unwrap_or("limit"), format!("cannot write {}: {full}", path.display()))
}

fn explain(error: io::Error) -> Failure {
    if let Some(failure) = error.get_ref().and_then(|inner| inner.downcast_ref::<Failure>()) {
        return failure.clone();
    }
    let causes = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
    let causes: Vec<String> = causes.map(ToString::to_string).collect();
    Failure::new("checkout", format!("cannot unpack the archive: {}", causes.join(": ")))
}

/// Removes all but mounts, what is `kept`, and the folders that lead to those.
fn empty(folder: &Path, kept: &[String]) -> io::Result<()> {
    let kept: HashSet<_> = kept.iter().map(Path::new).collect();
    fs::create_dir_all(folder)?;
    let mut walk = Walk::open(folder)?;
    while let Some(step) = walk.step() {
        match step {
            Step::Entry(status) if status.is_mount || kept.contains(walk.path()) => {}
            Step::Entry(status) if status.kind == FileType::Directory => {
                if status.permissions & 0o700 != 0o700 {
                    rustix::fs::chmodat(walk.folder()?, walk.name(), Mode::RWXU, AtFlags::empty())?;
                }
                walk.descend()?;
            }
            Step::Entry(_) => rustix::fs::unlinkat(walk.folder()?, walk.name(), AtFlags::empty())?,
            Step::Left => match rustix::fs::unlinkat(walk.folder()?, walk.name(), AtFlags::REMOVEDIR) {
                Err(rustix::io::Errno::NOTEMPTY) => {}
                removed => removed?,
            },
        }
    }
    Ok(())
}

struct Upload {
    pieces: mpsc::Receiver<Option<Bytes>>,
    piece: Bytes,
    ended: bool,
}

impl Read for Upload {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.piece.is_empty() && !self.ended {
            match self.pieces.blocking_recv().ok_or_else(|| io::Error::other("the upload was aborted"))? {
                Some(piece) => self.piece = piece,
                None => self.ended = true,
            }
        }
        let length = buffer.len().min(self.piece.len());
        self.piece.copy_to_slice(&mut buffer[..length]);
        Ok(length)
    }
}

/// A whole archive ends in a marker, before its bytes do. The tar crate would accept one cut between two entries.
struct Unending<R>(R);

impl<R: Read> Read for Unending<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if !buffer.is_empty() => Err(io::Error::other("it is truncated, so send it again")),
            length => Ok(length),
        }
    }
}
