//! Reads a plain tar into the content store. It takes folders, regular files and symlinks, with GNU's long names.
//!
//! `tar::Archive` would need a thread of its own, and holds a long name of any size in memory.

use std::collections::HashMap;

use tar::{EntryType, Header};
use tokio::io::{AsyncRead, AsyncReadExt};
use towline_checkout::apply::sync::MERGED_PATH;
use towline_checkout::manifest::DELTA_PATH;
use towline_link::protocol::PIECE_BYTES;
use towline_link::snapshot::{Entry, Kind, LISTING_BYTES_MAX, PATH_BYTES_MAX, Source, add_to_checksum, listed_bytes};

use super::{bad, in_version};
use crate::log::Listing;
use crate::{ContentId, Error, Result, Stored, VersionWriter};

const BLOCK_BYTES: usize = 512;
/// The longest target of a symlink, and the longest name in a path, that Linux takes.
const TARGET_BYTES_MAX: usize = 4095;
const NAME_BYTES_MAX: usize = 255;

#[derive(Default)]
pub struct Contents {
    pub files: Listing,
    /// The entries that speak of the archive itself.
    pub lists: HashMap<&'static str, Vec<u8>>,
}

pub fn too_large(disk_bytes: u64) -> Error {
    bad(format!("it does not fit the agent's disk of {} MiB: start one with a larger `--disk`", disk_bytes >> 20))
}

/// The path in a version of an entry's name.
pub fn checked_path(name: &[u8]) -> Result<Vec<u8>> {
    let path = in_version(name.strip_suffix(b"/").unwrap_or(name));
    let is_name =
        |name: &[u8]| !matches!(name, b"" | b"." | b"..") && name.len() <= NAME_BYTES_MAX && !name.contains(&0);
    if path.len() > PATH_BYTES_MAX || !path.split(|&byte| byte == b'/').all(is_name) {
        return Err(bad(format!("{:.200} is too long, or no plain path from the root", String::from_utf8_lossy(name))));
    }
    Ok(path)
}

pub async fn read(archive: impl AsyncRead + Unpin, writer: &mut VersionWriter, disk_bytes: u64) -> Result<Contents> {
    let mut input = Input { archive, buffer: Vec::new() };
    let mut contents = Contents::default();
    let mut listed = 0;
    let mut bytes_left = disk_bytes;
    let mut long_name = None;
    let mut long_target = None;
    loop {
        let block = input.next(BLOCK_BYTES).await?;
        if block.iter().all(|&byte| byte == 0) {
            // The upload may yet be aborted.
            let rest = tokio::io::copy(&mut input.archive.take(disk_bytes), &mut tokio::io::sink()).await;
            return rest.map(|_| contents).map_err(bad);
        }
        let header = Header::from_byte_slice(block).clone();
        let size = header.entry_size().map_err(|_| bad("it is no plain tar"))?;
        bytes_left = bytes_left.checked_sub(size).ok_or_else(|| too_large(disk_bytes))?;
        if let kind @ (EntryType::GNULongName | EntryType::GNULongLink) = header.entry_type() {
            let mut name = input.whole(size, PATH_BYTES_MAX as u64).await?;
            name.pop_if(|last| *last == 0);
            *(if kind == EntryType::GNULongName { &mut long_name } else { &mut long_target }) = Some(name);
            continue;
        }
        let name = long_name.take().unwrap_or_else(|| header.path_bytes().into());
        if let Some(list) = [DELTA_PATH, MERGED_PATH].into_iter().find(|list| list.as_bytes() == name) {
            contents.lists.insert(list, input.whole(size, LISTING_BYTES_MAX).await?);
            continue;
        }
        let path = checked_path(&name)?;
        let target = long_target.take().or_else(|| header.link_name_bytes().map(Vec::from));
        let mut stored = Stored { entry: entry_of(&header, &name, size, target)?, content: ContentId::None };
        if stored.entry.kind == Kind::File {
            (stored.content, stored.entry.checksum) = input.store(size, writer).await?;
        }
        listed += listed_bytes(&path, Some(&stored.entry));
        if listed > LISTING_BYTES_MAX {
            return Err(bad(format!("the list of its files is over {} MiB", LISTING_BYTES_MAX >> 20)));
        }
        contents.files.insert(path, stored);
    }
}

fn entry_of(header: &Header, name: &[u8], size: u64, target: Option<Vec<u8>>) -> Result<Entry> {
    let mode = header.mode().map_err(bad)? & 0o777;
    let is_target = |target: &Vec<u8>| (1..=TARGET_BYTES_MAX).contains(&target.len()) && !target.contains(&0);
    let (kind, mode) = match (header.entry_type(), target.filter(is_target)) {
        (EntryType::Regular, _) => (Kind::File, mode),
        (EntryType::Directory, _) if size == 0 => (Kind::Folder, mode | 0o700),
        (EntryType::Symlink, Some(target)) if size == 0 => (Kind::Symlink { target }, 0o777),
        _ => return Err(bad(format!("{} is no folder, regular file or symlink", String::from_utf8_lossy(name)))),
    };
    let modified = (header.mtime().map_err(bad)?.try_into().map_err(bad)?, 0);
    Ok(Entry {
        kind,
        source: Source::Written,
        mode,
        uid: 0,
        gid: 0,
        modified,
        size,
        checksum: 0,
        link: None,
        stamp: None,
    })
}

struct Input<R> {
    archive: R,
    buffer: Vec<u8>,
}

impl<R: AsyncRead + Unpin> Input<R> {
    /// `length` bytes. The padding that fills their last block is passed over.
    async fn next(&mut self, length: usize) -> Result<&[u8]> {
        self.buffer.resize(length.next_multiple_of(BLOCK_BYTES), 0);
        self.archive.read_exact(&mut self.buffer).await.map_err(|error| bad(format!("it is cut short: {error}")))?;
        Ok(&self.buffer[..length])
    }

    async fn whole(&mut self, size: u64, bytes_max: u64) -> Result<Vec<u8>> {
        if size > bytes_max {
            return Err(bad(format!("a name or a list in it is over {bytes_max} bytes")));
        }
        Ok(self.next(size as usize).await?.into())
    }

    /// Returns the file's content and its checksum.
    async fn store(&mut self, size: u64, writer: &mut VersionWriter) -> Result<(ContentId, u64)> {
        let mut checksum = 0;
        for offset in (0..size).step_by(PIECE_BYTES) {
            let piece = self.next((size - offset).min(PIECE_BYTES as u64) as usize).await?;
            checksum = add_to_checksum(checksum, offset, piece);
            writer.write(piece).await?;
        }
        Ok((writer.finish_file().await?, checksum))
    }
}
