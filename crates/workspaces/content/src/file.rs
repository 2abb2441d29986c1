//! How a file is made of objects. The format is released, so a change needs a new format number.
//!
//! A small file without holes is one object. Any other is cut into chunks where FastCDC says, so that a change moves only
//! the cuts near it, and is named by a **list**: the byte 1, and then a list of `Item`s in postcard's encoding. A long
//! list is cut in the same spirit, into lists that another one names.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::Hash;

const LIST_FORMAT: u8 = 1;

const CHUNK_BYTES_MIN: usize = 16 << 10;
const CHUNK_BYTES_AVERAGE: usize = 64 << 10;
/// Also the largest file that is one object.
pub(crate) const CHUNK_BYTES_MAX: usize = 256 << 10;

/// A list ends after one chunk in 256 or so, and at the latest here.
const LIST_ITEMS_MAX: usize = 2048;

/// A file's content. Equal bytes with equal holes have equal ids. Manifests store it, so its variants keep their order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ContentId {
    /// No bytes.
    None,
    /// That which the same path had in the version before. It is only ever written: reading a version resolves it.
    AsBefore,
    Whole(Hash),
    Chunked(Hash),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Piece {
    Data(Bytes),
    /// So many zeros, which take no room on a disk.
    Hole(u64),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Item {
    Data(Hash),
    Hole(u64),
    List(Hash),
}

impl ContentId {
    pub(crate) fn item(self) -> Option<Item> {
        match self {
            Self::None | Self::AsBefore => None,
            Self::Whole(hash) => Some(Item::Data(hash)),
            Self::Chunked(hash) => Some(Item::List(hash)),
        }
    }
}

pub(crate) fn encode_list(items: &[Item]) -> Bytes {
    postcard::to_extend(items, vec![LIST_FORMAT]).expect("a vector has room").into()
}

pub(crate) fn decode_list(bytes: &[u8]) -> Option<Vec<Item>> {
    postcard::from_bytes(bytes.strip_prefix(&[LIST_FORMAT])?).ok()
}

/// Whether a list ends with these items.
pub(crate) fn is_full(items: &[Item]) -> bool {
    items.len() >= LIST_ITEMS_MAX || matches!(items.last(), Some(Item::Data(hash)) if hash.0[0] == 0)
}

/// Takes chunks from the front of `data`. Unless it `ends`, it leaves what more data could cause to be cut elsewhere.
pub(crate) fn cut(data: &mut Vec<u8>, ends: bool) -> Vec<(Hash, Bytes)> {
    let mut chunks = Vec::new();
    let mut taken = 0;
    for chunk in fastcdc::v2020::FastCDC::new(data, CHUNK_BYTES_MIN, CHUNK_BYTES_AVERAGE, CHUNK_BYTES_MAX) {
        if !ends && data.len() - chunk.offset <= CHUNK_BYTES_MAX {
            break;
        }
        taken = chunk.offset + chunk.length;
        let bytes = &data[chunk.offset..taken];
        chunks.push((Hash::of(bytes), Bytes::copy_from_slice(bytes)));
    }
    data.drain(..taken);
    chunks
}
