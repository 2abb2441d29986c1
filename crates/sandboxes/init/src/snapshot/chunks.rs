//! Sends only the new chunks of a large file that keeps changing, such as a database or a log.
//!
//! The server remembers each chunk in a numbered slot, by which the file's next capture names it. The cuts fall where the
//! server would have put them, so a file is stored the same whichever way it was sent.

use std::collections::{HashMap, HashSet};

use fastcdc::v2020::FastCDC;
use towline_link::snapshot::{CHUNK_BYTES_AVERAGE, CHUNK_BYTES_MAX, CHUNK_BYTES_MIN, CHUNK_SLOTS_MAX, Item};
use xxhash_rust::xxh3::xxh3_128;

use super::{Fallible, Output};

/// FastCDC chooses a cut by so many bytes after it too.
const LOOKAHEAD_BYTES: usize = 2;

#[derive(Clone, Copy)]
struct Chunk {
    /// Of its bytes and the lookahead.
    checksum: u128,
    length: u32,
    slot: u32,
}

/// What the server remembers. Each slot belongs to one file.
#[derive(Default)]
pub struct Chunks {
    by_path: HashMap<Vec<u8>, Vec<Chunk>>,
    free_slots: Vec<u32>,
    slot_count: u32,
}

impl Chunks {
    pub fn has(&self, path: &[u8]) -> bool {
        self.by_path.contains_key(path)
    }

    pub fn forget(&mut self, path: &[u8]) {
        if let Some(old) = self.by_path.remove(path) {
            self.free(&old, &[]);
        }
    }

    pub(super) fn cutter<'a>(&'a mut self, path: &'a [u8], output: &'a mut Output) -> Cutter<'a> {
        let old = self.by_path.remove(path).unwrap_or_default();
        let places = HashMap::from_iter(old.iter().enumerate().map(|(place, chunk)| (chunk.checksum, place)));
        Cutter { chunks: self, path, output, old, places, expected: 0, new: Vec::new(), uncut: Vec::new() }
    }

    fn free(&mut self, old: &[Chunk], kept: &[Chunk]) {
        let mut seen = HashSet::<u32>::from_iter(kept.iter().map(|chunk| chunk.slot));
        self.free_slots.extend(old.iter().map(|chunk| chunk.slot).filter(|slot| seen.insert(*slot)));
    }

    fn take_slot(&mut self) -> Option<u32> {
        if self.free_slots.is_empty() && self.slot_count < CHUNK_SLOTS_MAX {
            self.free_slots.push(self.slot_count);
            self.slot_count += 1;
        }
        self.free_slots.pop()
    }
}

/// Sends one file that has no holes.
pub(super) struct Cutter<'a> {
    chunks: &'a mut Chunks,
    path: &'a [u8],
    output: &'a mut Output,
    old: Vec<Chunk>,
    /// In `old`, by checksum.
    places: HashMap<u128, usize>,
    /// The place in `old` of the chunk that comes next if nothing has changed. Checking that is quicker than cutting.
    expected: usize,
    new: Vec<Chunk>,
    uncut: Vec<u8>,
}

impl Cutter<'_> {
    pub fn write(&mut self, bytes: &[u8]) -> Fallible {
        self.uncut.extend_from_slice(bytes);
        self.cut(false)
    }

    pub fn finish(mut self) -> Fallible {
        self.cut(true)?;
        self.chunks.free(&self.old, &self.new);
        self.chunks.by_path.insert(self.path.into(), self.new);
        Ok(())
    }

    /// Unless the file `ends`, it leaves what more bytes could cause to be cut elsewhere.
    fn cut(&mut self, ends: bool) -> Fallible {
        let mut uncut = std::mem::take(&mut self.uncut);
        let mut rest = &uncut[..];
        let has_enough = |rest: &[u8], length: usize| ends || rest.len() >= length + LOOKAHEAD_BYTES;
        let checksum = |rest: &[u8], length: usize| xxh3_128(&rest[..rest.len().min(length + LOOKAHEAD_BYTES)]);
        while !rest.is_empty() {
            let length = match self.old.get(self.expected).map(|old| (old.checksum, old.length as usize)) {
                Some((_, length)) if !has_enough(rest, length) => break,
                Some((old, length)) if length <= rest.len() && checksum(rest, length) == old => {
                    self.repeat(self.expected)?;
                    length
                }
                _ => {
                    self.expected = self.old.len();
                    if !has_enough(rest, CHUNK_BYTES_MAX) {
                        break;
                    }
                    let cuts = FastCDC::new(rest, CHUNK_BYTES_MIN, CHUNK_BYTES_AVERAGE, CHUNK_BYTES_MAX);
                    let (_, length) = cuts.cut(0, rest.len());
                    self.send(&rest[..length], checksum(rest, length))?;
                    length
                }
            };
            rest = &rest[length..];
        }
        uncut.drain(..uncut.len() - rest.len());
        self.uncut = uncut;
        Ok(())
    }

    fn send(&mut self, bytes: &[u8], checksum: u128) -> Fallible {
        let length = bytes.len() as u32;
        if let Some(&place) = self.places.get(&checksum).filter(|place| self.old[**place].length == length) {
            return self.repeat(place);
        }
        let slot = self.chunks.take_slot();
        self.new.extend(slot.map(|slot| Chunk { checksum, length, slot }));
        self.output.push(&Item::Chunk { slot, bytes })
    }

    fn repeat(&mut self, place: usize) -> Fallible {
        let chunk = self.old[place];
        self.expected = place + 1;
        self.new.push(chunk);
        self.output.push(&Item::Repeat { slot: chunk.slot, length: chunk.length })
    }
}
