//! The limits on what a sandbox says of its files, and the checks that hold it to them.

use super::{CHUNK_BYTES_MAX, CHUNK_SLOTS_MAX, Change, Content, Entry, Kind, Source};

/// One path, from the root.
pub const PATH_BYTES_MAX: usize = 64 << 10;
/// The sum of [`listed_bytes`] over a root: about two million paths of usual length.
pub const LISTING_BYTES_MAX: u64 = 512 << 20;
/// Linux's own limits.
const NAME_BYTES_MAX: usize = 255;
const TARGET_BYTES_MAX: usize = 4095;
const FILE_BYTES_MAX: u64 = i64::MAX as u64;
/// About what an entry takes in memory, apart from its path and a symlink's target.
const ENTRY_BYTES: usize = 192;
/// No file system allocates less, so this is what a piece of data counts as when a hole follows it, and the least
/// that a chunk counts as.
const BLOCK_BYTES_MIN: u64 = 512;

/// What a path counts towards [`LISTING_BYTES_MAX`].
pub fn listed_bytes(path: &[u8], entry: Option<&Entry>) -> u64 {
    let target = match entry {
        Some(Entry { kind: Kind::Symlink { target }, .. }) => target.len(),
        _ => 0,
    };
    (ENTRY_BYTES + path.len() + target) as u64
}

/// What is wrong. It never quotes the sandbox.
type Checked = Result<(), &'static str>;

/// Follows one list of changes.
#[derive(Default)]
pub(crate) struct Checker {
    last_path: Vec<u8>,
    /// Of the paths that exist, and of those that are gone.
    listed_bytes: [u64; 2],
    /// The data and holes since the last change.
    file_bytes: u64,
    is_after_hole: bool,
    pub changes: u64,
    pub content_bytes: u64,
}

impl Checker {
    pub fn data(&mut self, length: usize) -> Checked {
        self.is_after_hole = false;
        self.content_bytes += length as u64;
        self.extend_file(length as u64)
    }

    pub fn chunk(&mut self, slot: Option<u32>, length: usize) -> Checked {
        require(length <= CHUNK_BYTES_MAX && slot < Some(CHUNK_SLOTS_MAX), "a chunk or its slot is too large")?;
        self.content_bytes += BLOCK_BYTES_MIN.saturating_sub(length as u64);
        self.data(length)
    }

    pub fn hole(&mut self, length: u64) -> Checked {
        require(!self.is_after_hole, "one hole follows another")?;
        self.is_after_hole = true;
        self.content_bytes += if self.file_bytes > 0 { BLOCK_BYTES_MIN } else { 0 };
        self.extend_file(length)
    }

    pub fn change(&mut self, Change { path, entry }: &Change, content: Content) -> Checked {
        check_path(path, &self.last_path)?;
        self.last_path.clone_from(path);
        self.changes += 1;
        let listed = &mut self.listed_bytes[usize::from(entry.is_none())];
        *listed += listed_bytes(path, entry.as_ref());
        require(*listed <= LISTING_BYTES_MAX, "it lists more paths than a checkpoint can have")?;
        entry.iter().try_for_each(|entry| check_entry(path, entry))?;

        let file = entry.as_ref().filter(|entry| entry.kind == Kind::File && entry.source == Source::Written);
        require(file.is_some() == (content != Content::None), "only a written file has content, and each has")?;
        let size = file.filter(|_| content == Content::Sent).map_or(0, |file| file.size);
        require(size == self.file_bytes, "a file's size is not that of the content sent")?;
        self.file_bytes = 0;
        self.is_after_hole = false;
        Ok(())
    }

    pub fn end(&self) -> Checked {
        require(self.file_bytes == 0, "it sent content for no file")
    }

    fn extend_file(&mut self, length: u64) -> Checked {
        self.file_bytes = self.file_bytes.saturating_add(length);
        require(length > 0, "a piece of a file is empty")?;
        require(self.file_bytes <= FILE_BYTES_MAX, "a file is larger than any can be")
    }
}

pub(crate) fn check_path(path: &[u8], previous: &[u8]) -> Checked {
    let is_name = |name: &[u8]| !matches!(name, b"" | b"." | b"..") && name.len() <= NAME_BYTES_MAX;
    require(path.len() <= PATH_BYTES_MAX, "a path is too long")?;
    require(!path.contains(&0) && path.split(|&byte| byte == b'/').all(is_name), "a path is malformed")?;
    require(path > previous, "its paths are out of order")
}

fn check_entry(path: &[u8], entry: &Entry) -> Checked {
    require(entry.mode <= 0o7777 && entry.modified.1 < 1_000_000_000, "a mode or a time is malformed")?;
    require(entry.size <= if entry.kind == Kind::File { FILE_BYTES_MAX } else { 0 }, "a size is impossible")?;
    if let Kind::Symlink { target } = &entry.kind {
        let is_target = (1..=TARGET_BYTES_MAX).contains(&target.len()) && !target.contains(&0);
        require(is_target, "a symlink's target is malformed")?;
    }
    if let Source::LeftOut { depth } = entry.source {
        let is_in_folder = (2..path.split(|&byte| byte == b'/').count()).contains(&(depth as usize));
        let is_allowed = entry.kind == Kind::File && path.starts_with(b"workspace/") && is_in_folder;
        require(is_allowed, "it left out what is not a file in a folder of the workspace")?;
    }
    Ok(())
}

fn require(holds: bool, otherwise: &'static str) -> Checked {
    if holds { Ok(()) } else { Err(otherwise) }
}
