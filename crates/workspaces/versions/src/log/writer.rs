//! Appending a version to a workspace's log.

use std::collections::BTreeMap;
use std::mem::take;

use towline_content::{ContentId, Hash, Writer};
use towline_store::{NewVersion, Rejected, Store, Tally};
use towline_wire::api::AccountId;

use super::ATTEMPTS_MAX;
use crate::manifest::{self, BlockName, Manifest};
use crate::{Error, Result, Stored, Version, Versions};

/// Changes up to this size are in the version's own row, which every reading of the log fetches.
const INLINE_BYTES_MAX: usize = 4 << 10;
/// A block is closed once it has so much.
const BLOCK_BYTES: usize = 64 << 10;
/// So much is sorted in memory at a time. The fewer such runs, the fewer blocks can hold a given path.
const RUN_BYTES: usize = 16 << 20;

/// One new version. Nothing of it is seen before `commit`.
pub struct VersionWriter {
    store: Store,
    account: AccountId,
    workspace: String,
    fence: u64,
    draft: Draft,
}

/// The changes and contents of a version that has no row yet.
pub(crate) struct Draft {
    pub contents: Writer,
    pub tally: Tally,
    /// Encoded records by path, which are in no block yet.
    run: BTreeMap<Vec<u8>, Vec<u8>>,
    run_bytes: usize,
    /// With their first and last paths.
    blocks: Vec<(Vec<u8>, Vec<u8>, Hash)>,
}

impl Versions {
    /// If an agent has the workspace's id, the version is refused once the agent's fence is above `fence`.
    pub fn writer(&self, account: AccountId, workspace: &str, fence: u64) -> VersionWriter {
        let draft = Draft::new(self.content.writer(account));
        VersionWriter { store: self.store.clone(), account, workspace: workspace.into(), fence, draft }
    }
}

impl VersionWriter {
    /// Adds to the file that is being written. There is one at a time.
    pub async fn write(&mut self, data: &[u8]) -> Result<()> {
        Ok(self.draft.contents.write(data).await?)
    }

    pub(crate) async fn write_chunk(&mut self, chunk: &[u8]) -> Result<Hash> {
        Ok(self.draft.contents.write_chunk(chunk).await?)
    }

    pub(crate) async fn repeat_chunk(&mut self, hash: Hash) -> Result<()> {
        if self.draft.contents.repeat_chunk(hash).await? { Ok(()) } else { Err(Error::Stale) }
    }

    pub async fn hole(&mut self, length: u64) -> Result<()> {
        Ok(self.draft.contents.hole(length).await?)
    }

    pub async fn finish_file(&mut self) -> Result<ContentId> {
        Ok(self.draft.contents.finish_file().await?)
    }

    pub fn abandon_file(&mut self) {
        self.draft.contents.abandon_file();
    }

    /// Gives a path its new entry, or `None` if it is gone. The content may be any of the account's. Paths may come in
    /// any order, and the last push of a path counts.
    pub async fn push(&mut self, path: Vec<u8>, stored: Option<Stored>) -> Result<()> {
        self.draft.push(path, stored).await
    }

    pub fn set_tally(&mut self, tally: Tally) {
        self.draft.tally = tally;
    }

    /// Appends the version, if `after` is still the latest, and syncs it. With no changes it only gives `after` back.
    pub async fn commit(mut self, after: Version) -> Result<Version> {
        if self.draft.run.is_empty() && self.draft.blocks.is_empty() {
            return Ok(after);
        }
        for _ in 0..ATTEMPTS_MAX {
            let version = self.draft.finish().await?;
            match self.store.append_version(self.account, &self.workspace, self.fence, after, &version).await? {
                // A pack has changed. The objects may well be in its new body.
                Err(Rejected::Stale) => continue,
                outcome => outcome?,
            }
            self.draft.contents.committed().await;
            return Ok(after + 1);
        }
        Err(Error::Stale)
    }
}

impl Draft {
    pub fn new(contents: Writer) -> Self {
        Self { contents, tally: Tally::default(), run: BTreeMap::new(), run_bytes: 0, blocks: Vec::new() }
    }

    pub async fn push(&mut self, path: Vec<u8>, stored: Option<Stored>) -> Result<()> {
        if let Some(stored) = &stored {
            self.contents.keep(stored.content).await?;
        }
        let record = manifest::encode_record(stored.as_ref());
        self.run_bytes += path.len() + record.len();
        self.run.insert(path, record);
        if self.run_bytes >= RUN_BYTES { self.store_run().await } else { Ok(()) }
    }

    async fn store_run(&mut self) -> Result<()> {
        self.run_bytes = 0;
        let mut changes = take(&mut self.run).into_iter().peekable();
        while let Some((first, _)) = changes.peek() {
            let first = first.clone();
            let mut last = Vec::new();
            let mut block = Vec::new();
            while let Some((path, record)) = changes.next_if(|_| block.len() < BLOCK_BYTES) {
                manifest::append_change(&mut block, &path, &record);
                last = path;
            }
            self.blocks.push((first, last, self.contents.add(block.into()).await?));
        }
        Ok(())
    }

    /// The version's row. It may be called again if that is rejected as stale.
    pub async fn finish(&mut self) -> Result<NewVersion> {
        let manifest = if self.blocks.is_empty() && self.run_bytes <= INLINE_BYTES_MAX {
            let mut block = Vec::new();
            self.run.iter().for_each(|(path, record)| manifest::append_change(&mut block, path, record));
            Manifest::Inline(&block).encode()
        } else {
            self.store_run().await?;
            let names = self.blocks.iter().map(|(first, last, hash)| BlockName { first, last, hash: *hash });
            Manifest::Blocks(names.collect()).encode()
        };
        Ok(NewVersion { manifest, tally: self.tally, packs: self.contents.finish().await?? })
    }
}
