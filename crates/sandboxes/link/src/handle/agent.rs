//! The calls on an image's own agent program.

use bytes::Bytes;
use serde_json::value::RawValue;

use super::answers::Answers;
use super::transfer::Content;
use super::{Link, Pieces};
use crate::Result;
use crate::protocol::{ANSWER_BYTES_MAX, EnqueueOutcome, Request};

impl Link {
    /// Starts the program, waits for its port and registers `agent`. From then on, its exit ends the sandbox.
    pub async fn agent_register(&self, command: &[String], agent: &RawValue) -> Result<()> {
        self.ask(Request::AgentRegister { command: command.to_vec(), agent: agent.to_owned() }).await
    }

    /// Returns at the program's response head. Each piece is one chunk: a JSON object, unchanged.
    pub async fn agent_run(&self, prompt: &str) -> Result<Pieces> {
        Ok(Pieces::new(self.open(Request::AgentRun { prompt: prompt.into() }).await?.1, Content::Chunks))
    }

    /// One JSON value, unchanged.
    pub async fn agent_schema(&self) -> Result<Bytes> {
        let (_, mut answers) = self.call(&Request::AgentSchema)?;
        let schema = answers.required(ANSWER_BYTES_MAX).await?;
        serde_json::from_slice::<&RawValue>(&schema).map_err(|_| answers.broken("a schema is not JSON"))?;
        Ok(schema)
    }

    /// Returns once the request has been written to the program, so that a later call cannot overtake it.
    pub async fn agent_enqueue(&self, prompt: &str) -> Result<PendingFate> {
        Ok(PendingFate(self.open(Request::AgentEnqueue { prompt: prompt.into() }).await?.1))
    }

    /// Whether anything was withdrawn.
    pub async fn agent_dequeue(&self) -> Result<bool> {
        self.ask(Request::AgentDequeue).await
    }
}

pub struct PendingFate(Answers);

impl PendingFate {
    pub async fn known(mut self) -> Result<EnqueueOutcome> {
        self.0.value().await
    }
}
