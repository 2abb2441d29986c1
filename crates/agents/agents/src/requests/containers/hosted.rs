//! The channel protocol's verbs on a hosted agent, which go through its actor.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use tokio::sync::{mpsc, oneshot};
use towline_accounts::Caller;
use towline_harness::{Chunks, Harness, PendingFate};
use towline_refusal::invalid;
use towline_wire::Failure;
use towline_wire::api::{Agent, Refusal, checked_text};
use towline_workspaces::{Source, Use};

use super::Containers;
use crate::actor::Ask;
use crate::listeners::UNSENT_CHUNKS_MAX;

pub(super) struct HostedAgent {
    pub containers: Arc<Containers>,
    pub caller: Caller,
    pub agent: Agent,
}

impl HostedAgent {
    async fn checked(&self, prompt: &str) -> Result<String, Refusal> {
        let text = checked_text(prompt)?.to_owned();
        self.containers.messages.check_repository(&self.caller, &self.agent).await?;
        Ok(text)
    }
}

#[async_trait]
impl Harness for HostedAgent {
    async fn run(&self, prompt: String) -> Result<Chunks, Failure> {
        let text = self.checked(&prompt).await?;
        let (chunks, mut unsent) = mpsc::channel(UNSENT_CHUNKS_MAX);
        self.containers.actors.ask(self.agent.id, Ask::RunLoop { text, chunks }).await?;
        Ok(stream::poll_fn(move |context| unsent.poll_recv(context)).boxed())
    }

    async fn schema(&self) -> Result<Bytes, Failure> {
        let context = self.containers.launcher.load(self.agent.id, self.caller.id).await?;
        match (context.spec.harness_config.schema(), &context.guest) {
            (None, Some(Ok(guest))) => {
                let guard = context.open_for_request(Source::AsItWas, Use::Work).await?;
                guest.launch.schema(&guard.occupant().tool_context).await
            }
            (schema, _) => Ok(schema.ok_or_else(|| invalid("the agent's program cannot be started"))?),
        }
    }

    async fn enqueue(&self, prompt: String) -> Result<PendingFate, Failure> {
        let text = self.checked(&prompt).await?;
        let (fate, known) = oneshot::channel();
        self.containers.actors.ask(self.agent.id, Ask::Enqueue { text, fate }).await?;
        let lost = |_| Failure::new("unavailable", "the message is stored, and the transcript will tell its fate");
        Ok(known.map(move |fate| fate.map_err(lost)).boxed())
    }

    async fn dequeue(&self) -> Result<bool, Failure> {
        Ok(self.containers.actors.ask(self.agent.id, Ask::Dequeue).await?.message.is_some())
    }
}
