//! Keeps the store's index of words up to date, away from the commits of turns.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use towline_refusal::Result;
use towline_store::{AgentRecord, Store};
use towline_wire::api::AccountId;

use crate::ledger::show;

/// Between two rounds in the background. Each indexes the agents that are at work too, so they must not be frequent.
const PAUSE: Duration = Duration::from_secs(5);

pub(crate) struct SearchIndex {
    store: Store,
    due: Mutex<HashSet<AccountId>>,
    is_due: Notify,
}

impl SearchIndex {
    pub fn new(store: Store) -> Arc<Self> {
        Arc::new(Self { store, due: Mutex::default(), is_due: Notify::new() })
    }

    /// Afterwards a search finds all that the account's agents had committed before.
    pub async fn catch_up(&self, account: AccountId) -> Result<()> {
        let mut after = 0;
        loop {
            let records = self.store.unindexed_agents(account, after).await?;
            let Some(last) = records.last() else { return Ok(()) };
            after = last.number;
            for record in records {
                self.index(&record).await?;
            }
        }
    }

    pub async fn index(&self, record: &AgentRecord) -> Result<()> {
        let agent = show(record);
        if agent.status.is_active() && record.indexed_to == record.cursor.revision {
            return Ok(());
        }
        let mut words = self.store.unindexed_words(record).await?;
        words.editable.add(&agent.title);
        Ok(self.store.index(record, &words).await?)
    }

    /// So that a search has little left to do.
    pub fn catch_up_soon(&self, account: AccountId) {
        self.due.lock().insert(account);
        self.is_due.notify_one();
    }

    pub async fn run(self: Arc<Self>) {
        loop {
            self.is_due.notified().await;
            let due = std::mem::take(&mut *self.due.lock());
            for account in due {
                if let Err(error) = self.catch_up(account).await {
                    tracing::debug!("the next search indexes what is left: {error}");
                }
            }
            tokio::time::sleep(PAUSE).await;
        }
    }
}
