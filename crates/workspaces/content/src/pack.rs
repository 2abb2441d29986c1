//! The stored format of a pack. It is released, so a change needs a new format number.
//!
//! A pack's **body** is a row of blocks, each a zstd frame of whole objects laid end to end. Its **table of contents** is
//! the byte 1 and then, in postcard's encoding:
//!
//! 1. a list of blocks: the compressed length and the plain length of each, both `u32`;
//! 2. a list of slots: for each an `Option` of an object's 32-byte hash and its `u32` length, in the order of the blocks.
//!
//! An object keeps its slot for good. Repacking leaves the slots of dropped objects empty, so that the bitmaps by which
//! versions name their objects stay right. In those, slot `n` is the bit `1 << n % 8` of the byte `n / 8`.

use bytes::Bytes;

use crate::Hash;

const FORMAT: u8 = 1;

/// A block is closed once it has so much. It is the least that reading an object decompresses.
const BLOCK_BYTES: usize = 64 << 10;

/// A checkpoint is waited for, so speed counts for more than size.
const ZSTD_LEVEL: i32 = 1;

type StoredToc = (Vec<(u32, u32)>, Vec<Option<(Hash, u32)>>);

pub(crate) struct Toc {
    pub blocks: Vec<Block>,
    pub slots: Vec<Option<Object>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Block {
    /// In the body.
    pub start: u32,
    pub end: u32,
    plain_length: u32,
}

#[derive(Clone, Copy)]
pub(crate) struct Object {
    pub hash: Hash,
    pub block: u32,
    /// In the decompressed block.
    offset: u32,
    pub length: u32,
}

/// A pack's table of contents and its body.
pub(crate) fn build(slots: &[Option<(Hash, Bytes)>]) -> (Vec<u8>, Vec<u8>) {
    let mut compressor = zstd::bulk::Compressor::new(ZSTD_LEVEL).expect("the level is valid");
    let mut body = Vec::new();
    let mut blocks = Vec::new();
    let mut plain = Vec::new();
    let mut objects = slots.iter().flatten().peekable();
    while let Some((_, bytes)) = objects.next() {
        plain.extend_from_slice(bytes);
        if plain.len() >= BLOCK_BYTES || objects.peek().is_none() {
            let frame = compressor.compress(&plain).expect("zstd sizes its own buffer");
            blocks.push((frame.len() as u32, plain.len() as u32));
            body.extend_from_slice(&frame);
            plain.clear();
        }
    }
    let slots = slots.iter().map(|slot| slot.as_ref().map(|(hash, bytes)| (*hash, bytes.len() as u32))).collect();
    let toc: StoredToc = (blocks, slots);
    (postcard::to_extend(&toc, vec![FORMAT]).expect("a vector has room"), body)
}

impl Toc {
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (lengths, stored): StoredToc = postcard::from_bytes(bytes.strip_prefix(&[FORMAT])?).ok()?;
        let mut blocks = Vec::with_capacity(lengths.len());
        let mut start = 0u32;
        for (length, plain_length) in lengths {
            let end = start.checked_add(length)?;
            blocks.push(Block { start, end, plain_length });
            start = end;
        }
        let mut slots = Vec::with_capacity(stored.len());
        let mut block = 0;
        let mut offset = 0u32;
        for slot in stored {
            slots.push(slot.map(|(hash, length)| Object { hash, block, offset, length }));
            let Some((_, length)) = slot else { continue };
            offset = offset.checked_add(length)?;
            if offset >= blocks.get(block as usize)?.plain_length {
                block += 1;
                offset = 0;
            }
        }
        Some(Self { blocks, slots })
    }

    /// With their slots.
    pub fn objects(&self) -> impl Iterator<Item = (usize, &Object)> {
        self.slots.iter().enumerate().filter_map(|(slot, object)| Some((slot, object.as_ref()?)))
    }
}

impl Block {
    pub fn decompress(&self, frame: &[u8]) -> Result<Bytes, String> {
        zstd::bulk::decompress(frame, self.plain_length as usize).map(Bytes::from).map_err(|error| error.to_string())
    }
}

impl Object {
    /// Takes the object from its decompressed block, and checks its hash.
    pub fn extract(&self, block: &Bytes) -> Result<Bytes, String> {
        let range = self.offset as usize..self.offset as usize + self.length as usize;
        match block.get(range.clone()) {
            Some(bytes) if Hash::of(bytes) == self.hash => Ok(block.slice(range)),
            _ => Err("an object does not match its hash".into()),
        }
    }
}

pub(crate) fn set_slot(bitmap: &mut Vec<u8>, slot: usize) {
    bitmap.resize(bitmap.len().max(slot / 8 + 1), 0);
    bitmap[slot / 8] |= 1 << (slot % 8);
}

pub(crate) fn has_slot(bitmap: &[u8], slot: usize) -> bool {
    bitmap.get(slot / 8).is_some_and(|byte| byte & (1 << (slot % 8)) != 0)
}
