//! Reads objects out of a git folder in a version, loose or packed. The formats are in gitformat-pack(5).
//!
//! The agent may have written them, so all is bounded, and an object that makes no sense counts as missing.

use std::collections::HashMap;
use std::io::Read;

use bytes::Bytes;
use flate2::bufread::ZlibDecoder;
use towline_content::Layout;
use towline_packfile::{OFFSET_DELTA, REFERENCE_DELTA};

use super::history::{IDS_START, INDEX_HEADER};
use super::{Work, compute};
use crate::{ContentId, Reader, Result, Version};

const OBJECT_BYTES_MAX: usize = 64 << 20;
/// All the objects that one diff reads from one git folder, which it holds in memory.
const TOTAL_BYTES_MAX: usize = 256 << 20;
/// Git's own limit on a chain of deltas.
const DELTAS_MAX: usize = 4095;
const PACKS_MAX: usize = 256;
/// An entry's kind and size, and the name of a delta's base.
const HEADER_BYTES_MAX: usize = 64;
/// A pack's index has an offset with this bit in a second table, of wider ones.
const IS_WIDE: u32 = 1 << 31;

pub struct Objects {
    reader: Reader,
    /// By their names in `objects/`.
    files: HashMap<Vec<u8>, ContentId>,
    packs: Vec<Pack>,
    bytes_left: usize,
}

struct Pack {
    /// For each first byte of an id, how many ids begin with that or a lower one.
    counts: Vec<u64>,
    index: Layout,
    entries: Layout,
}

impl Objects {
    /// `git_folder` is a path in the version, and ends in `/`.
    pub async fn open(work: &Work, version: Version, git_folder: &[u8]) -> Result<Self> {
        let folder = [git_folder, b"objects/"].concat();
        let listing = work.versions.beneath(work.account, &work.workspace, version, &folder).await?;
        let files: HashMap<_, _> =
            listing.into_iter().map(|(path, stored)| (path[folder.len()..].to_vec(), stored.content)).collect();
        let pairs = files
            .iter()
            .filter_map(|(name, index)| Some((*index, *files.get(&[name.strip_suffix(b".idx")?, b".pack"].concat())?)));
        let pairs: Vec<_> = pairs.take(PACKS_MAX).collect();
        let mut reader = work.versions.reader(work.account);
        let mut packs = Vec::new();
        for (index, entries) in pairs {
            let index = reader.layout(index).await?;
            let header = reader.read_part(&index, 0, IDS_START as usize).await?;
            if let Some(counts) = header.strip_prefix(&INDEX_HEADER).filter(|_| header.len() == IDS_START as usize) {
                let counts = counts.as_chunks().0.iter().map(|count| u32::from_be_bytes(*count).into()).collect();
                packs.push(Pack { counts, index, entries: reader.layout(entries).await? });
            }
        }
        Ok(Self { reader, files, packs, bytes_left: TOTAL_BYTES_MAX })
    }

    /// An object's content. `None` if it is missing, or passes a limit.
    pub async fn read(&mut self, id: &[u8]) -> Result<Option<Bytes>> {
        let bytes_max = self.bytes_left.min(OBJECT_BYTES_MAX);
        let mut content = self.loose(id, bytes_max).await?;
        for pack in &self.packs {
            if content.is_none() {
                content = pack.read(&mut self.reader, id, bytes_max).await?;
            }
        }
        self.bytes_left -= content.as_ref().map_or(0, Vec::len);
        Ok(content.map(Bytes::from))
    }

    async fn loose(&mut self, id: &[u8], bytes_max: usize) -> Result<Option<Vec<u8>>> {
        let name = format!("{}/{}", hex::encode(&id[..1]), hex::encode(&id[1..]));
        let Some(content) = self.files.get(name.as_bytes()) else { return Ok(None) };
        let Some(deflated) = self.reader.read(*content, bytes_max as u64).await? else { return Ok(None) };
        let object = inflate(deflated, bytes_max).await;
        // It begins with its kind and size, and a NUL.
        Ok(object.and_then(|mut object| Some(object.split_off(memchr::memchr(0, &object)? + 1))))
    }
}

impl Pack {
    async fn read(&self, reader: &mut Reader, id: &[u8], bytes_max: usize) -> Result<Option<Vec<u8>>> {
        let mut next = self.find(reader, id).await?;
        let mut deltas: Vec<Vec<u8>> = Vec::new();
        let mut bytes_left = bytes_max;
        while let Some(offset) = next.filter(|_| deltas.len() <= DELTAS_MAX) {
            let header = reader.read_part(&self.entries, offset, HEADER_BYTES_MAX).await?;
            let mut rest = &header[..];
            let Some((kind, size)) = towline_packfile::entry_header(&mut rest).filter(|it| it.1 <= bytes_left) else {
                break;
            };
            bytes_left -= size;
            next = match kind {
                OFFSET_DELTA => towline_packfile::offset(&mut rest).and_then(|back| offset.checked_sub(back as u64)),
                REFERENCE_DELTA => match rest.split_off(..id.len()) {
                    Some(base) => self.find(reader, base).await?,
                    None => None,
                },
                _ => None,
            };
            // A pack does not say where an entry ends. This is more than zlib makes of any content.
            let start = offset + (header.len() - rest.len()) as u64;
            let deflated = reader.read_part(&self.entries, start, size + size / 4 + 64).await?;
            let Some(content) = inflate(deflated, size).await else { break };
            if !matches!(kind, OFFSET_DELTA | REFERENCE_DELTA) {
                return Ok(compute(move |cancel| {
                    deltas
                        .iter()
                        .rev()
                        .take_while(|_| !cancel.is_cancelled())
                        .try_fold(content, |base, delta| towline_packfile::apply_delta(&base, delta, bytes_max))
                })
                .await);
            }
            deltas.push(content);
        }
        Ok(None)
    }

    /// Where the object's entry begins. The index has the sorted ids, then a checksum for each, then their offsets.
    async fn find(&self, reader: &mut Reader, id: &[u8]) -> Result<Option<u64>> {
        let id_bytes = id.len() as u64;
        let first = id[0].checked_sub(1).map_or(0, |lower| self.counts[usize::from(lower)]);
        let length = self.counts[usize::from(id[0])].saturating_sub(first) * id_bytes;
        let length = length.min(OBJECT_BYTES_MAX as u64) as usize;
        let ids = reader.read_part(&self.index, IDS_START + first * id_bytes, length).await?;
        let Some(place) = ids.chunks(id.len()).position(|other| other == id) else { return Ok(None) };

        let count = self.counts[255];
        let offsets = IDS_START + count * (id_bytes + 4);
        let narrow = reader.read_part(&self.index, offsets + 4 * (first + place as u64), 4).await?;
        let Ok(narrow) = narrow.try_into().map(u32::from_be_bytes) else { return Ok(None) };
        if narrow & IS_WIDE == 0 {
            return Ok(Some(narrow.into()));
        }
        let wide = reader.read_part(&self.index, offsets + 4 * count + 8 * u64::from(narrow - IS_WIDE), 8).await?;
        Ok(wide.try_into().map(u64::from_be_bytes).ok())
    }
}

/// `None` if it is damaged, or has more than `bytes_max`.
async fn inflate(deflated: Vec<u8>, bytes_max: usize) -> Option<Vec<u8>> {
    compute(move |_| {
        let mut content = Vec::new();
        ZlibDecoder::new(&deflated[..]).take(bytes_max as u64 + 1).read_to_end(&mut content).ok()?;
        (content.len() <= bytes_max).then_some(content)
    })
    .await
}
