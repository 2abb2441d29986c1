//! How a sandbox describes its files to the server, which stores them as versions of a workspace.

mod check;
mod items;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

pub(crate) use check::{Checker, check_path};
pub use check::{LISTING_BYTES_MAX, PATH_BYTES_MAX, listed_bytes};
pub use items::{
    Batch, CHUNK_BYTES_AVERAGE, CHUNK_BYTES_MAX, CHUNK_BYTES_MIN, CHUNK_SLOTS_MAX, CaptureOptions, Content, Item,
    MESSAGE_BYTES_MAX, Piece, QUIET_TIME, RestoreOptions, STALE, Totals, decode,
};

/// A path whose entry differs from that of the version before.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Change {
    /// From the root, with no leading slash: `workspace/src/main.rs`. It need not be UTF-8.
    pub path: Vec<u8>,
    /// `None` if the path is gone.
    pub entry: Option<Entry>,
}

/// All that is kept of a file, a folder or a link, but a file's content.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub kind: Kind,
    pub source: Source,
    /// The permission bits, with the set-id and sticky bits.
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    /// Unix seconds and nanoseconds.
    pub modified: (i64, u32),
    /// Of a file, with its holes.
    pub size: u64,
    /// The sandbox's own quick hash of a file's content, by which it tells whether to send it again. The server does
    /// not rely on it.
    pub checksum: u64,
    /// The same for all the names of a file that has several hard links. It is a hash of the first of them, so a restore
    /// does not change it.
    pub link: Option<u64>,
    /// A hash of the inode number and the change time. While it stays the same, so does the content. `None` if the file
    /// has to be read again to be sure.
    pub stamp: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Folder,
    File,
    Symlink { target: Vec<u8> },
    Fifo,
}

/// Where a restore gets an entry from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    /// The sandbox wrote it, and the content store has it.
    Written,
    /// It is as the image has it.
    Image,
    /// It is ignored build output from a very large step, and was not stored. The first `depth` components of its path
    /// are the ignored folder.
    LeftOut { depth: u32 },
}

/// Adds the piece of a file at `offset` to its [`Entry::checksum`], which begins as 0. All pieces but the last have
/// [`crate::protocol::PIECE_BYTES`]. One of zeros adds nothing, so it need not be read where it is a hole.
pub fn add_to_checksum(checksum: u64, offset: u64, piece: &[u8]) -> u64 {
    static ZEROS: [u8; 4096] = [0; 4096];
    if piece.chunks(ZEROS.len()).all(|page| page == &ZEROS[..page.len()]) {
        return checksum;
    }
    xxh3_64_with_seed(piece, xxh3_64([checksum, offset].map(u64::to_le_bytes).as_flattened()))
}
