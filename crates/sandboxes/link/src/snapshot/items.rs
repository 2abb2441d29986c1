//! The messages of a capture and of a restore. Each is a batch: values in postcard's encoding, one after the other.

use std::time::Duration;
use std::{iter, mem};

use serde::{Deserialize, Serialize, Serializer};

use super::{Change, PATH_BYTES_MAX};
use crate::protocol::PIECE_BYTES;

/// A batch is sent once it holds [`PIECE_BYTES`], and its last value is at most a piece of a file or two paths.
pub const MESSAGE_BYTES_MAX: usize = 2 * PIECE_BYTES + 2 * PATH_BYTES_MAX;
/// This long after its last capture, a tracker gives back its inotify watches.
pub const QUIET_TIME: Duration = Duration::from_secs(60);
/// The sizes by which the server cuts a file into chunks.
pub const CHUNK_BYTES_MIN: usize = 16 << 10;
pub const CHUNK_BYTES_AVERAGE: usize = 64 << 10;
pub const CHUNK_BYTES_MAX: usize = PIECE_BYTES;
/// The chunks that the server remembers for one sandbox: about 4 GiB of files. Others are sent each time.
pub const CHUNK_SLOTS_MAX: u32 = 1 << 16;
/// The kind of refusal that asks for the index to be loaded again.
pub const STALE: &str = "stale";

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct CaptureOptions {
    /// The one that the index was loaded with.
    pub token: u64,
    /// Whether to read every file, whatever its stamp.
    pub read_everything: bool,
    /// The inotify watches that the tracker may hold from now on.
    pub watches_max: u32,
    /// If the changed files hold more than this, those in folders that git ignores are left out.
    pub leave_out_over_bytes: Option<u64>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct RestoreOptions {
    /// The one that the index was loaded with.
    pub token: u64,
    /// Whether the root is as the image has it, so that asking for a fresh one would not help.
    pub is_fresh: bool,
}

/// What the tracker sends. An empty message says only that it is still at work.
#[derive(Debug, Serialize, Deserialize)]
pub enum Item<'a> {
    /// The next bytes of the file whose change comes next.
    Data(#[serde(serialize_with = "as_bytes")] &'a [u8]),
    /// The length of its next hole.
    Hole(u64),
    /// In the order of their paths' bytes.
    Change(Change, Content),
    /// The last item of a capture or a restore.
    Done(Totals),
    /// A restore needs this file's content.
    Need(#[serde(serialize_with = "as_bytes")] &'a [u8]),
    /// It needs no others.
    Planned,
    /// It needs a file of the image that the sandbox has changed. Nothing was done, and nothing follows.
    NeedsFreshRoot,
    /// As [`Item::Data`], but one whole chunk, which the server remembers in `slot`. New slots are used in order.
    Chunk {
        slot: Option<u32>,
        #[serde(serialize_with = "as_bytes")]
        bytes: &'a [u8],
    },
    /// The file goes on with the chunk that an earlier capture put in `slot`.
    Repeat { slot: u32, length: u32 },
}

/// Where the server finds the content of a changed path.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Content {
    /// It is not a written file.
    None,
    /// In the data, chunks and holes since the last change.
    Sent,
    /// It is the one that the server knows for this path.
    Known,
    /// It was sent in this capture, for another name with the same link number.
    Linked,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Totals {
    /// Paths other than folders that came or went, or whose content, kind, mode or owner changed.
    pub changed_files: u64,
    pub left_out_bytes: u64,
    /// The inotify watches that the tracker holds.
    pub watches: u32,
    /// How many it would take to watch the whole root.
    pub folders: u32,
}

/// Part of a file that a restore needs. What no piece covers is a hole.
#[derive(Debug, Serialize, Deserialize)]
pub struct Piece<'a> {
    /// Counts the [`Item::Need`]s from 0.
    pub file: usize,
    pub offset: u64,
    #[serde(serialize_with = "as_bytes")]
    pub bytes: &'a [u8],
}

/// By default serde would encode them one at a time.
fn as_bytes<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

#[derive(Default)]
pub struct Batch(Vec<u8>);

impl Batch {
    /// Returns the batch's message once it is full, and starts the next.
    pub fn push(&mut self, value: &impl Serialize) -> Option<Vec<u8>> {
        postcard::to_io(value, &mut self.0).expect("the values have only sized parts");
        (self.0.len() >= PIECE_BYTES).then(|| mem::replace(&mut self.0, Vec::with_capacity(PIECE_BYTES * 9 / 8)))
    }

    /// The message of what is left, if anything is.
    pub fn flush(&mut self) -> Option<Vec<u8>> {
        (!self.0.is_empty()).then(|| mem::take(&mut self.0))
    }
}

/// The values of one message. Nothing follows an error.
pub fn decode<'a, T: Deserialize<'a>>(mut message: &'a [u8]) -> impl Iterator<Item = postcard::Result<T>> {
    iter::from_fn(move || {
        let decoded = (!message.is_empty()).then(|| postcard::take_from_bytes(mem::take(&mut message)))?;
        Some(decoded.map(|(value, rest)| {
            message = rest;
            value
        }))
    })
}
