//! A hosted agent, with all that it takes to start its sandbox.

use std::sync::Arc;

use towline_embedded::{Error, Files};
use towline_model::Api;
use towline_wire::api::{AccountId, AgentId, FailureReason, TurnFailure};

use crate::agent_spec::AgentSpec;
use crate::fleet::{Image, SandboxGuard, SandboxRequest, Use};
use crate::harness_config::Guest;
use crate::host::Shared;
use crate::origin::{self, Origin};
use crate::repository::Repository;
use crate::settings::shells::AgentVariables;
use crate::{Caller, Result, unavailable};

pub(crate) struct AgentContext {
    pub shared: Arc<Shared>,
    pub id: AgentId,
    pub caller: Caller,
    pub agent_spec: AgentSpec,
    pub variables: AgentVariables,
    pub guest: Option<Result<Guest>>,
    image: Option<Image>,
}

impl AgentContext {
    /// The first time, this pulls the agent's image.
    pub async fn new(shared: Arc<Shared>, id: AgentId, account: AccountId) -> Result<Self> {
        let caller = shared.accounts.by_id(account).await?;
        let mut agent_spec = shared.agent_spec(id).await?;
        let pinned = agent_spec.container.digest.is_some();
        let image = shared.image(&caller, &mut agent_spec.container).await?;
        let variables = shared.open_variables(id, &agent_spec).await?;
        // An agent that has been uninstalled since fails its turns, but its files can still be had.
        let guest = agent_spec
            .harness_config
            .guest(&caller, &shared.settings.current(), &variables, image.as_ref())
            .transpose();
        let context = Self { shared, id, caller, agent_spec, variables, guest, image };
        if context.agent_spec.container.digest.is_some() && !pinned {
            context.store_agent_spec().await?;
        }
        Ok(context)
    }

    /// An agent that an earlier release stored keeps the variables of the first turn that they suffice for.
    pub async fn keep_variables(&mut self) -> Result<()> {
        let suffice = |model: String| {
            self.shared.settings.current().shells.providers(&self.variables).choose(Some(&model)).is_ok()
        };
        if self.agent_spec.variables.is_none() && self.agent_spec.harness_config.model().is_none_or(suffice) {
            self.shared.store_variables(self.id, &mut self.agent_spec, &self.variables).await?;
        }
        Ok(())
    }

    /// A model's failure may be mended by another address, which this agent would not take from a shell unasked.
    pub fn with_advice(&self, mut failure: TurnFailure) -> TurnFailure {
        let model = self.agent_spec.harness_config.model().and_then(|model| model.parse().ok());
        let Some((api, _)) = model.as_ref().and_then(Api::of) else { return failure };
        let shells = &self.shared.settings.current().shells;
        let setting = api.url_setting();
        let is_blamed = self.variables.own.contains_key(setting) && failure.message.contains(setting);
        let differs = shells.address(api, &self.variables) != shells.address(api, &shells.for_new_agent(None));
        if failure.reason == FailureReason::Model && self.caller.is_owner() && (is_blamed || differs) {
            let id = &self.id.to_string()[..8];
            failure.message += &format!(
                "\nThis agent keeps the {setting} that it was started with. `towline resume --this-shell {id}` gives \
                 it that of your shell."
            );
        }
        failure
    }

    pub async fn store_agent_spec(&self) -> Result<()> {
        let agent_spec = serde_json::to_string(&self.agent_spec).map_err(unavailable)?;
        self.shared
            .store
            .amend_agent_spec(self.id, self.shared.fence(self.id).await?, &agent_spec)
            .await
            .map_err(unavailable)
    }

    pub async fn acquire(&self, files: Files, kind: Use) -> std::result::Result<SandboxGuard, Error> {
        let container = &self.agent_spec.container;
        let mut spec = container.spec(self.id.to_string(), files).map_err(|refusal| Error::Invalid(refusal.message))?;
        // Asked at the last moment, so that a replica which has been frozen starts nothing when it thaws.
        spec.fence = self.shared.fence(self.id).await.map_err(|refusal| Error::NotUp(refusal.message))?;
        let origin = self.shared.origin(&self.caller, self.id, &self.agent_spec);
        let guest = self
            .guest
            .iter()
            .flatten()
            .next()
            .map(|guest| (self.shared.inference(&self.caller, &self.variables), &*guest.lend));
        self.shared
            .fleet
            .acquire(SandboxRequest {
                spec,
                guest,
                caller: &self.caller,
                variables: &self.variables,
                container,
                image: self.image.clone(),
                origin,
                kind,
            })
            .await
    }
}

impl Shared {
    pub(crate) fn origin(&self, caller: &Caller, id: AgentId, agent_spec: &AgentSpec) -> Option<Arc<Origin>> {
        let Some(Repository::GitHub(name)) = &agent_spec.repository else { return None };
        Some(Arc::new(Origin {
            repositories: self.repositories.clone(),
            caller: caller.clone(),
            name: name.clone(),
            branch: origin::branch(id),
            pushes: origin::Pushes::new(self.store.clone(), id),
            base: agent_spec.base.clone(),
            title: agent_spec.title.clone(),
        }))
    }
}
