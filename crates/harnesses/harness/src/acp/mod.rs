//! The `acp` harness: any agent that speaks version 1 of the Agent Client Protocol on its standard streams.

mod conversation;
mod ending;
mod late;
mod opening;
mod peer;
mod preset;
mod updates;

use std::num::NonZeroU64;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};
use towline_wire::channel::Exec;
use towline_wire::{Chunk, Failure};

use self::conversation::{Ask, Conversation};
pub(crate) use self::ending::{REFUSED, reason_of};
pub(crate) use self::opening::forget_session;
pub use self::preset::{DUMMY_KEY, Preset};
use crate::guest::Memory;
use crate::harness::{UNSENT_CHUNKS_MAX, not_blank};
use crate::journal::usage_chunk;
use crate::meter::{DEFAULT_TOKENS_MAX, Heard, Hearing};
use crate::waiting::Waiting;
use crate::{Chunks, Harness, Meter, PendingFate, ToolContext};

/// The settings of an agent that Towline runs over the Agent Client Protocol.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AcpSettings {
    /// A known agent, which is set up to use the model gateway. Left out: the request's `command` as it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preset: Option<Preset>,
    /// For a preset: `anthropic/NAME` or `openai/NAME`. Left out: the server's default, if the agent can use it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The most tokens of one turn, without those read from the provider's cache. Left out: 20,000,000.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_tokens: Option<NonZeroU64>,
    /// Whether the agent gets the caller's MCP tools.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mcp: Option<bool>,
}

impl AcpSettings {
    pub fn parse(json: &str) -> Result<Self, String> {
        crate::harness::parse_settings(json, r#"{"preset":"codex"}"#)
    }

    pub fn schema() -> Bytes {
        schemars::schema_for!(Self).as_value().to_string().into()
    }

    pub(crate) fn tokens_max(&self) -> u64 {
        self.max_tokens.map_or(DEFAULT_TOKENS_MAX, NonZeroU64::get)
    }
}

pub struct AcpLaunch {
    pub command: Vec<String>,
    pub settings: AcpSettings,
}

impl AcpLaunch {
    fn exec(&self, services: &str) -> Exec {
        let mut exec = Exec::new(&self.command);
        if let (Some(preset), Some(Ok(model))) = (self.settings.preset, self.settings.model.as_deref().map(str::parse))
        {
            exec.env.extend(preset.variables(&model, services).into_iter().map(|(name, value)| (name.into(), value)));
        }
        exec
    }
}

/// When the agent exits, its sandbox ends.
pub(crate) struct Acp {
    asks: mpsc::UnboundedSender<Ask>,
    meter: Arc<Meter>,
    tokens_max: u64,
}

fn ended<E>(_: E) -> Failure {
    peer::failure("has ended")
}

impl Acp {
    /// Returns once the agent has a session.
    pub async fn start(
        tool_context: &ToolContext,
        launch: &AcpLaunch,
        replay: bool,
    ) -> Result<(Self, Memory), Failure> {
        let link = tool_context.link().clone();
        let (asks, asked) = mpsc::unbounded_channel();
        let (agent, memory) = opening::open(tool_context, launch, replay).await?;
        let meter = tool_context.sandbox_info.meter.clone();
        tokio::spawn(async move {
            Conversation::serve(agent, meter, asked).await;
            link.close();
        });
        Ok((
            Self { asks, meter: tool_context.sandbox_info.meter.clone(), tokens_max: launch.settings.tokens_max() },
            memory,
        ))
    }

    pub fn prompt(&self, text: String) -> Result<Hearing, Failure> {
        let (chunks, mut unsent) = mpsc::channel(UNSENT_CHUNKS_MAX);
        self.asks.send(Ask::Run(text, chunks)).map_err(ended)?;
        Ok(self.meter.add_usage(stream::poll_fn(move |context| unsent.poll_recv(context)).map_ok(Heard::Chunk)))
    }

    /// Returns at once, since the answer may wait behind chunks that this caller has yet to read.
    pub fn steer(&self, text: String, cuts: bool) -> (impl Future<Output = Result<(), Failure>> + use<>, PendingFate) {
        let (message, fate) = Waiting::new(text);
        let (taken, room) = oneshot::channel();
        self.asks.send(Ask::Steer { message, cuts, taken }).ok();
        (async { room.await.map_err(ended)? }, fate)
    }

    /// The next of what the agent does while no loop runs. `None` once it has ended.
    pub async fn late_chunks(&self) -> Option<Vec<Chunk>> {
        let (taker, chunks) = oneshot::channel();
        self.asks.send(Ask::TakeLate(taker)).ok()?;
        chunks.await.ok()
    }

    pub fn cancel(&self) {
        self.asks.send(Ask::Cancel).ok();
    }
}

#[async_trait]
impl Harness for Acp {
    async fn run(&self, prompt: String) -> Result<Chunks, Failure> {
        let prompt = not_blank(prompt)?;
        let (idle, is_idle) = oneshot::channel();
        self.asks.send(Ask::IsIdle(idle)).map_err(ended)?;
        if !is_idle.await.map_err(ended)? {
            return Err(crate::busy());
        }
        self.meter.begin_turn(self.tokens_max, 0);
        let chunks = self.prompt(prompt)?.try_filter_map(async |heard| {
            Ok(match heard {
                Heard::Begun | Heard::Estimated(_) => None,
                Heard::Chunk(chunk) => Some(chunk.encode()),
                Heard::Usage(usage) => Some(usage_chunk(usage).encode()),
            })
        });
        Ok(chunks.boxed())
    }

    async fn schema(&self) -> Result<Bytes, Failure> {
        Ok(AcpSettings::schema())
    }

    async fn enqueue(&self, prompt: String) -> Result<PendingFate, Failure> {
        let (taken, fate) = self.steer(not_blank(prompt)?, false);
        taken.await.map(|()| fate)
    }

    async fn dequeue(&self) -> Result<bool, Failure> {
        let (any, answer) = oneshot::channel();
        self.asks.send(Ask::Dequeue(any)).map_err(ended)?;
        answer.await.map_err(ended)
    }
}

#[cfg(fuzzing)]
pub fn chunks_of_updates(all: impl Iterator<Item = serde_json::Value>) -> Vec<Chunk> {
    let mut updates = updates::Updates::default();
    let chunks: Vec<_> = all.flat_map(|update| updates.hear(&update).0).collect();
    [chunks, updates.end()].concat()
}
