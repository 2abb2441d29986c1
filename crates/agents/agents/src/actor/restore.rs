//! Restoring an agent from the store.

use std::sync::Arc;

use tokio::sync::watch;
use towline_cluster::changing_hands;
use towline_refusal::no_such_agent;
use towline_store::{Commit, Error};
use towline_wire::api::{AgentId, Cursor, Refusal};
use uuid::Uuid;

use super::{Actor, Actors, Ask, Listeners};
use crate::agent_spec::workspace_of;
use crate::feed::News;
use crate::ledger::{AgentState, Ledger, show, unreadable};

impl Actor {
    /// The inner error is for an agent that is gone, or is another replica's.
    pub(super) async fn restore(
        actors: &Arc<Actors>,
        id: AgentId,
        has_failed: bool,
        first: Option<&Ask>,
    ) -> Result<Result<Self, Refusal>, Error> {
        let store = &actors.store;
        let cluster = &actors.cluster;
        // Taken before the agent is read, so that an expulsion after that is noticed.
        let term = cluster.term();
        if has_failed && cluster.is_replica() {
            store.raise_fence(id, &cluster.me().id).await?;
        }
        let mut record = store.agent(id).await?;
        if record.as_ref().is_some_and(|record| cluster.may_claim(record)) {
            store.claim(id, cluster.me()).await?;
            record = store.agent(id).await?;
        }
        let Some(record) = record else { return Ok(Err(no_such_agent())) };
        if !cluster.owns(&record) {
            return Ok(Err(changing_hands()));
        }
        // A sandbox outlives a failure of the store, and its checkpoints would be refused under the fence that it began with.
        if has_failed && let Some(guard) = actors.workspaces.if_live(workspace_of(id)) {
            guard.checkpointer().raise_fence(record.fence);
        }

        let state: AgentState = serde_json::from_str(&record.state)?;
        let mut rows = store.waiting_rows(id).await?;
        for sequence in Ledger::needed_rows(&state) {
            let row = store.row_at(id, sequence).await?;
            rows.push(row.ok_or_else(|| Error::Unreadable(format!("row {sequence} is missing")))?);
        }
        let mut actor = Self {
            actors: actors.clone(),
            id,
            account: record.account,
            summary: serde_json::from_str(&record.summary)?,
            shown: show(&record),
            ledger: Ledger::restore(Uuid::new_v4().as_u64_pair().1, state, record.cursor, rows),
            committed: record.cursor,
            term,
            worker: None,
            listeners: Listeners::default(),
            steered: watch::Sender::new(None),
            text_due: None,
            capturing: None,
            held: None,
            turn_end: None,
            is_thinning_due: false,
            thinning: None,
            has_asked_for_attempts: false,
            is_recovery_put_off: false,
        };
        actor.ledger.fence = record.fence;
        actor.is_recovery_put_off = matches!(first, Some(Ask::Change(..))) && !actor.ledger.has_work();
        if !actor.is_recovery_put_off {
            actor.ledger.recover();
        }
        actor.commit().await?;
        if has_failed {
            // The commit that seemed to fail may have been written.
            actors.account_feeds.announce(record.account, id);
            actors.notifier.wake();
        }
        Ok(Ok(actor))
    }

    /// Shows as failed an agent of which a record cannot be read. It is tried again only when a request comes for it.
    pub(super) async fn give_up_on(actors: &Actors, id: AgentId, error: Error) -> Result<Refusal, Error> {
        tracing::error!(agent = %id, "{error}");
        let refusal = unreadable(error);
        // A state that cannot be read is shown as failed anyway, and is left as it is.
        if let Some(record) = actors.store.agent(id).await?
            && let Ok(mut state) = serde_json::from_str::<AgentState>(&record.state)
        {
            state.show_as_failed(&refusal);
            let cursor = Cursor { revision: record.cursor.revision + 1, ..record.cursor };
            let listed = Some(state.listed());
            let state = serde_json::to_string(&state)?;
            actors.store.commit(id, Commit { fence: record.fence, state, cursor, listed, ..Commit::default() }).await?;
            actors.feeds.announce(id, || News::Stale);
            actors.account_feeds.announce(record.account, id);
        }
        Ok(refusal)
    }
}
