//! Storing the contents that one version needs.

mod packer;

use std::mem::take;
use std::sync::Arc;

use bytes::Bytes;
use towline_store::{Rejected, VersionPacks};

use self::packer::Packer;
use crate::file::{self, CHUNK_BYTES_MAX, Item};
use crate::index::Index;
use crate::{Content, ContentId, Hash, Reader, Result, blocking};

/// So much of a large file is gathered, and then cut and hashed on another thread.
const CUT_BYTES: usize = 8 * CHUNK_BYTES_MAX;

/// Takes one file at a time. If it is dropped before `committed`, what it has stored is freed.
pub struct Writer {
    packer: Packer,
    reader: Reader,
    file: OpenFile,
}

#[derive(Default)]
struct OpenFile {
    /// What is not cut into chunks yet.
    data: Vec<u8>,
    /// What is not in a stored list yet.
    items: Vec<Item>,
    lists: Vec<Item>,
}

impl Writer {
    pub(crate) fn new(content: Content, index: Arc<Index>) -> Self {
        let reader = Reader::new(content.clone(), index.clone());
        Self { packer: Packer::new(content, index), reader, file: OpenFile::default() }
    }

    /// Adds to the file that is being written.
    pub async fn write(&mut self, data: &[u8]) -> Result<()> {
        for data in data.chunks(CUT_BYTES) {
            self.file.data.extend_from_slice(data);
            if self.file.data.len() >= CUT_BYTES {
                self.cut(false).await?;
            }
        }
        Ok(())
    }

    /// Adds to the file that is being written a chunk that is cut already, and is not empty.
    pub async fn write_chunk(&mut self, chunk: &[u8]) -> Result<Hash> {
        self.cut(true).await?;
        let hash = self.add(Bytes::copy_from_slice(chunk)).await?;
        self.add_item(Item::Data(hash)).await.map(|()| hash)
    }

    /// Adds to it a chunk of an earlier version. False if that is damaged or no longer stored.
    pub async fn repeat_chunk(&mut self, hash: Hash) -> Result<bool> {
        self.cut(true).await?;
        if !self.packer.need_stored(hash).await? {
            return Ok(false);
        }
        self.add_item(Item::Data(hash)).await.map(|()| true)
    }

    /// Adds a hole to the file that is being written.
    pub async fn hole(&mut self, length: u64) -> Result<()> {
        if length == 0 {
            return Ok(());
        }
        self.cut(true).await?;
        if let Some(Item::Hole(before)) = self.file.items.last_mut() {
            *before = before.saturating_add(length);
            return Ok(());
        }
        self.add_item(Item::Hole(length)).await
    }

    pub async fn finish_file(&mut self) -> Result<ContentId> {
        if self.file.items.is_empty() && self.file.data.len() <= CHUNK_BYTES_MAX {
            // Hashed here: for a small file, a change of threads would cost more than the hash.
            return Ok(match take(&mut self.file).data {
                data if data.is_empty() => ContentId::None,
                data => ContentId::Whole(self.add(data.into()).await?),
            });
        }
        self.cut(true).await?;
        let OpenFile { items, mut lists, .. } = take(&mut self.file);
        lists.extend(items);
        Ok(ContentId::Chunked(self.add_list(file::encode_list(&lists)).await?))
    }

    /// Forgets the file that is being written.
    pub fn abandon_file(&mut self) {
        self.file = OpenFile::default();
    }

    /// Stores one object, which is not empty.
    pub async fn add(&mut self, bytes: Bytes) -> Result<Hash> {
        assert!(!bytes.is_empty(), "a table of contents cannot place an empty object");
        let hash = Hash::of(&bytes);
        self.packer.add(hash, bytes).await?;
        Ok(hash)
    }

    /// Notes that the version needs a content which is stored already.
    pub async fn keep(&mut self, content: ContentId) -> Result<()> {
        let mut items = Vec::from_iter(content.item());
        while let Some(item) = items.pop() {
            match item {
                Item::Data(hash) => self.packer.need(hash),
                // A file's bytes may equal a list, so that the object is needed already and what it names is not.
                Item::List(hash) if self.packer.need_list(hash) => items.extend(self.reader.list(hash).await?),
                Item::List(_) | Item::Hole(_) => {}
            }
        }
        Ok(())
    }

    /// Waits for the large packs, and gives what the version's transaction must add. If that is rejected as stale, this
    /// may be called again: it then looks for the objects anew.
    pub async fn finish(&mut self) -> Result<std::result::Result<VersionPacks, Rejected>> {
        self.packer.finish().await
    }

    /// To be called when the transaction has been committed.
    pub async fn committed(self) {
        self.packer.committed().await;
    }

    async fn cut(&mut self, ends: bool) -> Result<()> {
        if self.file.data.is_empty() {
            return Ok(());
        }
        let mut data = take(&mut self.file.data);
        let (chunks, rest) = blocking(move || (file::cut(&mut data, ends), data)).await;
        self.file.data = rest;
        for (hash, bytes) in chunks {
            self.packer.add(hash, bytes).await?;
            self.add_item(Item::Data(hash)).await?;
        }
        Ok(())
    }

    async fn add_item(&mut self, item: Item) -> Result<()> {
        if file::is_full(&self.file.items) {
            let list = file::encode_list(&take(&mut self.file.items));
            let hash = self.add_list(list).await?;
            self.file.lists.push(Item::List(hash));
        }
        self.file.items.push(item);
        Ok(())
    }

    /// For a list whose items this writer has added.
    async fn add_list(&mut self, list: Bytes) -> Result<Hash> {
        let hash = self.add(list).await?;
        self.packer.need_list(hash);
        Ok(hash)
    }
}
