//! What a scope of the channel protocol holds: a container that it ran, or one that it attached to.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use tokio::sync::{mpsc, oneshot};
use towline_agent::{Chunks, Coder, CoderSettings, Harness, PendingFate, Program, TransientCoder};
use towline_model::ModelId;
use towline_proxy::{Connection, Link};
use towline_sandbox::Files;
use towline_wire::Failure;
use towline_wire::api::{Agent, Slug, checked_text};
use towline_wire::endpoint::{self, Run};
use uuid::Uuid;

use super::files::leased;
use super::{Host, standing};
use crate::charter::{Asked, Container, choose_model, invalid};
use crate::fleet::{Lease, Use, Wanted};
use crate::ledger::Phase;
use crate::owner::{Ask, UNSENT_CHUNKS_MAX};
use crate::{Caller, Question, Result};

pub struct Joined {
    pub id: String,
    pub harness: Arc<dyn Harness>,
    lease: Lease,
}

impl Joined {
    pub fn link(&self) -> &Link {
        self.lease.link()
    }

    /// The container's database connections, unless a newer scope takes them.
    pub fn take_connections(&self, taker: mpsc::Sender<Connection>) {
        self.lease.life.caller.postgres.add(taker);
    }

    /// Its MCP requests, likewise.
    pub fn take_mcp(&self, taker: mpsc::Sender<Question>) {
        self.lease.life.caller.mcp.add(taker);
    }

    pub fn take_vault(&self, taker: mpsc::Sender<Question>) {
        self.lease.life.caller.vault.add(taker);
    }

    /// Says that the scope is in use, which puts parking off.
    pub fn touch(&self) {
        self.lease.life.touch();
    }

    /// Resolves when the container has died, or is being ended or parked.
    pub async fn ended(&self) {
        self.lease.life.ending.cancelled().await;
    }

    /// For the scope that ran the container, this ends it, and returns when nothing of it is left.
    pub async fn leave(self) {
        self.lease.release().await;
    }
}

enum Plan {
    Coder(CoderSettings, ModelId),
    Program(Option<Vec<String>>),
}

impl Host {
    pub async fn run(&self, caller: &Caller, run: &Run) -> std::result::Result<Joined, Failure> {
        let asked = Asked {
            image: Some(run.image.clone()),
            memory: Some(run.memory),
            disk: Some(run.disk),
            env: run.env.clone(),
            network: run.network.clone(),
            mounts: Vec::new(),
        };
        let mut container = Container::new(caller, asked)?;
        let plan = self.plan(caller, run, container.is_on_host())?;
        self.0.fleet.admit(caller)?;
        let (id, image) = (Uuid::new_v4().to_string(), self.0.image(caller, &mut container).await?);
        let entrypoint = image.as_ref().map(|image| image.entrypoint()).unwrap_or_default();
        if matches!(&plan, Plan::Program(command) if command.as_ref().unwrap_or(&entrypoint).is_empty()) {
            return Err(invalid("the image has no entrypoint: give a `command`, or the harness `coder`").into());
        }
        let mut spec = container.spec(id.clone(), Files::Fresh)?;
        for mount in run.volume_mounts.iter().flatten() {
            spec.mounts.push(self.mount_volume(caller, mount)?);
        }
        let wanted = Wanted { spec, caller, container: &container, image, origin: None, kind: Use::Own };
        let lease = leased(self.0.fleet.lease(wanted)).await?;
        let harness: Arc<dyn Harness> = match plan {
            Plan::Coder(settings, model) => {
                let coder = Coder::new(settings, model, self.0.models.clone(), self.0.sponsor(caller), Vec::new());
                Arc::new(TransientCoder::new(coder, lease.workbench().clone(), lease.life.ending.clone()))
            }
            Plan::Program(command) => {
                match Program::start(lease.link().clone(), &command.unwrap_or(entrypoint), &run.agent).await {
                    Ok(program) => Arc::new(program),
                    Err(failure) => {
                        lease.release().await;
                        return Err(failure);
                    }
                }
            }
        };
        Ok(Joined { id, harness: lease.life.harness.get_or_init(|| harness).clone(), lease })
    }

    fn plan(&self, caller: &Caller, run: &Run, on_host: bool) -> Result<Plan> {
        if let Some(member) = run.unserved_mounts() {
            return Err(invalid(format!("`{member}` is not served: leave it out, and write the files after the run")));
        }
        let default = if on_host { endpoint::Harness::Coder } else { endpoint::Harness::Program };
        match (run.harness.unwrap_or(default), run.command.clone()) {
            (endpoint::Harness::Coder, None) => {
                let mut settings = CoderSettings::parse(run.agent.get()).map_err(invalid)?;
                let model = choose_model(caller, &mut settings, &self.settings().providers)?;
                Ok(Plan::Coder(settings, model))
            }
            (endpoint::Harness::Coder, Some(_)) => Err(invalid(r#"`command` needs "harness":"program""#)),
            (endpoint::Harness::Program, command) => Ok(Plan::Program(command)),
            _ => Err(invalid("this server has the harnesses `coder` and `program`: choose one of them")),
        }
    }

    pub async fn attach(&self, caller: &Caller, id: &str) -> Result<Joined> {
        if let Some(lease) = self.0.fleet.join(id, caller)
            && let Some(harness) = lease.life.harness.get().cloned()
        {
            return Ok(Joined { id: id.into(), harness, lease });
        }
        let agent = self.agent(caller, id).await?;
        self.wait_until_started(&agent).await?;
        self.check_ready(caller, id).await?;
        let lease = self.lease(caller, agent.id, Files::Kept, Use::Attach).await?;
        // Retiring ends the sandbox that is live then, which may have been before this lease.
        self.check_ready(caller, id).await?;
        let id = agent.id.to_string();
        Ok(Joined { id, harness: Arc::new(Durable { host: self.clone(), caller: caller.clone(), agent }), lease })
    }

    pub(super) async fn check_ready(&self, caller: &Caller, id: &str) -> Result<()> {
        let standing = standing(&self.find(caller, id).await?)?;
        standing.check_not_retired()?;
        if standing.phase != Phase::Ready {
            return Err(Slug::AgentNotReady.because("the agent's first sandbox is not up yet: try again"));
        }
        Ok(())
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
        let (text, (chunks, mut unsent)) = (self.checked(&prompt).await?, mpsc::channel(UNSENT_CHUNKS_MAX));
        self.host.0.ask(self.agent.id, Ask::RunLoop { text, chunks }).await?;
        Ok(stream::poll_fn(move |context| unsent.poll_recv(context)).boxed())
    }

    async fn schema(&self) -> std::result::Result<Bytes, Failure> {
        Ok(CoderSettings::schema())
    }

    async fn enqueue(&self, prompt: String) -> std::result::Result<PendingFate, Failure> {
        let (text, (fate, known)) = (self.checked(&prompt).await?, oneshot::channel());
        self.host.0.ask(self.agent.id, Ask::Enqueue { text, fate }).await?;
        let lost = |_| Failure::new("unavailable", "the message is stored, and the transcript will tell its fate");
        Ok(known.map(move |fate| fate.map_err(lost)).boxed())
    }

    async fn dequeue(&self) -> std::result::Result<bool, Failure> {
        Ok(self.host.0.ask(self.agent.id, Ask::Dequeue).await?.message.is_some())
    }
}
