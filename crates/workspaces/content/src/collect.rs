//! Freeing what no version uses: deleting packs, repacking them, and sweeping up after a crash.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::SystemTime;

use towline_store::{PackRecord, PackVerdict};
use towline_wire::api::AccountId;
use uuid::Uuid;

use crate::index::{Location, Pack};
use crate::pack::{self, Toc};
use crate::{Content, Error, Result, blocking, unix_seconds};

/// `Collect::Worthwhile` repacks once one byte in so many is unused.
const WASTE_SHARE: u64 = 8;

/// A transaction settles so many packs, or stops at one that was repacked.
const PACKS_PER_TRANSACTION: usize = 64;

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
        self.0.bodies.delete(&store.bodies_to_delete(unix_seconds(now)).await?).await?;
        let due = store.packs_to_check(unix_seconds(now)).await?;
        for account in BTreeSet::from_iter(due.into_iter().map(|(account, _)| account)) {
            self.collect_at(account, Collect::Everything, now).await?;
        }
        Ok(())
    }

    /// Keeps new versions from relying on packs whose bodies are gone.
    pub(crate) async fn note_missing(&self) -> Result<()> {
        let missing = self.0.bodies.missing().await?;
        if let Some(first) = missing.first() {
            tracing::warn!("older checkpoints lack {} pack files, such as {first}", missing.len());
        }
        self.0.damaged.lock().extend(missing);
        Ok(())
    }

    async fn collect_at(&self, account: AccountId, collect: Collect, now: SystemTime) -> Result<()> {
        let due = self.0.store.packs_to_check(unix_seconds(now)).await?;
        let mut unused = Vec::new();
        let mut used = Vec::new();
        for (_, pack) in due.into_iter().filter(|(owner, _)| *owner == account) {
            if self.0.store.used_slots(pack).await?.is_empty() { unused.push(pack) } else { used.push(pack) }
        }
        let mut has_freed = false;
        // Deleting comes first, since repacking needs room.
        let checked = async {
            for packs in unused.chunks(PACKS_PER_TRANSACTION).chain(used.chunks(PACKS_PER_TRANSACTION)) {
                has_freed |= self.check(account, packs, collect).await?;
            }
            Ok(())
        };
        let checked = checked.await;
        let index = self.index(account);
        if has_freed && index.is_loaded() {
            index.refresh().await?;
        }
        checked
    }

    /// Whether it set out to free anything.
    async fn check(&self, account: AccountId, packs: &[Uuid], collect: Collect) -> Result<bool> {
        let mut frees = false;
        let mut verdicts = Vec::new();
        for (record, toc) in self.0.store.pack_tocs(packs).await? {
            let used = self.0.store.used_slots(record.id).await?;
            let Some(verdict) = self.judge(account, record, &toc, &used, collect).await? else { continue };
            frees |= !matches!(verdict, PackVerdict::Keep);
            let is_repacked = matches!(verdict, PackVerdict::Replace(_));
            verdicts.push((record, used, verdict));
            if is_repacked {
                self.settle(account, &std::mem::take(&mut verdicts)).await?;
            }
        }
        self.settle(account, &verdicts).await?;
        Ok(frees)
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
        let loose = verdicts.iter().zip(settled).filter_map(|((old, _, verdict), is_settled)| match verdict {
            PackVerdict::Delete | PackVerdict::Replace(_) if is_settled => Some(old),
            PackVerdict::Replace(new) => Some(&new.record),
            _ => None,
        });
        let loose = Vec::from_iter(loose.map(|pack| (pack.place, pack.body)));
        self.0.bodies.delete(&loose).await
    }
}
