//! The `acp` harness: any agent that speaks version 1 of the Agent Client Protocol on its standard streams.

mod actor;
mod connection;
mod ending;
mod late;
mod opencode;
mod pictures;
mod preset;
mod session;
mod updates;

use std::num::NonZeroU64;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};
use towline_link::Link;
use towline_model::{Effort, Picture, Providers};
use towline_wire::channel::Exec;
use towline_wire::{Chunk, Failure};

use self::actor::{Actor, Command};
pub(crate) use self::ending::{REFUSED, reason_of};
use self::pictures::Pictures;
pub use self::preset::{DUMMY_KEY, Preset};
pub(crate) use self::session::forget_session;
use crate::guest_prompt::GuestMemory;
use crate::harness::{UNSENT_CHUNKS_MAX, not_blank};
use crate::meter::{Budget, DEFAULT_TOKENS_MAX, LoopEvent, LoopEvents, usage_chunk};
use crate::waiting::Waiting;
use crate::{Chunks, Dollars, Harness, Meter, PendingFate, SandboxInfo, Spent};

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
    /// For a preset: how hard the model thinks. Left out: the agent's own default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effort: Option<Effort>,
    /// The most tokens of one turn, without those read from the provider's cache. Left out: 20,000,000.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_tokens: Option<NonZeroU64>,
    /// The most that one turn may cost, in US dollars.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_cost: Option<Dollars>,
    /// Whether the agent gets the caller's MCP tools.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mcp: Option<bool>,
}

impl AcpSettings {
    pub fn parse(json: &str) -> Result<Self, String> {
        let settings: Self = crate::harness::parse_settings(json, r#"{"preset":"codex"}"#)?;
        if settings.preset.is_none() && settings.effort.is_some() {
            return Err("without a preset, the agent chooses its own effort: leave `effort` out".into());
        }
        Ok(settings)
    }

    pub fn schema() -> Bytes {
        schemars::schema_for!(Self).as_value().to_string().into()
    }

    pub(crate) fn budget(&self) -> Budget {
        Budget { tokens: self.max_tokens.map_or(DEFAULT_TOKENS_MAX, NonZeroU64::get), cost: self.max_cost }
    }
}

pub struct AcpLaunch {
    pub command: Vec<String>,
    pub settings: AcpSettings,
    /// They say what a preset's model takes, and in which API. Their keys stay in the server.
    pub providers: Box<Providers>,
}

impl AcpLaunch {
    fn exec(&self, services: &str) -> Exec {
        let mut exec = Exec::new(&self.command);
        if let (Some(preset), Some(Ok(model))) = (self.settings.preset, self.settings.model.as_deref().map(str::parse))
        {
            let variables = preset.variables(&self.providers, &model, self.settings.effort, services);
            exec.env.extend(variables.into_iter().map(|(name, value)| (name.into(), value)));
        }
        exec
    }
}

/// A handle to a running ACP agent. When the agent exits, its sandbox ends.
pub(crate) struct Acp {
    commands: mpsc::UnboundedSender<Command>,
    meter: Arc<Meter>,
    budget: Budget,
    /// `None` if the agent takes none, and can only open their files.
    pictures: Option<Pictures>,
}

fn ended<E>(_: E) -> Failure {
    connection::failure("has ended")
}

impl Acp {
    /// Returns once the agent has a session.
    pub async fn start(
        link: &Link,
        sandbox_info: &SandboxInfo,
        launch: &AcpLaunch,
        replay: bool,
    ) -> Result<(Self, GuestMemory), Failure> {
        let link = link.clone();
        let (commands, receiver) = mpsc::unbounded_channel();
        let (agent, memory) = session::open(&link, sandbox_info, launch, replay).await?;
        let meter = sandbox_info.meter.clone();
        let pictures = agent.takes_pictures.then(|| agent.pictures.clone());
        tokio::spawn(async move {
            Actor::serve(agent, meter, receiver).await;
            link.close();
        });
        Ok((Self { commands, meter: sandbox_info.meter.clone(), budget: launch.settings.budget(), pictures }, memory))
    }

    /// It goes with each prompt or steer that names `path`, until [`Self::forget_pictures`].
    pub fn offer_picture(&self, path: String, picture: Picture) {
        if let Some(pictures) = &self.pictures {
            pictures.add(path, picture);
        }
    }

    pub fn forget_pictures(&self) {
        self.pictures.iter().for_each(Pictures::clear);
    }

    pub fn prompt(&self, text: String) -> Result<LoopEvents, Failure> {
        let (chunks, mut unsent) = mpsc::channel(UNSENT_CHUNKS_MAX);
        self.commands.send(Command::Run(text, chunks)).map_err(ended)?;
        Ok(self.meter.add_usage(stream::poll_fn(move |context| unsent.poll_recv(context)).map_ok(LoopEvent::Chunk)))
    }

    /// Returns at once, since the answer may wait behind chunks that this caller has yet to read.
    pub fn steer(
        &self,
        text: String,
        may_interrupt: bool,
    ) -> (impl Future<Output = Result<(), Failure>> + use<>, PendingFate) {
        let (message, fate) = Waiting::new(text);
        let (accepted, room) = oneshot::channel();
        self.commands.send(Command::Steer { message, may_interrupt, accepted }).ok();
        (async { room.await.map_err(ended)? }, fate)
    }

    /// The next chunks that the agent sends while no loop runs. `None` once it has ended.
    pub async fn late_chunks(&self) -> Option<Vec<Chunk>> {
        let (reader, chunks) = oneshot::channel();
        self.commands.send(Command::TakeLate(reader)).ok()?;
        chunks.await.ok()
    }

    pub fn cancel(&self) {
        self.commands.send(Command::Cancel).ok();
    }
}

#[async_trait]
impl Harness for Acp {
    async fn run(&self, prompt: String) -> Result<Chunks, Failure> {
        let prompt = not_blank(prompt)?;
        let (idle, is_idle) = oneshot::channel();
        self.commands.send(Command::IsIdle(idle)).map_err(ended)?;
        if !is_idle.await.map_err(ended)? {
            return Err(crate::busy());
        }
        self.meter.begin_turn(self.budget, Spent::default());
        let chunks = self.prompt(prompt)?.try_filter_map(async |handled| {
            Ok(match handled {
                LoopEvent::Begun | LoopEvent::Estimated(_) | LoopEvent::Context(_) => None,
                LoopEvent::Chunk(chunk) => Some(chunk.encode()),
                LoopEvent::Usage(usage) => Some(usage_chunk(usage).encode()),
            })
        });
        Ok(chunks.boxed())
    }

    async fn schema(&self) -> Result<Bytes, Failure> {
        Ok(AcpSettings::schema())
    }

    async fn enqueue(&self, prompt: String) -> Result<PendingFate, Failure> {
        let (accepted, fate) = self.steer(not_blank(prompt)?, false);
        accepted.await.map(|()| fate)
    }

    async fn dequeue(&self) -> Result<bool, Failure> {
        let (any, response) = oneshot::channel();
        self.commands.send(Command::Dequeue(any)).map_err(ended)?;
        response.await.map_err(ended)
    }
}

#[cfg(fuzzing)]
pub fn chunks_of_updates(all: impl Iterator<Item = serde_json::Value>) -> Vec<Chunk> {
    let mut updates = updates::Updates::default();
    let chunks: Vec<_> = all.flat_map(|update| updates.receive(&update).0).collect();
    [chunks, updates.end()].concat()
}
