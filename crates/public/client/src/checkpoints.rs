//! An agent's checkpoints: listing, rewinding, forking and comparing.

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use reqwest::Method;
use towline_wire::api::{
    Agent, AgentAnswer, AgentId, AgentList, Checkpoint, CheckpointList, DiffQuery, Diffstat, Fork, Rewind,
};

use crate::{Client, Error, Result, Streamed};

impl Client {
    /// All that are kept, oldest first, with those that a rewind has left behind.
    pub async fn checkpoints(&self, id: AgentId) -> Result<Vec<Checkpoint>> {
        self.checkpoints_after(id, None).await
    }

    /// Like [`Self::checkpoints`], but only those with a number above `after`.
    pub async fn checkpoints_after(&self, id: AgentId, after: Option<u64>) -> Result<Vec<Checkpoint>> {
        let mut checkpoints = Vec::new();
        let mut after = after.map(|number| number.to_string());
        loop {
            let request = self.about(Method::GET, id, "/checkpoints").query(&[("after", after)]);
            let page: CheckpointList = self.fetch(request).await?;
            checkpoints.extend(page.checkpoints);
            after = page.next;
            if after.is_none() {
                return Ok(checkpoints);
            }
        }
    }

    /// Stops the turn, ends the sandbox's processes and goes back. Rewinding to a later number takes it back.
    pub async fn rewind(&self, id: AgentId, rewind: &Rewind) -> Result<Agent> {
        // No timeout, here or for a fork: both take as long as the files that they save and restore.
        let response = self.open(self.about(Method::POST, id, "/rewind").json(rewind)).await?;
        Self::read(response).await.map(|answer: AgentAnswer| answer.agent)
    }

    /// Makes an independent agent with a checkpoint's files and conversation. The parent works on.
    pub async fn fork(&self, id: AgentId, fork: &Fork) -> Result<Agent> {
        let response = self.open(self.about(Method::POST, id, "/fork").json(fork)).await?;
        Self::read(response).await.map(|answer: AgentAnswer| answer.agent)
    }

    /// The attempts that this agent is one of, as far as they have been made.
    pub async fn attempts(&self, id: AgentId) -> Result<Vec<Agent>> {
        self.fetch(self.about(Method::GET, id, "/attempts")).await.map(|list: AgentList| list.agents)
    }

    /// The changes between two checkpoints, or to some paths, as a patch for `git apply`.
    pub async fn diff_with(&self, id: AgentId, query: &DiffQuery) -> Result<Streamed<Bytes>> {
        let response = self.open(self.about(Method::GET, id, "/diff").query(&query.to_pairs())).await?;
        Ok(response.bytes_stream().map_err(Error::lost).boxed())
    }

    /// How many lines each file of that patch gains and loses.
    pub async fn diffstat(&self, id: AgentId, query: &DiffQuery) -> Result<Diffstat> {
        self.fetch(self.about(Method::GET, id, "/diffstat").query(&query.to_pairs())).await
    }
}
