//! Tells the readers who follow a whole account which of its agents have changed.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};

use futures_util::{Stream, StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use towline_cluster::Cluster;
use towline_store::Store;
use towline_wire::api::{AccountId, Agent, AgentId};

use crate::ledger::show;

/// A reader that is behind by more agents than this is let go, and lists them again when it comes back.
const UNREAD_AGENTS_MAX: usize = 4_096;

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "each is encoded and dropped at once")]
pub enum AccountEvent {
    Agent(Agent),
    Erased(AgentId),
}

/// It holds ids, and reads each agent when its turn comes. So a slow reader skips states, and never gets an old one.
#[derive(Default)]
struct Reader {
    unread: Mutex<VecDeque<AgentId>>,
    has_unread: Notify,
    ended: CancellationToken,
}

pub(crate) struct AccountFeeds {
    store: Store,
    cluster: Arc<Cluster>,
    readers: Mutex<HashMap<AccountId, Vec<Weak<Reader>>>>,
}

impl AccountFeeds {
    pub fn new(store: Store, cluster: Arc<Cluster>) -> Self {
        Self { store, cluster, readers: Mutex::default() }
    }

    /// Call it once the change is in the store.
    pub fn announce(&self, account: AccountId, agent: AgentId) {
        self.announce_here(account, agent);
        self.cluster.notify_listing(account, agent);
    }

    pub fn announce_here(&self, account: AccountId, agent: AgentId) {
        for reader in self.readers.lock().get(&account).into_iter().flatten().filter_map(Weak::upgrade) {
            let mut unread = reader.unread.lock();
            if unread.len() == UNREAD_AGENTS_MAX {
                reader.ended.cancel();
            } else if !unread.contains(&agent) {
                unread.push_back(agent);
                reader.has_unread.notify_one();
            }
        }
    }

    /// For when changes may have gone unannounced.
    pub fn end_all(&self) {
        let readers = std::mem::take(&mut *self.readers.lock());
        readers.values().flatten().filter_map(Weak::upgrade).for_each(|reader| reader.ended.cancel());
    }

    /// It has every change from this call on, or else it ends.
    pub fn follow(&self, account: AccountId) -> impl Stream<Item = AccountEvent> + use<> {
        let reader = Arc::<Reader>::default();
        let mut readers = self.readers.lock();
        let readers = readers.entry(account).or_default();
        readers.retain(|other| other.strong_count() > 0);
        readers.push(Arc::downgrade(&reader));
        let ended = reader.ended.clone().cancelled_owned();
        let events = stream::unfold((reader, self.store.clone()), async |(reader, store)| {
            Some((reader.next(store.clone()).await?, (reader, store)))
        });
        events.take_until(ended)
    }
}

impl Reader {
    /// `None` if the store fails.
    async fn next(&self, store: Store) -> Option<AccountEvent> {
        let id = loop {
            let first = self.unread.lock().pop_front();
            match first {
                Some(id) => break id,
                None => self.has_unread.notified().await,
            }
        };
        // In a task of its own: a stream that is no longer polled must not hold one of the store's connections.
        let record = tokio::spawn(async move { store.agent(id).await }).await.ok()?.ok()?;
        Some(record.map_or(AccountEvent::Erased(id), |record| AccountEvent::Agent(show(&record))))
    }
}
