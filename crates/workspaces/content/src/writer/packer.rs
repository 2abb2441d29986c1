//! Gathers the objects that an account lacks into packs, and works out which packs a version uses.

use std::collections::{HashMap, HashSet};
use std::mem::take;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use tokio::sync::watch;
use tokio::task::JoinSet;
use towline_store::{NewPack, PackUse, Rejected, VersionPacks};
use uuid::Uuid;

use crate::index::{Index, Pack};
use crate::pack::{self, Toc};
use crate::{Collect, Content, Hash, Result, blocking, bodies, joined, unix_seconds};

/// Before compression. An object counts with its place in the table of contents.
const PACK_BYTES: usize = 4 << 20;
const TOC_BYTES_PER_OBJECT: usize = 40;

/// A last pack up to this size goes into the version's own transaction, if it compresses to what the store keeps itself.
const TAIL_BYTES_MAX: usize = 1 << 20;
/// Up to this size, a change of threads would cost more than compressing.
const COMPRESS_IN_PLACE_BYTES_MAX: usize = 16 << 10;

/// Of one writer. With `PACK_BYTES`, this bounds its memory.
const PACKS_UNDER_WAY_MAX: usize = 3;

/// How long a pack waits for its version. This matters only if its server has died.
const PENDING_LIFE: Duration = Duration::from_secs(6 * 3600);

pub(super) struct Packer {
    content: Content,
    index: Arc<Index>,
    /// All that the version needs, whoever stored it.
    needed: HashSet<Hash>,
    /// The lists among them whose items are needed too.
    lists: HashSet<Hash>,
    /// What is in no pack yet.
    batch: HashMap<Hash, (usize, Bytes)>,
    batch_bytes: usize,
    /// Of all that was added, whether or not it was new.
    offered_bytes: usize,
    under_way: JoinSet<Result<()>>,
    /// The packs that were begun, unless the version has them now.
    added: Vec<Uuid>,
    /// Other writers' packs under way, which have objects that this one left to them.
    awaited: Vec<watch::Receiver<()>>,
    /// The pack that `finish` left to the version's transaction.
    tail: Option<Pack>,
    has_finished: bool,
    has_flushed: bool,
}

impl Packer {
    pub fn new(content: Content, index: Arc<Index>) -> Self {
        Self {
            content,
            index,
            needed: HashSet::new(),
            lists: HashSet::new(),
            batch: HashMap::new(),
            batch_bytes: 0,
            offered_bytes: 0,
            under_way: JoinSet::new(),
            added: Vec::new(),
            awaited: Vec::new(),
            tail: None,
            has_finished: false,
            has_flushed: false,
        }
    }

    pub fn need(&mut self, hash: Hash) {
        self.needed.insert(hash);
    }

    /// Says whether a sound pack has the object.
    pub async fn need_stored(&mut self, hash: Hash) -> Result<bool> {
        self.index.load().await?;
        self.need(hash);
        Ok(self.index.has_sound(&hash))
    }

    /// Whether the list is new to it.
    pub fn need_list(&mut self, hash: Hash) -> bool {
        self.need(hash);
        self.lists.insert(hash)
    }

    pub async fn add(&mut self, hash: Hash, bytes: Bytes) -> Result<()> {
        tokio::task::coop::consume_budget().await;
        self.index.load().await?;
        self.need(hash);
        self.offered_bytes += bytes.len();
        if self.index.has_sound(&hash) || self.batch.contains_key(&hash) {
            return Ok(());
        }
        self.batch_bytes += bytes.len() + TOC_BYTES_PER_OBJECT;
        self.batch.insert(hash, (self.batch.len(), bytes));
        if self.batch_bytes >= PACK_BYTES { self.flush().await } else { Ok(()) }
    }

    /// In the order in which they came, since neighbours compress well and are read together.
    fn ordered(&self) -> Vec<(Hash, Bytes)> {
        let mut objects = Vec::from_iter(&self.batch);
        objects.sort_unstable_by_key(|(_, (place, _))| place);
        objects.into_iter().map(|(hash, (_, bytes))| (*hash, bytes.clone())).collect()
    }

    /// Starts to store the batch as a pack, but for what another writer has stored or is storing.
    async fn flush(&mut self) -> Result<()> {
        while self.under_way.len() >= PACKS_UNDER_WAY_MAX {
            self.join_one().await?;
        }
        if self.content.0.store.is_shared() && !self.has_flushed {
            // Another replica may have stored the same files.
            self.index.refresh().await?;
        }
        self.has_flushed = true;
        let objects = self.ordered();
        self.batch.clear();
        self.batch_bytes = 0;
        let (done, claim) = watch::channel(());
        let mut slots = Vec::new();
        let mut claims = self.index.claims.lock();
        for (hash, bytes) in objects {
            if let Some(other) = claims.get(&hash) {
                if !self.awaited.last().is_some_and(|last| last.same_channel(other)) {
                    self.awaited.push(other.clone());
                }
            } else if !self.index.has_sound(&hash) {
                claims.insert(hash, claim.clone());
                slots.push(Some((hash, bytes)));
            }
        }
        drop(claims);
        if slots.is_empty() {
            return Ok(());
        }
        let id = Uuid::new_v4();
        self.added.push(id);
        let content = self.content.clone();
        let index = self.index.clone();
        self.under_way.spawn(async move {
            let hashes = Vec::from_iter(slots.iter().flatten().map(|(hash, _)| *hash));
            let stored = store_pack(&content, &index, id, slots).await;
            let mut claims = index.claims.lock();
            hashes.iter().for_each(|hash| drop(claims.remove(hash)));
            drop(done);
            stored
        });
        Ok(())
    }

    async fn join_one(&mut self) -> Result<()> {
        match self.under_way.join_next().await {
            Some(outcome) => joined(outcome).await,
            None => Ok(()),
        }
    }

    pub async fn finish(&mut self) -> Result<std::result::Result<VersionPacks, Rejected>> {
        let inline = self.build_tail().await;
        if inline.is_none() && !self.batch.is_empty() {
            self.flush().await?;
        }
        while !self.under_way.is_empty() {
            self.join_one().await?;
        }
        for mut other in take(&mut self.awaited) {
            other.changed().await.ok();
        }
        let is_retry = std::mem::replace(&mut self.has_finished, true);
        let found = if is_retry { None } else { self.uses() };
        let found = match found {
            None => self.index.refresh().await.map(|()| self.uses())?,
            found => found,
        };
        let Some(mut uses) = found else { return Ok(Err(Rejected::Stale)) };
        if let Some(tail) = &inline {
            let mut slots = Vec::new();
            (0..self.batch.len()).for_each(|slot| pack::set_slot(&mut slots, slot));
            uses.push(PackUse { pack: tail.record.id, body: tail.record.body, slots });
            self.tail = Some(indexed(tail));
        }
        Ok(Ok(VersionPacks { inline, added: self.added.clone(), uses }))
    }

    /// The batch as a pack for the version's own transaction, if it is small enough.
    async fn build_tail(&self) -> Option<NewPack> {
        // A large version has no use for the single transaction, and `flush` keeps writers from storing the same twice.
        if self.batch.is_empty() || self.batch_bytes > TAIL_BYTES_MAX || self.offered_bytes > PACK_BYTES {
            return None;
        }
        let slots = Vec::from_iter(self.ordered().into_iter().map(Some));
        let build = move || pack::build(&slots);
        let (toc, data) = if self.batch_bytes <= COMPRESS_IN_PLACE_BYTES_MAX { build() } else { blocking(build).await };
        (data.len() <= bodies::INLINE_BYTES_MAX).then(|| bodies::inline(Uuid::new_v4(), toc, data))
    }

    /// Of the needed objects that are not in the batch. `None` if the index lacks one.
    fn uses(&self) -> Option<Vec<PackUse>> {
        let mut uses = HashMap::new();
        for hash in self.needed.iter().filter(|hash| !self.batch.contains_key(hash)) {
            let location = self.index.locate(hash)?;
            let record = location.pack.record;
            let new = || PackUse { pack: record.id, body: record.body, slots: Vec::new() };
            pack::set_slot(&mut uses.entry(record.body).or_insert_with(new).slots, location.slot);
        }
        Some(uses.into_values().collect())
    }

    pub async fn committed(mut self) {
        self.added.clear();
        if let Some(tail) = self.tail.take() {
            self.index.add(tail).await;
        }
    }
}

impl Drop for Packer {
    fn drop(&mut self) {
        let added = take(&mut self.added);
        let (false, Ok(runtime)) = (added.is_empty(), tokio::runtime::Handle::try_current()) else { return };
        let mut under_way = take(&mut self.under_way);
        let content = self.content.clone();
        let account = self.index.account;
        runtime.spawn(async move {
            // Other writers may be waiting for these.
            while under_way.join_next().await.is_some() {}
            // If this fails, a sweep does it later.
            if content.0.store.release_packs(account, &added).await.is_ok() {
                content.collect(account, Collect::Worthwhile).await.ok();
            }
        });
    }
}

async fn store_pack(content: &Content, index: &Index, id: Uuid, slots: Vec<Option<(Hash, Bytes)>>) -> Result<()> {
    let (toc, data) = blocking(move || pack::build(&slots)).await;
    let pack = content.0.bodies.put(id, toc, data).await?;
    if !content.0.store.add_pack(index.account, &pack, unix_seconds(SystemTime::now() + PENDING_LIFE)).await? {
        // The version will lack these objects, and so be stale.
        return content.0.bodies.delete(&[(pack.record.place, pack.record.body)]).await;
    }
    index.add(indexed(&pack)).await;
    Ok(())
}

fn indexed(pack: &NewPack) -> Pack {
    Pack { record: pack.record, toc: Toc::decode(&pack.toc).expect("it was just built") }
}
