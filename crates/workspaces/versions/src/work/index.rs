//! What the agent's git has in its index. An ignored file that is there was added by force.
//!
//! The format is in gitformat-index(5). Only the entries are read: `gix-index` also reads the cached trees, by a recursion
//! that a sandbox could make overflow the server's stack.

use std::collections::{BTreeMap, HashSet};

use tokio_util::sync::CancellationToken;
use towline_checkout::description::Description;
use towline_link::snapshot::PATH_BYTES_MAX;

use super::file::Mode;
use super::{Work, compute};
use crate::{Error, Result, Stored, Version};

/// Enough for two million files.
const INDEX_BYTES_MAX: u64 = 256 << 20;
/// An entry's times, inode, mode, owner and size, which come before its id.
const STATUS_BYTES: usize = 40;
const MODE_START: usize = 24;
const EXTENDED: u16 = 0x4000;
const STAGE: u16 = 0x3000;
const NAME_LENGTH: u16 = 0xfff;
/// Among the extended flags.
const SKIP_WORKTREE: u16 = 0x4000;
/// The mode of a folder.
pub const TREE: u32 = 0o40000;

/// An entry of an index or of a tree.
#[derive(Clone, PartialEq)]
pub struct Tracked {
    pub mode: u32,
    pub id: Vec<u8>,
    /// Whether git leaves it out of the working tree, as outside a sparse checkout.
    pub is_skipped: bool,
}

impl Tracked {
    /// `None` for a folder or a submodule.
    pub fn file_mode(&self) -> Option<Mode> {
        match self.mode & 0o170000 {
            0o100000 if self.mode & 0o100 == 0 => Some(Mode::Plain),
            0o100000 => Some(Mode::Executable),
            0o120000 => Some(Mode::Symlink),
            _ => None,
        }
    }
}

/// The entries that are not in conflict, by their paths from `/workspace`.
#[derive(Default)]
pub struct Index {
    entries: BTreeMap<Vec<u8>, Tracked>,
    /// What they would take in a file. Short names and shared trees let a small one stand for far more.
    bytes: u64,
}

impl Index {
    pub fn get(&self, path: &[u8]) -> Option<&Tracked> {
        self.entries.get(path)
    }

    pub fn paths(&self) -> impl Iterator<Item = &Vec<u8>> {
        self.entries.keys()
    }

    pub fn insert(&mut self, path: Vec<u8>, entry: Tracked) -> Result<()> {
        self.charge(&path)?;
        self.entries.insert(path, entry);
        Ok(())
    }

    /// Counts a path against the limit.
    pub fn charge(&mut self, path: &[u8]) -> Result<()> {
        self.bytes += (STATUS_BYTES + 20 + path.len()) as u64;
        if self.bytes > INDEX_BYTES_MAX { Err(too_large(b"git's index")) } else { Ok(()) }
    }

    /// Removes the entries that stand for whole folders. Each has its path, which ends in `/`, and its tree's id.
    pub fn take_folders(&mut self) -> Vec<(Vec<u8>, Vec<u8>)> {
        self.entries.extract_if(.., |_, entry| entry.mode == TREE).map(|(path, entry)| (path, entry.id)).collect()
    }
}

fn too_large(name: &[u8]) -> Error {
    let name = String::from_utf8_lossy(name);
    Error::TooLarge(format!("{name} passes {} MiB: remove it in the sandbox", INDEX_BYTES_MAX >> 20))
}

/// Reads the index of the repository at `prefix`. `None` if it makes no sense, or is split.
pub async fn load(work: &Work, prefix: &[u8], stored: &Stored) -> Result<Option<Index>> {
    if stored.entry.size > INDEX_BYTES_MAX {
        return Err(too_large(&[prefix, b".git/index"].concat()));
    }
    let bytes = work.versions.head(work.account, stored, INDEX_BYTES_MAX).await?;
    let prefix = prefix.to_vec();
    compute(move |cancel| {
        let mut index = Index::default();
        let mut outcome = Ok(());
        let shared = read(&bytes, &prefix, cancel, |path, entry| {
            if let Some(entry) = entry.filter(|_| outcome.is_ok()) {
                outcome = index.insert(path.into(), entry);
            }
        });
        outcome.map(|()| (shared == Some(None)).then_some(index))
    })
    .await
}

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
                return Err(too_large(&path));
            }
            let index = work.versions.head(work.account, &stored, INDEX_BYTES_MAX).await?;
            let mut left = std::mem::take(paths);
            let own = prefix.clone();
            let shared;
            (*paths, shared) = compute(move |cancel| {
                let shared = read(&index, &own, cancel, |path, _| _ = left.remove(path));
                (left, shared)
            })
            .await;
            unknown.extend(shared.is_none().then(|| prefix.clone()));
            name = shared.flatten();
        }
    }
    Ok(unknown)
}

/// Calls `visit` with each entry's path after `prefix`, and with the entry unless it is in conflict. Returns the name of
/// the shared index, if there is one. `None` if it is no index.
fn read(
    index: &[u8],
    prefix: &[u8],
    cancel: &CancellationToken,
    visit: impl FnMut(&[u8], Option<Tracked>),
) -> Option<Option<String>> {
    // It does not say whether its ids are SHA-1 or SHA-256, and makes sense for only one.
    let id_bytes = [20, 32].into_iter().find(|&id_bytes| read_as(index, id_bytes, &[], cancel, |_, _| {}).is_some())?;
    read_as(index, id_bytes, prefix, cancel, visit)
}

fn read_as(
    mut index: &[u8],
    id_bytes: usize,
    prefix: &[u8],
    cancel: &CancellationToken,
    mut visit: impl FnMut(&[u8], Option<Tracked>),
) -> Option<Option<String>> {
    let number = |bytes: &mut &[u8]| Some(u32::from_be_bytes(bytes.split_off(..4)?.try_into().ok()?));
    let two_bytes = |bytes: &mut &[u8]| Some(u16::from_be_bytes(bytes.split_off(..2)?.try_into().ok()?));
    index = index.strip_prefix(b"DIRC")?;
    let version = number(&mut index).filter(|version| (2..=4).contains(version))?;
    let mut path = prefix.to_vec();
    for count in 0..number(&mut index)? {
        let before = index.len();
        let mode = number(&mut &index.split_off(..STATUS_BYTES)?[MODE_START..])?;
        let id = index.split_off(..id_bytes)?;
        let flags = two_bytes(&mut index)?;
        let is_skipped = flags & EXTENDED != 0 && two_bytes(&mut index)? & SKIP_WORKTREE != 0;
        // Version 4 says how much to drop from the end of the path before.
        let kept =
            if version == 4 { path.len().checked_sub(towline_packfile::offset(&mut index)?)? } else { prefix.len() };
        path.truncate(kept.max(prefix.len()));
        path.extend_from_slice(index.split_off(..memchr::memchr(0, index)?)?);
        let padding = if version == 4 { 1 } else { 8 - (before - index.len()) % 8 };
        index.split_off(..padding)?;
        let length = path.len() - prefix.len();
        let is_sound = length.min(NAME_LENGTH.into()) == usize::from(flags & NAME_LENGTH) && length <= PATH_BYTES_MAX;
        if !is_sound || (count % 1024 == 0 && cancel.is_cancelled()) {
            return None;
        }
        visit(&path, (flags & STAGE == 0).then(|| Tracked { mode, id: id.into(), is_skipped }));
    }
    while index.len() > id_bytes {
        let signature = index.split_off(..4)?;
        let length = number(&mut index)?;
        let extension = index.split_off(..length as usize)?;
        if signature == b"link" {
            let id = hex::encode(extension.get(..id_bytes)?);
            return Some(Some(format!("sharedindex.{id}")));
        }
    }
    (index.len() == id_bytes).then_some(None)
}
