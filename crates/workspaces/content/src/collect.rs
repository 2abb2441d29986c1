//! Freeing what no version uses: deleting packs, repacking them, and sweeping up after a crash.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use towline_store::{PackPlace, PackRecord, PackVerdict};
use towline_wire::api::AccountId;

use crate::index::{Location, Pack};
use crate::pack::{self, Toc};
use crate::{Content, Error, Result, blocking, unix_seconds};

/// `Collect::Worthwhile` repacks once one byte in so many is unused.
const WASTE_SHARE: u64 = 8;

/// A transaction settles so many packs, or stops at one that was repacked.
const PACKS_PER_TRANSACTION: usize = 64;

/// A file that no row names is deleted at this age. Until then its row may be on its way.
const STRAY_AGE: Duration = Duration::from_secs(3600);

/// Which packs to rewrite without their unused objects.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Collect {
    /// Those where that frees much.
    Worthwhile,
    /// All that have any, as erasing requires.
    Everything,
}

impl Content {
    /// Frees the objects whose last use has ended.
    pub async fn collect(&self, account: AccountId, collect: Collect) -> Result<()> {
        self.collect_at(account, collect, SystemTime::now()).await
    }

    /// Finishes what a crash cut short, for all accounts, as if it were `now`.
    pub async fn sweep(&self, now: SystemTime) -> Result<()> {
        let store = &self.0.store;
        for place in [PackPlace::Folder, PackPlace::Bucket] {
            let before = store.pack_bodies(place).await?;
            let files = self.0.bodies.list(place).await?;
            let named = HashSet::<_>::from_iter(store.pack_bodies(place).await?);
            // After a backup was restored, rows may name files that are gone. New versions must not rely on those.
            let present = HashSet::<_>::from_iter(files.iter().map(|(body, _)| *body));
            let lost =
                Vec::from_iter(before.into_iter().filter(|body| named.contains(body) && !present.contains(body)));
            if !lost.is_empty() {
                tracing::warn!("{} packs of checkpoint data are missing, such as {}", lost.len(), lost[0]);
                self.0.damaged.lock().extend(lost);
            }
            for (body, written_at) in files {
                if !named.contains(&body) && written_at + STRAY_AGE <= now {
                    self.0.bodies.delete(place, body).await?;
                }
            }
        }
        let due = store.packs_to_check(unix_seconds(now)).await?;
        for account in BTreeSet::from_iter(due.into_iter().map(|(account, _)| account)) {
            self.collect_at(account, Collect::Everything, now).await?;
        }
        Ok(())
    }

    async fn collect_at(&self, account: AccountId, collect: Collect, now: SystemTime) -> Result<()> {
        let store = &self.0.store;
        let due = store.packs_to_check(unix_seconds(now)).await?;
        let due = Vec::from_iter(due.into_iter().filter(|(owner, _)| *owner == account).map(|(_, pack)| pack));
        let mut has_freed = false;
        for packs in due.chunks(PACKS_PER_TRANSACTION) {
            let mut verdicts = Vec::new();
            for (record, toc) in store.pack_tocs(packs).await? {
                let used = store.used_slots(record.id).await?;
                let Some(verdict) = self.judge(account, record, &toc, &used, collect).await? else { continue };
                has_freed |= !matches!(verdict, PackVerdict::Keep);
                let is_large = matches!(verdict, PackVerdict::Replace(_));
                verdicts.push((record, used, verdict));
                if is_large {
                    self.settle(account, &std::mem::take(&mut verdicts)).await?;
                }
            }
            self.settle(account, &verdicts).await?;
        }
        let index = self.index(account);
        if has_freed && index.is_loaded() { index.refresh().await } else { Ok(()) }
    }

    /// `None` if it is to be looked at again later.
    async fn judge(
        &self,
        account: AccountId,
        record: PackRecord,
        toc: &[u8],
        used: &[u8],
        collect: Collect,
    ) -> Result<Option<PackVerdict>> {
        if used.is_empty() {
            return Ok(Some(PackVerdict::Delete));
        }
        let Some(toc) = Toc::decode(toc) else { return Ok(None) };
        let bytes: u64 = toc.objects().map(|(_, object)| u64::from(object.length)).sum();
        let unused = toc.objects().filter(|(slot, _)| !pack::has_slot(used, *slot));
        let waste: u64 = unused.map(|(_, object)| u64::from(object.length)).sum();
        if waste == 0 {
            return Ok(Some(PackVerdict::Keep));
        }
        if collect == Collect::Worthwhile && waste * WASTE_SHARE < bytes {
            return Ok(None);
        }
        let pack = Arc::new(Pack { record, toc });
        let mut reader = self.reader(account);
        let mut slots = vec![None; pack.toc.slots.len()];
        for (slot, object) in pack.toc.objects().filter(|(slot, _)| pack::has_slot(used, *slot)) {
            match reader.read_at(&Location { pack: pack.clone(), slot }).await {
                Ok(bytes) => slots[slot] = Some((object.hash, bytes)),
                // Someone else has just repacked it, or it cannot be read, which must not keep others from being freed.
                Err(Error::Damaged { .. } | Error::Setting(_)) => return Ok(None),
                Err(error) => return Err(error),
            }
        }
        let (toc, data) = blocking(move || pack::build(&slots)).await;
        Ok(Some(PackVerdict::Replace(self.0.bodies.put(record.id, toc, data).await?)))
    }

    /// A pack whose uses have changed meanwhile is left to whoever changed them, or to the next sweep.
    async fn settle(&self, account: AccountId, verdicts: &[(PackRecord, Vec<u8>, PackVerdict)]) -> Result<()> {
        if verdicts.is_empty() {
            return Ok(());
        }
        let settled = self.0.store.settle_packs(account, verdicts).await?;
        for ((old, _, verdict), is_settled) in verdicts.iter().zip(settled) {
            let unnamed = match verdict {
                PackVerdict::Delete | PackVerdict::Replace(_) if is_settled => old,
                PackVerdict::Replace(new) => &new.record,
                _ => continue,
            };
            if let Err(error) = self.0.bodies.delete(unnamed.place, unnamed.body).await {
                tracing::warn!("a later sweep will try again: {error}");
            }
        }
        Ok(())
    }
}
