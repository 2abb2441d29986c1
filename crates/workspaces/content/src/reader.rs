//! Reading objects, and the files that are made of them.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use towline_store::PackPlace;
use uuid::Uuid;

use crate::file::{self, Item};
use crate::index::{Index, Location, Pack};
use crate::{Content, ContentId, Error, Hash, Piece, Result, blocking};

/// Of decompressed blocks, for each reader.
const CACHE_BYTES_MAX: usize = 8 << 20;

/// A request to a bucket takes long whatever its size, so it fetches so much past the wanted block.
const READ_AHEAD_BYTES: u32 = 1 << 20;
const READ_AHEADS_MAX: usize = 8;

/// Reads one account's contents. It keeps the blocks that it read last, so that many small files are quick.
pub struct Reader {
    content: Content,
    index: Arc<Index>,
    /// By body and block, the newest first.
    cache: VecDeque<((Uuid, u32), Bytes)>,
    cached_bytes: usize,
    /// Parts of bodies that were fetched from a bucket, with their offsets, the newest first.
    ahead: VecDeque<(Uuid, u32, Bytes)>,
}

/// A file's data and holes, in order.
pub struct Pieces<'a> {
    reader: &'a mut Reader,
    /// The next is last.
    items: Vec<Item>,
}

impl Reader {
    pub(crate) fn new(content: Content, index: Arc<Index>) -> Self {
        Self { content, index, cache: VecDeque::new(), cached_bytes: 0, ahead: VecDeque::new() }
    }

    pub fn pieces(&mut self, content: ContentId) -> Pieces<'_> {
        Pieces { reader: self, items: Vec::from_iter(content.item()) }
    }

    /// A whole file, with zeros for its holes. `None` if it has more than `bytes_max`.
    pub async fn read(&mut self, content: ContentId, bytes_max: u64) -> Result<Option<Vec<u8>>> {
        let mut whole = Vec::new();
        let mut pieces = self.pieces(content);
        while let Some(piece) = pieces.next().await? {
            let room = bytes_max - whole.len() as u64;
            match piece {
                Piece::Data(data) if data.len() as u64 <= room => whole.extend_from_slice(&data),
                Piece::Hole(length) if length <= room => whole.resize(whole.len() + length as usize, 0),
                _ => return Ok(None),
            }
        }
        Ok(Some(whole))
    }

    /// An object, checked against its hash.
    pub async fn object(&mut self, hash: Hash) -> Result<Bytes> {
        tokio::task::coop::consume_budget().await;
        if self.index.locate(&hash).is_none() {
            self.index.refresh().await?;
        }
        loop {
            let location = self.index.locate(&hash).ok_or(Error::Missing)?;
            let damage = match self.read_at(&location).await {
                Err(damage @ Error::Damaged { .. }) => damage,
                outcome => return outcome,
            };
            // The pack may only have been repacked or deleted. If it is damaged, another may have the object too.
            let pack = &location.pack.record;
            self.content.0.damaged.lock().insert(pack.body);
            self.index.refresh().await?;
            if !self.index.has_body(pack) {
                self.content.0.damaged.lock().remove(&pack.body);
            } else if !self.index.has_sound(&hash) {
                return Err(damage);
            }
        }
    }

    /// An object's length, which the index has.
    pub(crate) async fn length(&mut self, hash: Hash) -> Result<u64> {
        match self.index.locate(&hash).and_then(|Location { pack, slot }| pack.toc.slots[slot]) {
            Some(object) => Ok(object.length.into()),
            None => Ok(self.object(hash).await?.len() as u64),
        }
    }

    pub(crate) async fn list(&mut self, hash: Hash) -> Result<Vec<Item>> {
        let unknown = || Error::Damaged { place: "a list of chunks".into(), cause: "its format is unknown".into() };
        file::decode_list(&self.object(hash).await?).ok_or_else(unknown)
    }

    pub(crate) async fn read_at(&mut self, Location { pack, slot }: &Location) -> Result<Bytes> {
        let object = pack.toc.slots[*slot].ok_or(Error::Missing)?;
        let key = (pack.record.body, object.block);
        let cached =
            self.cache.iter().position(|(cached, _)| *cached == key).and_then(|place| self.cache.remove(place));
        let block = match cached {
            Some((_, block)) => block,
            None => {
                let block = self.block(pack, object.block as usize).await?;
                self.cached_bytes += block.len();
                block
            }
        };
        while self.cached_bytes > CACHE_BYTES_MAX
            && let Some((_, oldest)) = self.cache.pop_back()
        {
            self.cached_bytes -= oldest.len();
        }
        self.cache.push_front((key, block.clone()));
        object.extract(&block).map_err(|cause| self.content.0.bodies.damaged(&pack.record, cause))
    }

    /// Decompressed.
    async fn block(&mut self, pack: &Pack, number: usize) -> Result<Bytes> {
        let bodies = &self.content.0.bodies;
        let block = pack.toc.blocks[number];
        let has_block = |(body, start, data): &&(Uuid, u32, Bytes)| {
            *body == pack.record.body && *start <= block.start && block.end - start <= data.len() as u32
        };
        let frame = match self.ahead.iter().find(has_block) {
            Some((_, start, data)) => data.slice((block.start - start) as usize..(block.end - start) as usize),
            None if pack.record.place == PackPlace::Bucket => {
                let ends = pack.toc.blocks[number..].iter().map(|next| next.end);
                let end = ends.take_while(|end| end - block.end <= READ_AHEAD_BYTES).last().unwrap_or(block.end);
                let data = bodies.get(&pack.record, block.start..end).await?;
                self.ahead.truncate(READ_AHEADS_MAX - 1);
                self.ahead.push_front((pack.record.body, block.start, data.clone()));
                data.slice(..(block.end - block.start) as usize)
            }
            None => bodies.get(&pack.record, block.start..block.end).await?,
        };
        blocking(move || block.decompress(&frame)).await.map_err(|cause| bodies.damaged(&pack.record, cause))
    }
}

impl Pieces<'_> {
    pub async fn next(&mut self) -> Result<Option<Piece>> {
        loop {
            match self.items.pop() {
                None => return Ok(None),
                Some(Item::Data(hash)) => return Ok(Some(Piece::Data(self.reader.object(hash).await?))),
                Some(Item::Hole(length)) => return Ok(Some(Piece::Hole(length))),
                Some(Item::List(hash)) => self.items.extend(self.reader.list(hash).await?.into_iter().rev()),
            }
        }
    }
}
