//! Which commits the agent started with, so that its work is not applied in an unrelated repository.
//!
//! A pack begins with its commits, newest first, and its index says where each object lies. So this needs no git, and
//! inflates nothing. The list may end in other objects, which the reader tells apart.

use std::collections::{BTreeMap, BinaryHeap};

use towline_checkout::description::is_id;

use super::file::{Content, File};
use super::input::PIECE_BYTES;
use super::{Work, compute};
use crate::{Reader, Result};

const GIT: &[u8] = b"workspace/.git/";
/// From each pack. A repository that is more commits behind has to fetch first.
const IDS_MAX: usize = 5000;
const REF_BYTES_MAX: u64 = 4096;
/// Branches come before tags in it.
const PACKED_REFS_BYTES_MAX: u64 = 1 << 20;
const PACKS_MAX: usize = 16;
/// How much of one pack's index is looked at.
const OBJECTS_MAX: u64 = 1 << 24;

/// The magic number and version of an index. 256 counts follow, the last of which is of all the objects.
pub const INDEX_HEADER: [u8; 8] = *b"\xfftOc\0\0\0\x02";
pub const IDS_START: u64 = 8 + 256 * 4;

pub fn record(ids: &[String]) -> Vec<u8> {
    format!("history{}\0", ids.iter().flat_map(|id| [" ", id]).collect::<String>()).into()
}

/// The commit that was checked out is first.
pub async fn ids(work: &Work, reader: &mut Reader) -> Result<Vec<String>> {
    let listing = work.versions.beneath(work.account, &work.workspace, work.unpacked().await?, GIT).await?;
    let files = listing.into_iter().filter_map(|(path, stored)| Some((path, File::of(stored)?)));
    let files: BTreeMap<_, _> = files.filter(|(_, file)| matches!(file.content, Content::Stored(_))).collect();
    let in_git = |name: &str| files.get(&[GIT, name.as_bytes()].concat());

    let mut head = text(reader, in_git("HEAD"), REF_BYTES_MAX).await?;
    if let Some(branch) = head.strip_prefix("ref:").map(str::trim) {
        // An archive that Towline did not pack may have its branch loose.
        let packed = text(reader, in_git("packed-refs"), PACKED_REFS_BYTES_MAX).await?;
        let packed = packed.lines().find_map(|line| line.strip_suffix(branch)?.strip_suffix(' ')).unwrap_or_default();
        head =
            if in_git(branch).is_some() { text(reader, in_git(branch), REF_BYTES_MAX).await? } else { packed.into() };
    }
    let mut ids = vec![head.trim().to_owned()];
    let packs = [GIT, b"objects/pack/"].concat();
    let indexes = files.iter().filter_map(|(path, file)| Some((path.strip_prefix(&packs[..])?, file)));
    let indexes: Vec<_> = indexes.filter(|(name, _)| name.ends_with(b".idx")).take(PACKS_MAX).collect();
    for (name, index) in &indexes {
        // A pack is named by a hash of the repository's kind.
        let id_bytes = if name.len() == "pack-.idx".len() + 64 { 32 } else { 20 };
        ids.extend(first_objects(reader, index, id_bytes, IDS_MAX).await?);
    }
    ids.retain(|id| is_id(id.as_bytes()));
    Ok(ids)
}

async fn text(reader: &mut Reader, file: Option<&File>, bytes_max: u64) -> Result<String> {
    let Some(file) = file else { return Ok(String::new()) };
    Ok(String::from_utf8_lossy(&file.open(reader).read(file.size.min(bytes_max)).await?).into())
}

/// An index has the ids in their own order, then a checksum for each, then an offset for each. Any other file gives none.
async fn first_objects(reader: &mut Reader, index: &File, id_bytes: u64, wanted: usize) -> Result<Vec<String>> {
    let mut input = index.open(reader);
    let header = input.read(IDS_START.min(index.size)).await?;
    let count = header.last_chunk().map_or(0, |count| u64::from(u32::from_be_bytes(*count)));
    if !header.starts_with(&INDEX_HEADER) || index.size < IDS_START + count * (id_bytes + 8) {
        return Ok(Vec::new());
    }
    input.skip(count * (id_bytes + 4)).await?;
    // The offset and the number of each of the first objects so far.
    let mut first = BinaryHeap::new();
    let count = count.min(OBJECTS_MAX);
    let batch = PIECE_BYTES as u64 / 4;
    for start in (0..count).step_by(batch as usize) {
        let offsets = input.read(4 * batch.min(count - start)).await?;
        first = compute(move |_| {
            for object in offsets.as_chunks().0.iter().map(|offset| u32::from_be_bytes(*offset)).zip(start..) {
                if first.len() < wanted {
                    first.push(object);
                } else if let Some(mut last) = first.peek_mut().filter(|last| object < **last) {
                    *last = object;
                }
            }
            first
        })
        .await;
    }
    drop(input);

    let mut by_number = first.into_vec();
    by_number.sort_by_key(|&(_, number)| number);
    let mut input = index.open(reader);
    let mut position = 0;
    let mut by_offset = BTreeMap::new();
    for (offset, number) in by_number {
        let start = IDS_START + number * id_bytes;
        input.skip(start - position).await?;
        position = start + id_bytes;
        let id = hex::encode(input.read(id_bytes).await?);
        by_offset.insert((offset, number), id);
    }
    Ok(by_offset.into_values().collect())
}
