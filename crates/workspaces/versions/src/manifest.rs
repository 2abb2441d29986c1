//! The stored format of a version's changes. It is released, so a change needs a new format number.
//!
//! A **manifest** is the byte 1, and then a `Manifest` in postcard's encoding: either one block of changes, or the names
//! of blocks that are objects in the content store. Where two blocks have the same path, the later counts.
//!
//! A **block** is a row of changes, sorted by path. A change is two postcard byte strings: the path, and a `Record`, which
//! is empty if the path is gone. So a reader can skip the paths that it does not want.

use serde::{Deserialize, Serialize};
use towline_content::{ContentId, Hash};
use towline_link::snapshot::{Entry, Kind, Source};

use crate::{Error, Result, Stored};

const FORMAT: u8 = 1;

#[derive(Serialize, Deserialize)]
pub(crate) enum Manifest<'a> {
    Inline(&'a [u8]),
    Blocks(#[serde(borrow)] Vec<BlockName<'a>>),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct BlockName<'a> {
    /// The block's lowest path.
    pub first: &'a [u8],
    pub last: &'a [u8],
    pub hash: Hash,
}

/// `Stored`, spelt out so that the link's types may change while this does not.
#[derive(Serialize, Deserialize)]
struct Record<'a> {
    #[serde(borrow)]
    kind: StoredKind<'a>,
    source: StoredSource,
    mode: u32,
    uid: u32,
    gid: u32,
    modified: (i64, u32),
    size: u64,
    checksum: u64,
    link: Option<u64>,
    stamp: Option<u64>,
    content: ContentId,
}

#[derive(Serialize, Deserialize)]
enum StoredKind<'a> {
    Folder,
    File,
    Symlink(&'a [u8]),
    Fifo,
}

#[derive(Serialize, Deserialize)]
enum StoredSource {
    Written,
    Image,
    LeftOut(u32),
}

fn unreadable(error: postcard::Error) -> Error {
    Error::Unreadable(error.to_string())
}

fn append(bytes: Vec<u8>, value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(value, bytes).expect("a vector has room")
}

impl<'a> Manifest<'a> {
    pub fn encode(&self) -> Vec<u8> {
        append(vec![FORMAT], self)
    }

    pub fn decode(bytes: &'a [u8]) -> Result<Self> {
        let bytes = bytes.strip_prefix(&[FORMAT]).ok_or_else(|| Error::Unreadable("its format is unknown".into()))?;
        postcard::from_bytes(bytes).map_err(unreadable)
    }
}

pub(crate) fn append_change(block: &mut Vec<u8>, path: &[u8], record: &[u8]) {
    for bytes in [path, record] {
        *block = append(std::mem::take(block), &bytes.len());
        block.extend_from_slice(bytes);
    }
}

/// Calls `visit` with each path of a block and its encoded record.
pub(crate) fn each_change(mut block: &[u8], mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
    while !block.is_empty() {
        let ((path, record), rest) = postcard::take_from_bytes(block).map_err(unreadable)?;
        visit(path, record)?;
        block = rest;
    }
    Ok(())
}

pub(crate) fn encode_record(stored: Option<&Stored>) -> Vec<u8> {
    let Some(&Stored { ref entry, content }) = stored else { return Vec::new() };
    let &Entry { ref kind, source, mode, uid, gid, modified, size, checksum, link, stamp } = entry;
    let kind = match kind {
        Kind::Folder => StoredKind::Folder,
        Kind::File => StoredKind::File,
        Kind::Symlink { target } => StoredKind::Symlink(target),
        Kind::Fifo => StoredKind::Fifo,
    };
    let source = match source {
        Source::Written => StoredSource::Written,
        Source::Image => StoredSource::Image,
        Source::LeftOut { depth } => StoredSource::LeftOut(depth),
    };
    append(Vec::new(), &Record { kind, source, mode, uid, gid, modified, size, checksum, link, stamp, content })
}

pub(crate) fn decode_record(bytes: &[u8]) -> Result<Option<Stored>> {
    if bytes.is_empty() {
        return Ok(None);
    }
    let Record { kind, source, mode, uid, gid, modified, size, checksum, link, stamp, content } =
        postcard::from_bytes(bytes).map_err(unreadable)?;
    let kind = match kind {
        StoredKind::Folder => Kind::Folder,
        StoredKind::File => Kind::File,
        StoredKind::Symlink(target) => Kind::Symlink { target: target.to_vec() },
        StoredKind::Fifo => Kind::Fifo,
    };
    let source = match source {
        StoredSource::Written => Source::Written,
        StoredSource::Image => Source::Image,
        StoredSource::LeftOut(depth) => Source::LeftOut { depth },
    };
    Ok(Some(Stored { entry: Entry { kind, source, mode, uid, gid, modified, size, checksum, link, stamp }, content }))
}
