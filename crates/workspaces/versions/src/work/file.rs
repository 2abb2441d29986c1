//! A file as git sees it, which is a mode and a content, and a change to one.

use bytes::Bytes;
use futures_util::stream;
use sha1_smol::Sha1;
use towline_link::snapshot::{Kind, Source};

use super::compute;
use super::input::Input;
use crate::{ContentId, Piece, Reader, Result, Stored};

/// A larger file is never held in memory, and counts as binary.
pub const TEXT_BYTES_MAX: u64 = 8 << 20;
/// A file of more lines counts as binary too, since comparing takes memory for each.
const TEXT_LINES_MAX: usize = 250_000;

#[derive(Clone, Copy, PartialEq, Eq, serde::Deserialize)]
pub enum Mode {
    Plain,
    Executable,
    Symlink,
}

impl Mode {
    pub fn octal(self) -> &'static str {
        match self {
            Self::Plain => "100644",
            Self::Executable => "100755",
            Self::Symlink => "120000",
        }
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Content {
    Stored(ContentId),
    /// A symlink's target, or what was read from git or merged.
    Held(Bytes),
    /// Its step was too large for it to be stored, or it cannot be read from git.
    LeftOut,
}

#[derive(Clone)]
pub struct File {
    pub mode: Mode,
    pub size: u64,
    pub content: Content,
}

/// One for each side, since each keeps the blocks that it read last.
pub struct Readers {
    pub old: Reader,
    pub new: Reader,
}

impl File {
    /// `None` for what a patch cannot hold, such as a folder, and for the image's own files.
    pub fn of(Stored { entry, content }: Stored) -> Option<Self> {
        let mode = if entry.mode & 0o100 == 0 { Mode::Plain } else { Mode::Executable };
        match (entry.kind, entry.source) {
            (_, Source::Image) | (Kind::Folder | Kind::Fifo, _) => None,
            (Kind::Symlink { target }, _) => Some(Self::held(Mode::Symlink, target.into())),
            (Kind::File, Source::Written) => Some(Self { mode, size: entry.size, content: Content::Stored(content) }),
            (Kind::File, Source::LeftOut { .. }) => Some(Self { mode, size: entry.size, content: Content::LeftOut }),
        }
    }

    pub fn held(mode: Mode, content: Bytes) -> Self {
        Self { mode, size: content.len() as u64, content: Content::Held(content) }
    }

    /// The content, if it can be compared by lines.
    pub async fn text(&self, reader: &mut Reader) -> Result<Option<Vec<u8>>> {
        if self.size > TEXT_BYTES_MAX || self.content == Content::LeftOut {
            return Ok(None);
        }
        Ok(Some(self.open(reader).read(self.size).await?).filter(|content| is_text(content)))
    }

    pub fn open<'a>(&'a self, reader: &'a mut Reader) -> Input<'a> {
        match &self.content {
            Content::Stored(id) => Input::new(stream::try_unfold(reader.pieces(*id), |mut pieces| async {
                Ok(pieces.next().await?.map(|piece| (piece, pieces)))
            })),
            Content::Held(bytes) => Input::new(stream::iter([Ok(Piece::Data(bytes.clone()))])),
            Content::LeftOut => Input::new(stream::empty()),
        }
    }

    /// Git's id for the content.
    pub async fn object_id(&self, reader: &mut Reader) -> Result<String> {
        let mut hash = blob_hash(self.size);
        let mut input = self.open(reader);
        let mut left = self.size;
        while left > 0 {
            let piece = input.more(left).await?;
            left -= piece.len() as u64;
            hash = hashed(hash, piece).await;
        }
        Ok(hash.digest().to_string())
    }
}

/// A hash that becomes git's object id once it has been given `size` bytes of content.
pub fn blob_hash(size: u64) -> Sha1 {
    Sha1::from(format!("blob {size}\0"))
}

pub async fn hashed(mut hash: Sha1, piece: Bytes) -> Sha1 {
    /// Up to this, hashing is quicker than a move to another thread.
    const INLINE_BYTES_MAX: usize = 4096;
    let is_small = piece.len() <= INLINE_BYTES_MAX;
    let mut update = move || {
        hash.update(&piece);
        hash.clone()
    };
    if is_small { update() } else { compute(move |_| update()).await }
}

pub fn is_text(content: &[u8]) -> bool {
    memchr::memchr(0, content).is_none() && memchr::memchr_iter(b'\n', content).count() <= TEXT_LINES_MAX
}

/// `None` on a side means that there is no file.
pub struct Change {
    /// From `/workspace`.
    pub path: Vec<u8>,
    pub old: Option<File>,
    pub new: Option<File>,
    pub rename: Option<Rename>,
}

pub struct Rename {
    pub from: Vec<u8>,
    /// How alike the contents are. 100 only if they are the same.
    pub percent: u8,
}

impl Change {
    /// False for what differs only in ways that git does not record, such as its modification time.
    pub fn may_differ(&self) -> bool {
        match (&self.old, &self.new) {
            (Some(old), Some(new)) => old.mode != new.mode || old.content != new.content || self.is_left_out(),
            (old, new) => old.is_some() || new.is_some(),
        }
    }

    pub fn new_bytes(&self) -> u64 {
        self.new.as_ref().map_or(0, |new| new.size)
    }

    /// What a patch may need of both sides.
    pub fn bytes(&self) -> u64 {
        let both = self.new_bytes().saturating_add(self.old.as_ref().map_or(0, |old| old.size));
        if self.is_exact_rename() { 0 } else { both }
    }

    pub fn is_exact_rename(&self) -> bool {
        self.rename.as_ref().is_some_and(|rename| rename.percent == 100)
    }

    pub fn is_left_out(&self) -> bool {
        self.old.iter().chain(&self.new).any(|file| file.content == Content::LeftOut)
    }

    /// The old and the new content, unless one is too large to be held or was left out. A missing file's is empty.
    pub async fn load(&self, readers: &mut Readers) -> Result<Option<[Vec<u8>; 2]>> {
        if self.is_left_out() || self.old.iter().chain(&self.new).any(|file| file.size > TEXT_BYTES_MAX) {
            return Ok(None);
        }
        let mut contents = [Vec::new(), Vec::new()];
        if let Some(old) = &self.old {
            contents[0] = old.open(&mut readers.old).read(old.size).await?;
        }
        if let Some(new) = &self.new {
            contents[1] = new.open(&mut readers.new).read(new.size).await?;
        }
        Ok(Some(contents))
    }
}
