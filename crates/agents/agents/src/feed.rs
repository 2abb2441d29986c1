//! Tells an agent's readers of each commit and each fragment. An agent with no reader costs nothing here.

use parking_lot::Mutex;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use tokio::sync::broadcast;
use towline_refusal::{Result, no_such_agent, unavailable};
use towline_store::{Changes, PageSize, Store};
use towline_wire::api::{Agent, AgentId, Cursor, Delta, Fate, Row};

use crate::ledger::show;

/// A reader that is further behind than this catches up from the store.
const UNREAD_NEWS_MAX: usize = 256;

/// News is kept until the slowest reader has had it. Once that one is this far behind, commits go without their rows,
/// so that a reader which has stalled holds little memory.
const UNREAD_ROWS_MAX: usize = 4;

/// What a reader that catches up reads at a time, and so holds while it is slow.
const CATCH_UP: PageSize = PageSize { rows: 32, bytes: 128 << 10 };

#[expect(clippy::large_enum_variant, reason = "it is always in an `Arc`")]
pub(crate) enum News {
    /// `rows` is empty when all that changed in them has gone out as deltas.
    Commit { cursor: Cursor, rows: Vec<(Cursor, Row)>, agent: Agent },
    /// A commit whose rows must be read from the store.
    BareCommit,
    /// On top of the commit with this revision.
    Delta { revision: u64, delta: Delta },
    /// Something may have changed: read the store.
    Stale,
}

#[derive(Default)]
pub(crate) struct Feeds(Mutex<HashMap<AgentId, broadcast::Sender<Arc<News>>>>);

impl Feeds {
    pub fn subscribe(self: &Arc<Self>, id: AgentId) -> Subscription {
        let news = self.0.lock().entry(id).or_insert_with(|| broadcast::Sender::new(UNREAD_NEWS_MAX)).subscribe();
        Subscription { feeds: self.clone(), id, news: Some(news) }
    }

    pub fn followed(&self) -> Vec<AgentId> {
        self.0.lock().keys().copied().collect()
    }

    pub fn announce(&self, id: AgentId, news: impl FnOnce() -> News) {
        let readers = self.0.lock().get(&id).cloned();
        if let Some(readers) = readers {
            let news = match news() {
                News::Commit { rows, .. } if !rows.is_empty() && readers.len() >= UNREAD_ROWS_MAX => News::BareCommit,
                news => news,
            };
            readers.send(news.into()).ok();
        }
    }
}

pub(crate) struct Subscription {
    feeds: Arc<Feeds>,
    id: AgentId,
    /// Taken on drop, to let go of it under the lock.
    news: Option<broadcast::Receiver<Arc<News>>>,
}

impl Subscription {
    async fn next(&mut self) -> Arc<News> {
        let news = self.news.as_mut().expect("it is there until the drop").recv().await;
        news.unwrap_or_else(|_lagged| News::Stale.into())
    }

    pub async fn next_commit(&mut self) {
        while matches!(*self.next().await, News::Delta { .. }) {}
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut feeds = self.feeds.0.lock();
        self.news = None;
        if feeds.get(&self.id).is_some_and(|readers| readers.receiver_count() == 0) {
            feeds.remove(&self.id);
        }
    }
}

/// One event of an agent's stream. The committed ones have the cursor from which a reader that got them resumes.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "each is encoded and dropped at once")]
pub enum Event {
    Row(Cursor, Row),
    Delta(Delta),
    Status(Cursor, Agent),
}

/// Reads the store until it has caught up, and the news from then on.
pub(crate) struct Follower {
    store: Store,
    subscription: Subscription,
    cursor: Cursor,
    must_read: bool,
    /// False until a commit has been heard of. Fragments from before the subscription are in the store only from then
    /// on, so until then a delta might not fit the text that the reader has.
    in_step: bool,
    shown: Option<Agent>,
    ready: VecDeque<Event>,
}

impl Follower {
    /// Subscribes first: a commit between the read and the subscription would be missed.
    pub fn new(store: Store, subscription: Subscription, cursor: Cursor) -> Self {
        Self { store, subscription, cursor, must_read: true, in_step: false, shown: None, ready: VecDeque::new() }
    }

    pub async fn next(&mut self) -> Result<Event> {
        loop {
            if let Some(event) = self.ready.pop_front() {
                return Ok(event);
            }
            if self.must_read {
                let Changes { agent, rows, cursor, has_more } = self.read().await?;
                self.must_read = has_more;
                self.advance(cursor, rows, (!has_more).then(|| show(&agent)));
                continue;
            }
            match &*self.subscription.next().await {
                News::Stale => (self.must_read, self.in_step) = (true, false),
                News::BareCommit => (self.must_read, self.in_step) = (true, true),
                News::Commit { .. } if !self.in_step => (self.must_read, self.in_step) = (true, true),
                News::Commit { cursor, rows, agent } if cursor.revision > self.cursor.revision => {
                    self.advance(*cursor, rows.clone(), Some(agent.clone()));
                }
                News::Delta { revision, delta } if self.in_step && *revision == self.cursor.revision => {
                    return Ok(Event::Delta(delta.clone()));
                }
                News::Commit { .. } | News::Delta { .. } => {}
            }
        }
    }

    async fn read(&self) -> Result<Changes> {
        // The events so far go out first, so that nothing is read ahead for a client that has stalled.
        tokio::task::yield_now().await;
        let store = self.store.clone();
        let id = self.subscription.id;
        let cursor = self.cursor;
        // In a task of its own: a stream that is no longer polled must not hold one of the store's connections.
        let read = tokio::spawn(async move { store.changes(id, cursor, CATCH_UP).await });
        read.await.map_err(unavailable)??.ok_or_else(no_such_agent)
    }

    fn advance(&mut self, cursor: Cursor, rows: Vec<(Cursor, Row)>, agent: Option<Agent>) {
        self.cursor = cursor;
        // A rewind changes many rows, and the status tells a reader that it has them all.
        self.shown.take_if(|_| rows.iter().any(|(_, row)| row.metadata.fate == Some(Fate::Rewound)));
        self.ready.extend(rows.into_iter().map(|(cursor, row)| Event::Row(cursor, row)));
        if let Some(agent) = agent.filter(|agent| self.shown.as_ref() != Some(agent)) {
            self.shown = Some(agent.clone());
            self.ready.push_back(Event::Status(cursor, agent));
        }
    }
}
