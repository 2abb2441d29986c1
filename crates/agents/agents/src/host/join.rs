//! What a scope of the channel protocol holds: a container that it ran, or one that it attached to.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use tokio::sync::{mpsc, oneshot};
use towline_embedded::Files;
use towline_harness::{Chunks, Harness, PendingFate, TransientCoder};
use towline_link::{Connection, Link};
use towline_wire::Failure;
use towline_wire::api::{Agent, Slug, checked_text};
use towline_wire::endpoint::{self, Run};
use uuid::Uuid;

use super::{Host, state};
use crate::actor::{Ask, UNSENT_CHUNKS_MAX};
use crate::agent_context::AgentContext;
use crate::agent_spec::{Container, ContainerRequest, invalid};
use crate::fleet::{SandboxGuard, SandboxRequest, Use};
use crate::harness_config::HarnessConfig;
use crate::ledger::Phase;
use crate::{Caller, Question, Result};

pub struct Joined {
    pub id: String,
    pub harness: Arc<dyn Harness>,
    guard: SandboxGuard,
}

impl Joined {
    pub fn link(&self) -> &Link {
        self.guard.link()
    }

    /// The container's database connections, unless a newer scope takes them.
    pub fn take_connections(&self, handler: mpsc::Sender<Connection>) {
        self.guard.instance.caller.postgres.add(handler);
    }

    /// Its MCP requests, likewise.
    pub fn take_mcp(&self, handler: mpsc::Sender<Question>) {
        self.guard.instance.caller.mcp.add(handler);
    }

    pub fn take_vault(&self, handler: mpsc::Sender<Question>) {
        self.guard.instance.caller.vault.add(handler);
    }

    /// Says that the scope is in use, which puts parking off.
    pub fn touch(&self) {
        self.guard.instance.touch();
    }

    /// Resolves when the container has died, or is being ended or parked.
    pub async fn ended(&self) {
        self.guard.instance.ending.cancelled().await;
    }

    /// For the scope that ran the container, this ends it, and returns when nothing of it is left.
    pub async fn leave(self) {
        self.guard.release().await;
    }
}

impl Host {
    pub async fn run(&self, caller: &Caller, run: &Run) -> std::result::Result<Joined, Failure> {
        let asked = ContainerRequest {
            image: Some(run.image.clone()),
            memory: Some(run.memory),
            disk: Some(run.disk),
            env: run.env.clone(),
            network: run.network.clone(),
            mounts: Vec::new(),
        };
        let mut container = Container::new(caller, asked)?;
        if let Some(member) = run.unserved_mounts() {
            return Err(
                invalid(format!("`{member}` is not served: leave it out, and write the files after the run")).into()
            );
        }
        let default = if container.is_on_host() { endpoint::Harness::Coder } else { endpoint::Harness::Program };
        let harness = run.harness.unwrap_or(default);
        let settings = self.settings();
        let variables = &settings.shells.for_new_agent(None);
        let harness_config = HarnessConfig::new(
            caller,
            &settings.shells.providers(variables),
            harness,
            run.command.clone(),
            &run.agent,
            None,
        )?;
        self.0.fleet.admit(caller)?;
        let id = Uuid::new_v4().to_string();
        let image = self.0.image(caller, &mut container).await?;
        let guest = harness_config.guest(caller, &settings, variables, image.as_ref())?;
        let mut spec = container.spec(id.clone(), Files::Fresh)?;
        for mount in run.volume_mounts.iter().flatten() {
            spec.mounts.push(self.mount_volume(caller, mount)?);
        }
        let needs = guest.as_ref().map(|guest| (self.0.inference(caller, variables), &*guest.lend));
        let wanted = SandboxRequest {
            spec,
            caller,
            variables,
            container: &container,
            image,
            origin: None,
            guest: needs,
            kind: Use::Own,
        };
        let guard = self.acquired(&id, self.0.fleet.acquire(wanted)).await?;
        let started = match guest {
            Some(guest) => guest.launch.harness(guard.tool_context()).await,
            None => self.0.coder(caller, variables, &harness_config, Vec::new()).map_err(Failure::from).map(|coder| {
                Arc::new(TransientCoder::new(coder, guard.tool_context().clone(), guard.instance.ending.clone())) as _
            }),
        };
        match started {
            Ok(harness) => Ok(Joined { id, harness: guard.instance.harness.get_or_init(|| harness).clone(), guard }),
            Err(failure) => {
                guard.release().await;
                Err(failure)
            }
        }
    }

    pub async fn attach(&self, caller: &Caller, id: &str) -> Result<Joined> {
        if let Some(guard) = self.0.fleet.join(id, caller)
            && let Some(harness) = guard.instance.harness.get().cloned()
        {
            return Ok(Joined { id: id.into(), harness, guard });
        }
        let agent = self.agent(caller, id).await?;
        self.wait_until_started(&agent).await?;
        self.check_ready(caller, id).await?;
        let guard = self.acquire(caller, agent.id, Files::Kept, Use::Attach).await?;
        // Retiring ends the sandbox that is live then, which may have been before this guard was taken.
        self.check_ready(caller, id).await?;
        let id = agent.id.to_string();
        Ok(Joined { id, harness: Arc::new(Durable { host: self.clone(), caller: caller.clone(), agent }), guard })
    }

    pub(super) async fn check_ready(&self, caller: &Caller, id: &str) -> Result<()> {
        let state = state(&self.find(caller, id).await?)?;
        state.check_not_retired()?;
        match state.phase {
            Phase::Ready => Ok(()),
            _ if state.status.is_active() => {
                Err(Slug::AgentNotReady.because("the agent's first sandbox is not up yet: try again"))
            }
            // Its set-up failed or was stopped, and can be looked into.
            Phase::Filled => Ok(()),
            Phase::Empty | Phase::AwaitingUpload => {
                Err(invalid("the agent's first start ended before it had any files: resume it to start again"))
            }
        }
    }
}

/// The four verbs on a hosted agent, which go through its inbox.
struct Durable {
    host: Host,
    caller: Caller,
    agent: Agent,
}

impl Durable {
    async fn checked(&self, prompt: &str) -> Result<String> {
        let text = checked_text(prompt)?.to_owned();
        self.host.check_repository(&self.caller, &self.agent).await?;
        Ok(text)
    }
}

#[async_trait]
impl Harness for Durable {
    async fn run(&self, prompt: String) -> std::result::Result<Chunks, Failure> {
        let text = self.checked(&prompt).await?;
        let (chunks, mut unsent) = mpsc::channel(UNSENT_CHUNKS_MAX);
        self.host.0.ask(self.agent.id, Ask::RunLoop { text, chunks }).await?;
        Ok(stream::poll_fn(move |context| unsent.poll_recv(context)).boxed())
    }

    async fn schema(&self) -> std::result::Result<Bytes, Failure> {
        let context = AgentContext::new(self.host.0.clone(), self.agent.id, self.caller.id).await?;
        match (context.agent_spec.harness_config.schema(), &context.guest) {
            (None, Some(Ok(guest))) => {
                let guard =
                    self.host.acquired(&context.id.to_string(), context.acquire(Files::Kept, Use::Work)).await?;
                guest.launch.schema(guard.tool_context()).await
            }
            (schema, _) => Ok(schema.ok_or_else(|| invalid("the agent's program cannot be started"))?),
        }
    }

    async fn enqueue(&self, prompt: String) -> std::result::Result<PendingFate, Failure> {
        let text = self.checked(&prompt).await?;
        let (fate, known) = oneshot::channel();
        self.host.0.ask(self.agent.id, Ask::Enqueue { text, fate }).await?;
        let lost = |_| Failure::new("unavailable", "the message is stored, and the transcript will tell its fate");
        Ok(known.map(move |fate| fate.map_err(lost)).boxed())
    }

    async fn dequeue(&self) -> std::result::Result<bool, Failure> {
        Ok(self.host.0.ask(self.agent.id, Ask::Dequeue).await?.message.is_some())
    }
}
