//! What the server does with an agent's project on behalf of its harness.

use std::sync::Arc;

use async_trait::async_trait;
use towline_harness::{Project, Publisher};
use towline_link::Link;
use towline_refusal::{Result, no_such_agent};
use towline_store::Store;
use towline_wire::api::{AgentId, NewPullRequest, PullRequest};
use towline_workspaces::{Checkpointer, Origin};

use crate::ledger::state_of;

pub(super) struct ProjectFiles(pub Arc<Checkpointer>);

#[async_trait]
impl Project for ProjectFiles {
    async fn read_text(&self, path: &str, bytes_max: usize) -> Option<String> {
        self.0.read_text(path, bytes_max).await
    }

    async fn may_have(&self, path: &str) -> bool {
        self.0.may_have(path).await
    }
}

pub(super) struct OriginPublisher {
    pub origin: Arc<Origin>,
    pub checkpointer: Arc<Checkpointer>,
    pub store: Store,
    pub agent: AgentId,
}

#[async_trait]
impl Publisher for OriginPublisher {
    async fn publish(&self, link: &Link, new: &NewPullRequest) -> Result<(PullRequest, bool)> {
        let synced = state_of(&self.store.agent(self.agent).await?.ok_or_else(no_such_agent)?)?.checkpoints.synced;
        let (answer, is_new) = self.origin.publish(link, &self.checkpointer, synced, new).await?;
        Ok((answer.pull_request, is_new))
    }
}
