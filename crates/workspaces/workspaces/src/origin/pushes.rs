//! The record of one agent's pushes, by which the git gateway tells its commits from a reviewer's.

use async_trait::async_trait;
use tokio::sync::Mutex;
use towline_github::{Error, PushLog, Tip};
use towline_store::Store;
use towline_wire::api::AgentId;

/// Who committed in a sandbox before pushes were recorded, unless the agent said otherwise.
const COMMITTER: &str = "Towline <towline@localhost>";

pub struct Pushes {
    store: Store,
    agent: AgentId,
    /// Held during a push, so that it is recorded before the next is judged, and only one is held in memory.
    pub(super) turn: Mutex<()>,
}

impl Pushes {
    pub fn new(store: Store, agent: AgentId) -> Self {
        Self { store, agent, turn: Mutex::default() }
    }
}

#[async_trait]
impl PushLog for Pushes {
    async fn find(&self, tip: &str) -> Result<Tip, Error> {
        let failed = |error| Error::Unavailable(format!("{error}: try again"));
        Ok(match self.store.push_of(self.agent, tip).await.map_err(failed)? {
            Some(protected) => Tip::Own { protected },
            None if self.store.has_unrecorded_pushes(self.agent).await.map_err(failed)? => {
                Tip::Unrecorded { committer: COMMITTER }
            }
            None => Tip::Foreign,
        })
    }

    async fn record(&self, tip: &str, protected: Option<&str>) {
        if let Err(error) = self.store.record_push(self.agent, tip, protected).await {
            tracing::warn!("a push of agent {} was not recorded, so it cannot be rewritten: {error}", self.agent);
        }
    }
}
