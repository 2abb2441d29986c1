//! Gathers what an agent needs to work: its spec, image, keys and harness. From there [`AgentContext::open`] is the one
//! way to a sandbox, for hosted agents and for the containers of the channel protocol alike.

mod allowance;
mod check_out;
mod context;
mod model_gateway;
mod personal;
mod preparation;
mod project;
mod surroundings;

use std::sync::{Arc, OnceLock};

use tokio::sync::mpsc;
use towline_accounts::{Accounts, Caller};
use towline_cluster::Cluster;
use towline_harness::{EndedJob, Harness, ToolContext};
use towline_model::Models;
use towline_refusal::Result;
use towline_settings::LiveSettings;
use towline_settings::shells::AgentVariables;
use towline_store::Store;
use towline_wire::api::{AccountId, AgentId};
use towline_workspaces::{
    Dependencies, Images, Occupant, Origin, Pushes, Repositories, Repository, Source, Use, WorkspaceId, branch,
};

pub(crate) use self::context::AgentContext;
pub(crate) use self::surroundings::git_state;
use crate::agent_spec::{AgentSpec, workspace_of};
use crate::attachments::Attachments;
use crate::variables::Variables;

pub(crate) type Workspaces = towline_workspaces::Workspaces<Runner>;
pub(crate) type SandboxGuard = towline_workspaces::SandboxGuard<Runner>;

/// What runs an agent in one live sandbox.
pub(crate) struct Runner {
    pub tool_context: Arc<ToolContext>,
    /// Set for a container of the channel protocol, for the scopes that attach to it.
    pub harness: OnceLock<Arc<dyn Harness>>,
    pub baseline: towline_workspaces::Baseline,
}

impl Occupant for Runner {
    fn has_running_job(&self) -> bool {
        self.tool_context.has_running_job()
    }

    fn has_guest(&self) -> bool {
        self.tool_context.has_guest()
    }
}

pub(crate) struct Launcher {
    pub store: Store,
    pub cluster: Arc<Cluster>,
    pub settings: Arc<LiveSettings>,
    pub accounts: Arc<Accounts>,
    pub variables: Arc<Variables>,
    pub images: Arc<Images>,
    pub repositories: Arc<Repositories>,
    pub dependencies: Arc<Dependencies>,
    pub workspaces: Arc<Workspaces>,
    pub models: Models,
    pub attachments: Arc<Attachments>,
    /// Told of each hosted agent's background job that ends.
    pub ended_jobs: mpsc::UnboundedSender<(AgentId, EndedJob)>,
}

impl Launcher {
    /// The context of a hosted agent. The first time, this pulls its image.
    pub async fn load(self: &Arc<Self>, id: AgentId, account: AccountId) -> Result<AgentContext> {
        let caller = self.accounts.by_id(account).await?;
        let spec = AgentSpec::load(&self.store, id).await?;
        let variables = self.variables.open(id, spec.variables.as_ref()).await?;
        let was_pinned = spec.container.digest.is_some();
        let context = self.context(id, workspace_of(id), caller, spec, variables).await?;
        if context.spec.container.digest.is_some() && !was_pinned {
            context.save_spec().await?;
        }
        Ok(context)
    }

    pub async fn context(
        self: &Arc<Self>,
        id: AgentId,
        workspace: WorkspaceId,
        caller: Caller,
        mut spec: AgentSpec,
        variables: AgentVariables,
    ) -> Result<AgentContext> {
        let image = self.images.pin(&caller, &mut spec.container).await?;
        let guest =
            spec.harness_config.guest(&caller, &self.settings.current(), &variables, image.as_ref()).transpose();
        let launcher = self.clone();
        Ok(AgentContext { launcher, id, workspace, caller, spec, variables, guest, image, volumes: Vec::new() })
    }

    /// The agent's sandbox, which is woken if it is parked.
    pub async fn wake(self: &Arc<Self>, id: AgentId, account: AccountId) -> Result<SandboxGuard> {
        match self.workspaces.if_live(workspace_of(id)) {
            Some(guard) => Ok(guard),
            None => self.load(id, account).await?.open_for_request(Source::AsItWas, Use::Work).await,
        }
    }

    /// The agent's repository, if that is on GitHub.
    pub fn origin(&self, caller: &Caller, id: AgentId, spec: &AgentSpec) -> Option<Arc<Origin>> {
        let Some(Repository::GitHub(name)) = &spec.repository else { return None };
        Some(Arc::new(Origin {
            repositories: self.repositories.clone(),
            caller: caller.clone(),
            name: name.clone(),
            branch: branch(id),
            pushes: Pushes::new(self.store.clone(), id),
            base: spec.base.clone(),
            title: spec.title.clone(),
        }))
    }
}
