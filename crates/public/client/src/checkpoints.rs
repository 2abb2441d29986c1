//! An agent's checkpoints: listing, rewinding, forking and comparing.

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use reqwest::Method;
use towline_wire::api::{
    Agent, AgentAnswer, AgentId, AgentList, Checkpoint, CheckpointList, DiffQuery, Diffstat, Fork, Rewind, Role, Row,
    Slug,
};

use crate::{Client, Error, Result, Streamed};

/// What [`Client::undo`] did.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Undone {
    pub agent: Agent,
    /// The checkpoint that it went back to.
    pub checkpoint: u64,
    /// The message that began the turn, and then any that steered it.
    pub messages: Vec<Row>,
}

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

    /// Makes a checkpoint of an idle agent, if its files have changed since the last one.
    pub async fn save_checkpoint(&self, id: AgentId) -> Result<Agent> {
        let response = self.open(self.about(Method::POST, id, "/checkpoints")).await?;
        Self::read(response).await.map(|answer: AgentAnswer| answer.agent)
    }

    /// Stops the turn, ends the sandbox's processes and goes back. Rewinding to a later number takes it back.
    pub async fn rewind(&self, id: AgentId, rewind: &Rewind) -> Result<Agent> {
        // No timeout, here or for a fork: both take as long as the files that they save and restore.
        let response = self.open(self.about(Method::POST, id, "/rewind").json(rewind)).await?;
        Self::read(response).await.map(|answer: AgentAnswer| answer.agent)
    }

    /// Rewinds to before the message that began the last turn. Each further call goes one turn further back.
    pub async fn undo(&self, id: AgentId) -> Result<Undone> {
        let refusal = |message| Slug::InvalidRequest.because(message);
        let mut messages = self.rows(id).await?;
        messages.retain(|row| row.role == Role::User && row.metadata.position.is_some());
        messages.sort_by_key(|row| row.metadata.position);
        let last =
            messages.last().ok_or_else(|| refusal("there is nothing to undo: the conversation has no message"))?;
        let turn = last.metadata.turn_id;
        messages.retain(|row| row.metadata.turn_id == turn);
        let checkpoint = messages[0].metadata.checkpoint;
        let checkpoint =
            checkpoint.ok_or_else(|| refusal("the last turn cannot be undone: it has no checkpoint before it"))?;
        Ok(Undone { agent: self.rewind(id, &Rewind::to(checkpoint)).await?, checkpoint, messages })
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
