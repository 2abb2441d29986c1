//! One agent with all that it needs to work, and the opening of its workspace.

use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::io::AsyncRead;
use tokio::time::timeout;
use towline_accounts::Caller;
use towline_checkout::Checkout;
use towline_harness::{Coder, Entry, ModelAccess, RefusedHosts, SandboxInfo, ToolContext};
use towline_link::Link;
use towline_model::Api;
use towline_refusal::{Result, invalid, unavailable};
use towline_runtime::Mount;
use towline_settings::shells::AgentVariables;
use towline_versions::Upload;
use towline_wire::api::{AgentId, FailureReason, Slug, TurnFailure};
use towline_workspaces::{
    Baseline, Checkpointer, Cloning, Error, Gateways, Image, OpenRequest, Source, Use, WorkspaceId, branch,
    services_url,
};

use super::allowance::Allowance;
use super::model_gateway::{self, ModelGateway};
use super::project::{OriginPublisher, ProjectFiles};
use super::{Launcher, Runner, SandboxGuard};
use crate::agent_spec::{AgentSpec, workspace_of};
use crate::attachments::Attached;
use crate::harness_config::{Guest, HarnessConfig};
use crate::ledger::Briefing;

/// How long a request waits for a place among the live sandboxes.
const ROOM_WAIT_MAX: Duration = Duration::from_secs(30);

pub(crate) struct AgentContext {
    pub(super) launcher: Arc<Launcher>,
    pub id: AgentId,
    pub workspace: WorkspaceId,
    pub caller: Caller,
    pub spec: AgentSpec,
    pub variables: AgentVariables,
    /// `None` for `coder`. A guest that has been uninstalled is an error: its turns fail, but its files can be had.
    pub guest: Option<Result<Guest>>,
    pub(super) image: Option<Image>,
    pub volumes: Vec<Mount>,
}

impl AgentContext {
    /// Waits for as long as every live sandbox is at work.
    pub async fn open(&self, source: Source, kind: Use) -> std::result::Result<SandboxGuard, Error> {
        let Launcher { settings, cluster, workspaces, models, .. } = &*self.launcher;
        let container = self.spec.container.clone();
        let guest = self.guest.iter().flatten().next();
        let gateway = guest.map(|_| ModelGateway::new(models.clone(), self.model_access(), self.caller.clone()));
        let services = services_url(&settings.current());
        // Whoever sets a provider's address or key means to use their own.
        let is_unset = |pair: &[(&str, String); 2]| pair.iter().all(|(name, _)| !container.env.contains_key(*name));
        let providers =
            model_gateway::variables(&services).into_iter().filter(|pair| guest.is_some() && is_unset(pair));
        let refused = Arc::new(RefusedHosts::default());
        let origin = self.launcher.origin(&self.caller, self.id, &self.spec);
        let request = OpenRequest {
            id: self.workspace,
            source,
            branch: self.spec.is_fork.then(|| branch(self.id)),
            kind,
            caller: self.caller.clone(),
            // Read at the last moment, so that a replica which has been frozen starts nothing when it thaws.
            fence: match self.workspace {
                WorkspaceId::Lasting(_) => {
                    cluster.fence(self.id).await.map_err(|refusal| Error::NotUp(refusal.message))?
                }
                WorkspaceId::Temporary(_) => 0,
            },
            image: self.image.clone(),
            volumes: self.volumes.clone(),
            dependencies: self.launcher.dependencies.folder_of(&container)?,
            variables: self.variables.clone(),
            lend: guest.map(|guest| guest.lend.clone()).unwrap_or_default(),
            origin: origin.clone(),
            services: gateway.clone().map(|gateway| gateway.router(&container.network)).unwrap_or_default(),
            env: providers.flatten().map(|(name, value)| (name.into(), value)).collect(),
            on_refused_host: {
                let refused = refused.clone();
                Arc::new(move |host| refused.add(host))
            },
            container: container.clone(),
        };
        let system_is_writable = self.image.is_some();
        let is_lasting = !self.workspace.is_temporary();
        let baseline = self.spec.baseline;
        let store = self.launcher.store.clone();
        let agent = self.id;
        let ended_jobs = self.launcher.ended_jobs.clone();
        let attachments = Arc::new(Attached {
            attachments: self.launcher.attachments.clone(),
            account: self.caller.id,
            agent: is_lasting.then_some(agent),
        });
        let occupy = move |link: &Link, gateways: &Gateways, checkpointer: &Arc<Checkpointer>| {
            if let Some(gateway) = gateway.as_ref().filter(|_| is_lasting) {
                gateway.checkpointer.set(Arc::downgrade(checkpointer)).ok();
            }
            let info = SandboxInfo {
                network: container.network,
                system_is_writable,
                refused,
                relay: gateways.relay.clone(),
                publisher: origin.map(|origin| {
                    Arc::new(OriginPublisher { origin, checkpointer: checkpointer.clone(), store, agent }) as _
                }),
                project: Arc::new(ProjectFiles(checkpointer.clone())),
                services,
                attachments,
                on_job_end: Arc::new(move |job| {
                    if is_lasting {
                        ended_jobs.send((agent, job)).ok();
                    }
                }),
                step_barrier: gateway.as_ref().map(|gateway| gateway.step_barrier.clone()).unwrap_or_default(),
                meter: gateway.map(|gateway| gateway.meter.clone()).unwrap_or_default(),
            };
            Runner { tool_context: ToolContext::new(link.clone(), info), harness: OnceLock::new(), baseline }
        };
        workspaces.open(request, occupy).await
    }

    /// As [`Self::open`], for a client who waits. Once the sandbox has its place, the runtime bounds its start.
    pub async fn open_for_request(&self, source: Source, kind: Use) -> Result<SandboxGuard> {
        let mut opening = pin!(self.open(source, kind));
        loop {
            return match timeout(ROOM_WAIT_MAX, &mut opening).await {
                Ok(Ok(guard)) => {
                    guard.checkpointer().filled().await;
                    Ok(guard)
                }
                Ok(Err(error @ Error::Invalid(_))) => Err(invalid(error)),
                Ok(Err(error)) => Err(Slug::Unavailable.because(error)),
                Err(_) if self.launcher.workspaces.is_live(self.workspace) => continue,
                Err(_) => {
                    Err(Slug::TooMany.because("every live sandbox is at work: wait for one to finish, or stop one"))
                }
            };
        }
    }

    /// Clones the agent's repository, if it has one.
    pub async fn fetch(&self, reference: Option<&str>) -> Result<Option<Checkout>> {
        let Some(repository) = &self.spec.repository else { return Ok(None) };
        let author = self.spec.author.clone();
        let disk_bytes = self.spec.container.disk;
        let cloning = Cloning { agent: self.id, caller: &self.caller, repository, reference, author, disk_bytes };
        self.launcher.repositories.fetch(cloning).await.map(Some)
    }

    /// Reads an archive into the store. With `base`, it has only what differs from the first files of that agent.
    pub async fn receive(&self, base: Option<AgentId>, archive: impl AsyncRead + Unpin) -> Result<Upload> {
        let fence = self.launcher.cluster.fence(self.id).await?;
        let base = base.map(|base| workspace_of(base).to_string());
        let versions = &self.launcher.workspaces.versions;
        let workspace = self.workspace.to_string();
        Ok(versions
            .receive(self.caller.id, &workspace, fence, base.as_deref(), self.spec.container.disk, archive)
            .await?)
    }

    /// Call it while the sandbox is live. If it fails, a later turn tries again.
    pub async fn pin_default_image(&mut self) {
        if let Ok(true) = self.launcher.images.pin_running(&mut self.spec.container, self.workspace).await {
            self.save_spec().await.ok();
        }
    }

    /// For an agent from release 0.1.0 that gets its files only now.
    pub async fn become_versioned(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.spec.baseline, Baseline::Present) != Baseline::Present {
            self.save_spec().await?;
        }
        Ok(())
    }

    pub fn coder(&self, briefing: &Briefing, history: Vec<Entry>) -> Result<Coder> {
        let (HarnessConfig::Coder(settings), Some(model)) =
            (&self.spec.harness_config, self.spec.harness_config.model())
        else {
            return Err(unavailable("the agent is not the built-in one"));
        };
        let models = self.launcher.models.clone();
        Ok(Coder::new(
            settings.clone(),
            model.parse().map_err(unavailable)?,
            models,
            self.model_access(),
            self.surroundings(briefing),
            history,
        ))
    }

    /// For the user, if the agent's model cannot be given the effort that was asked for.
    pub fn effort_remark(&self) -> Option<String> {
        self.spec.harness_config.effort_remark(&self.model_access().providers())
    }

    fn model_access(&self) -> Arc<dyn ModelAccess> {
        Arc::new(Allowance {
            caller: self.caller.clone(),
            variables: self.variables.clone(),
            plan: self.launcher.variables.chatgpt.plan(&self.caller),
            store: self.launcher.store.clone(),
            settings: self.launcher.settings.clone(),
        })
    }

    pub async fn save_spec(&self) -> Result<()> {
        self.spec.save(&self.launcher.store, &self.launcher.cluster, self.id).await
    }

    /// Release 0.1.0 stored no variables. Such an agent keeps the first that let it call its model.
    pub async fn keep_variables(&mut self) -> Result<()> {
        let suffice = |model: String| {
            self.launcher.settings.current().shells.providers(&self.variables).choose(Some(&model)).is_ok()
        };
        if self.spec.variables.is_none() && self.spec.harness_config.model().is_none_or(suffice) {
            self.spec.variables = Some(self.launcher.variables.replace(self.id, &self.variables).await?);
            self.save_spec().await?;
        }
        Ok(())
    }

    /// Adds to a model's failure how to give the agent another model or address, where that might help.
    pub fn with_advice(&self, mut failure: TurnFailure) -> TurnFailure {
        let id = &self.id.to_string()[..8];
        if failure.reason == FailureReason::Model && failure.message.contains(" 404") {
            failure.message += &format!("\nIf the model's name is wrong, `towline model {id} NAME` changes it.");
        }
        let model = self.spec.harness_config.model().and_then(|model| model.parse().ok());
        let Some((api, _)) = model.as_ref().and_then(Api::of) else { return failure };
        let shells = &self.launcher.settings.current().shells;
        let setting = api.url_setting();
        let is_blamed = self.variables.own.contains_key(setting) && failure.message.contains(setting);
        let differs = shells.address(api, &self.variables) != shells.address(api, &shells.for_new_agent(None));
        if failure.reason == FailureReason::Model && self.caller.is_owner() && (is_blamed || differs) {
            failure.message += &format!(
                "\nThis agent keeps the {setting} that it was started with. `towline resume --this-shell {id}` gives \
                 it that of your shell."
            );
        }
        failure
    }
}
