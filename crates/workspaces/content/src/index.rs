//! Where an account's objects are, according to the tables of contents that were last read.
//!
//! It may be out of date. The store refuses a version that relies on a pack which has changed, and a read checks hashes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;
use towline_store::{PackRecord, Store};
use towline_wire::api::AccountId;
use uuid::Uuid;

use crate::pack::Toc;
use crate::{Hash, Result, blocking};

pub(crate) struct Pack {
    pub record: PackRecord,
    pub toc: Toc,
}

#[derive(Clone)]
pub(crate) struct Location {
    pub pack: Arc<Pack>,
    pub slot: usize,
}

pub(crate) struct Index {
    pub account: AccountId,
    /// The objects that a writer is putting into a pack just now. Each receiver closes when that is over.
    pub claims: Mutex<HashMap<Hash, watch::Receiver<()>>>,
    store: Store,
    damaged: Arc<Mutex<HashSet<Uuid>>>,
    maps: RwLock<Maps>,
    /// Held while the maps are changed, so that a refresh loses no pack that is added meanwhile.
    changing: tokio::sync::Mutex<()>,
    is_loaded: AtomicBool,
    used_at: Mutex<Instant>,
}

#[derive(Default)]
struct Maps {
    packs: HashMap<Uuid, Arc<Pack>>,
    objects: HashMap<Hash, Location>,
}

impl Maps {
    /// Where an object is in two packs, the one that was added last counts.
    fn add(&mut self, pack: Arc<Pack>) {
        self.objects
            .extend(pack.toc.objects().map(|(slot, object)| (object.hash, Location { pack: pack.clone(), slot })));
        self.packs.insert(pack.record.id, pack);
    }
}

impl Index {
    pub fn new(store: Store, account: AccountId, damaged: Arc<Mutex<HashSet<Uuid>>>) -> Self {
        Self {
            account,
            claims: Mutex::default(),
            store,
            damaged,
            maps: RwLock::default(),
            changing: tokio::sync::Mutex::default(),
            is_loaded: AtomicBool::new(false),
            used_at: Mutex::new(Instant::now()),
        }
    }

    pub fn touch(&self) {
        *self.used_at.lock() = Instant::now();
    }

    pub fn idle(&self) -> Duration {
        self.used_at.lock().elapsed()
    }

    pub fn locate(&self, hash: &Hash) -> Option<Location> {
        self.maps.read().objects.get(hash).cloned()
    }

    /// Whether the object need not be stored again.
    pub fn has_sound(&self, hash: &Hash) -> bool {
        self.maps.read().objects.get(hash).is_some_and(|found| !self.damaged.lock().contains(&found.pack.record.body))
    }

    pub fn has_body(&self, pack: &PackRecord) -> bool {
        self.maps.read().packs.get(&pack.id).is_some_and(|known| known.record == *pack)
    }

    pub fn is_loaded(&self) -> bool {
        self.is_loaded.load(Ordering::Acquire)
    }

    pub async fn load(&self) -> Result<()> {
        if self.is_loaded() { Ok(()) } else { self.refresh().await }
    }

    /// For a pack that is in the store.
    pub async fn add(&self, pack: Pack) {
        let _changing = self.changing.lock().await;
        self.maps.write().add(Arc::new(pack));
    }

    /// Catches up with the store. It lists the account's packs, and reads only the tables of contents that are new.
    pub async fn refresh(&self) -> Result<()> {
        let _changing = self.changing.lock().await;
        let listed = self.store.packs(self.account).await?;
        let mut kept = Vec::new();
        let mut unknown = Vec::new();
        let known_count = {
            let maps = self.maps.read();
            for record in listed {
                match maps.packs.get(&record.id).filter(|pack| pack.record == record) {
                    Some(pack) => kept.push(pack.clone()),
                    None => unknown.push(record.id),
                }
            }
            maps.packs.len()
        };
        let tocs = self.store.pack_tocs(&unknown).await?;
        let decode = |(record, toc): (PackRecord, Vec<u8>)| {
            let pack = Toc::decode(&toc).map(|toc| Arc::new(Pack { record, toc }));
            if pack.is_none() {
                tracing::warn!("the table of contents of the pack {} is damaged", record.id);
            }
            pack
        };
        let new: Vec<_> = blocking(move || tocs.into_iter().filter_map(decode).collect()).await;
        let damaged = self.damaged.lock().clone();
        let is_sound = move |pack: &Arc<Pack>| !damaged.contains(&pack.record.body);
        if self.is_loaded() && kept.len() == known_count && kept.iter().chain(&new).all(&is_sound) {
            new.into_iter().for_each(|pack| self.maps.write().add(pack));
        } else {
            // What a vanished or damaged pack had may be in another too.
            let rebuilt = blocking(move || {
                kept.extend(new);
                kept.sort_by_key(|pack| (is_sound(pack), pack.record.id));
                let mut maps = Maps::default();
                kept.into_iter().for_each(|pack| maps.add(pack));
                maps
            });
            let rebuilt = rebuilt.await;
            let old = std::mem::replace(&mut *self.maps.write(), rebuilt);
            tokio::task::spawn_blocking(|| drop(old));
        }
        self.is_loaded.store(true, Ordering::Release);
        Ok(())
    }
}
