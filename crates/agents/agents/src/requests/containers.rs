//! What a scope of the channel protocol holds: a container that it ran, or one that it attached to.

mod hosted;
mod in_memory;

use std::sync::Arc;

use tokio::sync::mpsc;
use towline_accounts::Caller;
use towline_harness::{CoderSettings, Harness};
use towline_link::{Connection, Link};
use towline_refusal::{Result, invalid};
use towline_wire::Failure;
use towline_wire::api::AgentId;
use towline_wire::endpoint::{self, Run};
use towline_workspaces::{Container, ContainerRequest, Question, Source, Use, Volumes, WorkspaceId};
use uuid::Uuid;

use self::hosted::HostedAgent;
use self::in_memory::InMemoryAgent;
use super::{Agents, Messages, Work};
use crate::actor::Actors;
use crate::agent_spec::AgentSpec;
use crate::checkpoint_lookup::find_checkpoint;
use crate::harness_config::HarnessConfig;
use crate::launcher::{Launcher, SandboxGuard};

pub struct Joined {
    pub id: String,
    pub harness: Arc<dyn Harness>,
    guard: SandboxGuard,
}

impl Joined {
    pub fn link(&self) -> &Link {
        self.guard.link()
    }

    /// Sends the container's database connections to `handler`, until a newer scope asks for them.
    pub fn take_connections(&self, handler: mpsc::Sender<Connection>) {
        self.guard.gateways().postgres.add(handler);
    }

    /// The same for its MCP requests.
    pub fn take_mcp(&self, handler: mpsc::Sender<Question>) {
        self.guard.gateways().mcp.add(handler);
    }

    pub fn take_vault(&self, handler: mpsc::Sender<Question>) {
        self.guard.gateways().vault.add(handler);
    }

    /// Says that the scope is in use, which puts parking off.
    pub fn touch(&self) {
        self.guard.touch();
    }

    /// Resolves when the container has died, or is being ended or parked.
    pub async fn ended(&self) {
        self.guard.ending().cancelled().await;
    }

    /// For the scope that ran the container, this ends it, and returns when nothing of it is left.
    pub async fn leave(self) {
        self.guard.release().await;
    }
}

pub struct Containers {
    pub(crate) launcher: Arc<Launcher>,
    pub(crate) volumes: Arc<Volumes>,
    pub(crate) agents: Arc<Agents>,
    pub(crate) actors: Arc<Actors>,
    pub(crate) messages: Arc<Messages>,
    pub(crate) work: Arc<Work>,
}

impl Containers {
    pub async fn run(&self, caller: &Caller, run: &Run) -> std::result::Result<Joined, Failure> {
        let asked = ContainerRequest {
            image: Some(run.image.clone()),
            memory: Some(run.memory),
            disk: Some(run.disk),
            env: run.env.clone(),
            network: run.network.clone(),
            mounts: Vec::new(),
        };
        let container = Container::new(caller, asked)?;
        if let Some(member) = run.unserved_mounts() {
            return Err(
                invalid(format!("`{member}` is not served: leave it out, and write the files after the run")).into()
            );
        }
        let default = if container.is_on_host() { endpoint::Harness::Coder } else { endpoint::Harness::Program };
        let harness = run.harness.unwrap_or(default);
        let settings = self.launcher.settings.current();
        let variables = settings.shells.for_new_agent(None);
        let harness_config = HarnessConfig::new(
            caller,
            &self.launcher.variables.providers(caller, &variables).await?,
            harness,
            run.command.clone(),
            &run.agent,
            None,
        )?;
        self.launcher.workspaces.admit(caller)?;
        let id = Uuid::new_v4();
        let spec = AgentSpec::new(String::new(), container, harness_config);
        let mut context =
            self.launcher.context(AgentId(id), WorkspaceId::Temporary(id), caller.clone(), spec, variables).await?;
        let guest = context.guest.as_ref().map(|guest| guest.as_ref().map_err(Clone::clone)).transpose()?;
        for mount in run.volume_mounts.iter().flatten() {
            context.volumes.push(self.volumes.mount(caller, mount)?);
        }
        let guard = context.open_for_request(Source::Empty, Use::Own).await?;
        let runner = guard.occupant();
        let started = match guest {
            Some(guest) => guest.launch.harness(&runner.tool_context).await,
            None => context.coder(&Default::default(), Vec::new()).map_err(Failure::from).map(|coder| {
                Arc::new(InMemoryAgent::new(coder, runner.tool_context.clone(), guard.ending().clone())) as _
            }),
        };
        match started {
            Ok(harness) => {
                Ok(Joined { id: id.to_string(), harness: runner.harness.get_or_init(|| harness).clone(), guard })
            }
            Err(failure) => {
                guard.release().await;
                Err(failure)
            }
        }
    }

    /// A container with the files of an agent's checkpoint, which ends with its scope.
    async fn copy_of(&self, caller: &Caller, agent: &str, checkpoint: &str) -> Result<Joined> {
        let agent = self.agents.get(caller, agent).await?;
        let number =
            checkpoint.parse().map_err(|_| invalid(format!("{checkpoint:?} is not the number of a checkpoint")))?;
        let checkpoint = find_checkpoint(&self.launcher.store, agent.id, number).await?;
        self.launcher.workspaces.admit(caller)?;
        let id = Uuid::new_v4();
        let mut context = self.launcher.load(agent.id, caller.id).await?;
        let source =
            Source::Version(std::mem::replace(&mut context.workspace, WorkspaceId::Temporary(id)), checkpoint.version);
        // Nothing that happens in the copy may reach the agent's branch, or call its model.
        context.spec.repository = None;
        context.guest = None;
        context.spec.harness_config =
            HarnessConfig::Coder(CoderSettings { model: Some("shell".into()), ..CoderSettings::default() });
        let guard = context.open_for_request(source, Use::Own).await?;
        let runner = guard.occupant();
        let harness = Arc::new(InMemoryAgent::new(
            context.coder(&Default::default(), Vec::new())?,
            runner.tool_context.clone(),
            guard.ending().clone(),
        ));
        Ok(Joined { id: id.to_string(), harness: runner.harness.get_or_init(|| harness).clone(), guard })
    }

    pub async fn attach(self: &Arc<Self>, caller: &Caller, id: &str) -> Result<Joined> {
        if let Some((agent, checkpoint)) = id.split_once('@') {
            return self.copy_of(caller, agent, checkpoint).await;
        }
        if let Ok(uuid) = id.parse()
            && let Some(guard) = self.launcher.workspaces.join(WorkspaceId::Temporary(uuid), caller)
            && let Some(harness) = guard.occupant().harness.get().cloned()
        {
            return Ok(Joined { id: uuid.to_string(), harness, guard });
        }
        let agent = self.agents.get(caller, id).await?;
        let guard = self.work.enter(caller, &agent, Use::Attach).await?;
        let id = agent.id.to_string();
        Ok(Joined {
            id,
            harness: Arc::new(HostedAgent { containers: self.clone(), caller: caller.clone(), agent }),
            guard,
        })
    }
}
