//! Taking an agent up from the store.

use std::sync::Arc;

use tokio::sync::watch;
use towline_store::{Commit, Error};
use towline_wire::api::{AgentId, Cursor, Refusal};
use uuid::Uuid;

use super::{Actor, Listeners};
use crate::cluster::changing_hands;
use crate::feed::News;
use crate::host::{Shared, unreadable};
use crate::ledger::{AgentState, Ledger};
use crate::no_such_agent;

impl Actor {
    /// The inner error is for an agent that is gone, or is another replica's.
    pub(super) async fn restore(
        shared: &Arc<Shared>,
        id: AgentId,
        has_failed: bool,
    ) -> Result<crate::Result<Self>, Error> {
        let store = &shared.store;
        let cluster = shared.cluster.as_ref();
        // Taken before the agent is read, so that an expulsion after that is heard of.
        let term = cluster.map(|cluster| cluster.term()).unwrap_or_default();
        if let Some(cluster) = cluster.filter(|_| has_failed) {
            store.raise_fence(id, &cluster.me().id).await?;
        }
        let mut record = store.agent(id).await?;
        if let Some(cluster) = cluster.filter(|cluster| !cluster.draining.is_cancelled())
            && record.as_ref().is_some_and(|record| record.owner.is_none())
        {
            store.claim(id, cluster.me()).await?;
            record = store.agent(id).await?;
        }
        let Some(record) = record else { return Ok(Err(no_such_agent())) };
        if cluster.is_some_and(|cluster| record.owner.as_ref() != Some(&cluster.me().id)) {
            return Ok(Err(changing_hands()));
        }

        let state: AgentState = serde_json::from_str(&record.state)?;
        let mut rows = store.waiting_rows(id).await?;
        for sequence in Ledger::needed_rows(&state) {
            let row = store.row_at(id, sequence).await?;
            rows.push(row.ok_or_else(|| Error::Unreadable(format!("row {sequence} is missing")))?);
        }
        let mut actor = Self {
            shared: shared.clone(),
            id,
            account: record.account,
            summary: serde_json::from_str(&record.summary)?,
            ended: state.last.clone(),
            ledger: Ledger::restore(Uuid::new_v4().as_u64_pair().1, state, record.cursor, rows),
            committed: record.cursor,
            term,
            worker: None,
            listeners: Listeners::default(),
            steered: watch::Sender::new(None),
            text_due: None,
        };
        actor.ledger.fence = record.fence;
        actor.ledger.recover();
        actor.commit().await?;
        Ok(Ok(actor))
    }

    /// Shows as failed an agent of which a record cannot be read. It is tried again only when a request comes for it.
    pub(super) async fn give_up_on(shared: &Shared, id: AgentId, error: Error) -> Result<Refusal, Error> {
        tracing::error!(agent = %id, "{error}");
        let refusal = unreadable(error);
        // A state that cannot be read is shown as failed anyway, and is left as it is.
        if let Some(record) = shared.store.agent(id).await?
            && let Ok(mut state) = serde_json::from_str::<AgentState>(&record.state)
        {
            state.show_as_failed(&refusal);
            let cursor = Cursor { revision: record.cursor.revision + 1, ..record.cursor };
            let state = serde_json::to_string(&state)?;
            shared.store.commit(id, Commit { fence: record.fence, state, cursor, ..Commit::default() }).await?;
            shared.feeds.announce(id, || News::Unsure);
        }
        Ok(refusal)
    }
}
