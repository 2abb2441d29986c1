//! Which paths the agent's git has in its index. An ignored file that is there was added by force.
//!
//! The format is in gitformat-index(5). Only the names are read: `gix-index` also reads the cached trees, by a recursion
//! that a sandbox could make overflow the server's stack.

use std::collections::HashSet;

use tokio_util::sync::CancellationToken;
use towline_checkout::description::Description;
use towline_link::snapshot::PATH_BYTES_MAX;

use super::{Work, compute};
use crate::{Error, Result, Version};

/// Enough for two million files.
const INDEX_BYTES_MAX: u64 = 256 << 20;
/// An entry's times, inode, mode, owner and size, which come before its id.
const STATUS_BYTES: usize = 40;
const EXTENDED: u16 = 0x4000;
const NAME_LENGTH: u16 = 0xfff;

/// Removes from `paths` those that are in the index of their repository in `version`. Returns the prefixes of the
/// repositories whose index could have had some, and is missing or makes no sense.
pub async fn remove_added(
    work: &Work,
    start: &Description,
    version: Version,
    paths: &mut HashSet<Vec<u8>>,
) -> Result<Vec<Vec<u8>>> {
    let mut unknown = Vec::new();
    let inner =
        start.repositories.iter().map(|repository| repository.prefix.clone()).filter(|prefix| !prefix.is_empty());
    for prefix in inner.chain([Vec::new()]) {
        let mut name = paths.iter().any(|path| path.starts_with(&prefix)).then(|| "index".to_owned());
        // A split index names a second file, which has most of the entries.
        for _ in 0..2 {
            let Some(file) = name.take() else { break };
            let path = [&prefix[..], b".git/", file.as_bytes()].concat();
            let Some(stored) = work.versions.entry(work.account, &work.workspace, version, &path).await? else {
                unknown.push(prefix.clone());
                break;
            };
            if stored.entry.size > INDEX_BYTES_MAX {
                let path = String::from_utf8_lossy(&path);
                return Err(Error::TooLarge(format!(
                    "{path} passes {} MiB: remove it in the sandbox",
                    INDEX_BYTES_MAX >> 20
                )));
            }
            let index = work.versions.head(work.account, &stored, INDEX_BYTES_MAX).await?;
            let mut left = std::mem::take(paths);
            let own = prefix.clone();
            let shared;
            (*paths, shared) = compute(move |cancel| {
                // It does not say whether its ids are SHA-1 or SHA-256, and makes sense for only one.
                let id_bytes =
                    [20, 32].into_iter().find(|&id_bytes| read(&index, id_bytes, &[], cancel, |_| {}).is_some());
                let shared =
                    id_bytes.and_then(|id_bytes| read(&index, id_bytes, &own, cancel, |path| _ = left.remove(path)));
                (left, shared)
            })
            .await;
            unknown.extend(shared.is_none().then(|| prefix.clone()));
            name = shared.flatten();
        }
    }
    Ok(unknown)
}

/// Calls `visit` with each entry's path after `prefix`, and returns the name of the shared index, if there is one.
/// `None` if it is no index.
fn read(
    mut index: &[u8],
    id_bytes: usize,
    prefix: &[u8],
    cancel: &CancellationToken,
    mut visit: impl FnMut(&[u8]),
) -> Option<Option<String>> {
    let number = |bytes: &mut &[u8]| Some(u32::from_be_bytes(bytes.split_off(..4)?.try_into().ok()?));
    index = index.strip_prefix(b"DIRC")?;
    let version = number(&mut index).filter(|version| (2..=4).contains(version))?;
    let mut path = prefix.to_vec();
    for count in 0..number(&mut index)? {
        let before = index.len();
        let flags = u16::from_be_bytes(*index.split_off(..STATUS_BYTES + id_bytes + 2)?.last_chunk()?);
        index.split_off(..if flags & EXTENDED == 0 { 0 } else { 2 })?;
        // Version 4 says how much to drop from the end of the path before.
        let kept = if version == 4 { path.len().checked_sub(varint(&mut index)?)? } else { prefix.len() };
        path.truncate(kept.max(prefix.len()));
        path.extend_from_slice(index.split_off(..memchr::memchr(0, index)?)?);
        let padding = if version == 4 { 1 } else { 8 - (before - index.len()) % 8 };
        index.split_off(..padding)?;
        let length = path.len() - prefix.len();
        let is_sound = length.min(NAME_LENGTH.into()) == usize::from(flags & NAME_LENGTH) && length <= PATH_BYTES_MAX;
        if !is_sound || (count % 1024 == 0 && cancel.is_cancelled()) {
            return None;
        }
        visit(&path);
    }
    while index.len() > id_bytes {
        let signature = index.split_off(..4)?;
        let length = number(&mut index)?;
        let extension = index.split_off(..length as usize)?;
        if signature == b"link" {
            let id: String = extension.get(..id_bytes)?.iter().map(|byte| format!("{byte:02x}")).collect();
            return Some(Some(format!("sharedindex.{id}")));
        }
    }
    (index.len() == id_bytes).then_some(None)
}

/// Git's own kind, in which each further byte also adds one.
fn varint(bytes: &mut &[u8]) -> Option<usize> {
    let mut value = 0_usize;
    loop {
        let byte = *bytes.split_off_first()?;
        value = value.checked_mul(128)? | usize::from(byte & 127);
        if byte < 128 {
            return Some(value);
        }
        value = value.checked_add(1)?;
    }
}
