//! The `program` harness: the container's own agent, which keeps its own queue and history.

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use serde_json::value::RawValue;
use towline_proxy::{Link, LinkError};
use towline_wire::Failure;
use towline_wire::channel::Fate;

use crate::{Chunks, Harness, PendingFate};

pub struct Program(Link);

impl Program {
    /// Starts `command` in the sandbox, and returns once it has accepted the agent value.
    pub async fn start(link: Link, command: &[String], agent: &RawValue) -> Result<Self, Failure> {
        link.agent_register(command, agent).await?;
        Ok(Self(link))
    }
}

#[async_trait]
impl Harness for Program {
    async fn run(&self, prompt: String) -> Result<Chunks, Failure> {
        let pieces = self.0.agent_run(&prompt).await?;
        let chunks = stream::unfold(pieces, |mut pieces| async { Some((pieces.next().await?, pieces)) });
        Ok(chunks.map(|chunk| chunk.map_err(Failure::from)).boxed())
    }

    async fn schema(&self) -> Result<Bytes, Failure> {
        Ok(self.0.agent_schema().await?)
    }

    async fn enqueue(&self, prompt: String) -> Result<PendingFate, Failure> {
        let pending = self.0.agent_enqueue(&prompt).await?;
        Ok(pending.known().map(|fate: Result<Fate, LinkError>| Ok(fate?)).boxed())
    }

    async fn dequeue(&self) -> Result<bool, Failure> {
        Ok(self.0.agent_dequeue().await?)
    }
}
