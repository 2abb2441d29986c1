//! Stopping, resuming, changing, retiring and erasing agents.

use std::sync::Arc;

use towline_accounts::{Accounts, Caller, IsOwner};
use towline_cluster::Cluster;
use towline_refusal::{Result, invalid};
use towline_settings::shells::is_toolchain;
use towline_settings::{OpenError, Reserve};
use towline_store::Store;
use towline_wire::api::{self, AccountId, Agent, AgentChange, AgentId, ModelChange};

use super::start::TITLE_CHARS_MAX;
use crate::actor::{Actors, Ask};
use crate::agent_spec::{AgentSpec, check_length, workspace_of};
use crate::attachments::Attachments;
use crate::feed::{Feeds, News};
use crate::harness_config::HarnessConfig;
use crate::launcher::Workspaces;
use crate::ledger::show;
use crate::variables::Variables;

pub struct Controls {
    pub(crate) store: Store,
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) accounts: Arc<Accounts>,
    pub(crate) variables: Arc<Variables>,
    pub(crate) actors: Arc<Actors>,
    pub(crate) feeds: Arc<Feeds>,
    pub(crate) workspaces: Arc<Workspaces>,
    pub(crate) reserve: Arc<Reserve>,
    pub(crate) attachments: Arc<Attachments>,
}

impl Controls {
    pub async fn stop(&self, agent: &Agent) -> Result<Agent> {
        let _room = self.reserve.borrow();
        Ok(self.actors.ask(agent.id, Ask::Stop).await?.agent)
    }

    pub async fn resume(&self, agent: &Agent) -> Result<Agent> {
        Ok(self.actors.ask(agent.id, Ask::Resume).await?.agent)
    }

    pub async fn change(&self, caller: &Caller, agent: &Agent, mut change: AgentChange) -> Result<Agent> {
        if change == AgentChange::default() || change.model.as_ref().is_some_and(|model| model.trim().is_empty()) {
            return Err(invalid("give a `model`, an `effort`, a `title`, `archived` or `seen`"));
        }
        change.title = change.title.map(|title| title.trim().to_owned());
        check_length("title", change.title.as_deref(), TITLE_CHARS_MAX)?;
        let mut model = ModelChange::default();
        model.model = change.model.take();
        model.effort = change.effort.take();
        let harness_config = match model == ModelChange::default() {
            true => None,
            false => Some(self.with_model(caller, agent, model).await?.into()),
        };
        Ok(self.actors.ask(agent.id, Ask::Change(change, harness_config)).await?.agent)
    }

    async fn with_model(&self, caller: &Caller, agent: &Agent, change: ModelChange) -> Result<HarnessConfig> {
        let spec = AgentSpec::load(&self.store, agent.id).await?;
        let variables = self.variables.open(agent.id, spec.variables.as_ref()).await?;
        let providers = self.variables.providers(caller, &variables).await?;
        let changed = spec.harness_config.changed(caller, &providers, change)?;
        let is_shell = |config: &HarnessConfig| config.model().as_deref() == Some("shell");
        // `shell` forgets earlier turns as it goes.
        if is_shell(&changed) && !is_shell(&spec.harness_config) {
            return Err(invalid("a conversation cannot go on with `shell`: run commands with `towline exec`"));
        }
        Ok(changed)
    }

    pub async fn retire(self: &Arc<Self>, &Agent { id, .. }: &Agent) -> Result<Agent> {
        let this = self.clone();
        let retiring = async move {
            let agent = this.actors.ask(id, Ask::Retire).await?.agent;
            this.workspaces.end(workspace_of(id)).await;
            Ok(agent)
        };
        self.actors.run_to_end(retiring).await
    }

    /// The record goes first, and leaves a note by which the next start removes files that a crash has left.
    pub async fn erase(self: &Arc<Self>, &Agent { id, .. }: &Agent) -> Result<()> {
        let this = self.clone();
        let erasing = async move {
            let _room = this.reserve.borrow();
            let account = this.store.erase_agent(id).await?;
            account.into_iter().for_each(|account| this.actors.account_feeds.announce(account, id));
            this.feeds.announce(id, || News::Stale);
            this.cluster.notify_commit(id);
            // The answer is that the agent is gone.
            this.actors.ask(id, Ask::Leave).await.ok();
            this.workspaces.end(workspace_of(id)).await;
            this.finish_erasure(id).await;
            this.attachments.remove_unused().await;
            if let Err(error) = this.store.shrink().await {
                tracing::warn!("the store keeps its size until the next erasure: {error}");
            }
            Ok(())
        };
        self.actors.run_to_end(erasing).await
    }

    /// Deletes an erased agent's files. What fails now is tried again by the next sweep.
    pub(crate) async fn finish_erasure(&self, agent: AgentId) {
        let finished = async {
            self.workspaces.remove(workspace_of(agent)).await?;
            Ok::<_, OpenError>(self.store.finish_erasure(agent, &self.cluster.me().place).await?)
        };
        if let Err(error) = finished.await {
            tracing::warn!("the files of erased agent {agent} are left for the next start: {error}");
        }
    }

    /// Revokes its token, closes its sockets and retires its agents that are at work.
    pub async fn delete_account(self: &Arc<Self>, owner: IsOwner, id: &str) -> Result<()> {
        let this = self.clone();
        let id = id.to_owned();
        self.actors.run_to_end(async move { this.dismiss(this.accounts.revoke(owner, &id).await?).await }).await
    }

    /// Closes a revoked account's sockets, and ends the work of its agents that no other replica owns.
    pub(crate) async fn dismiss(&self, account: AccountId) -> Result<()> {
        self.accounts.revocation(account).cancel();
        for record in self.store.all_agents(account).await? {
            if (self.cluster.owns(&record) || self.cluster.may_claim(&record)) && show(&record).status.is_active() {
                self.actors.ask(record.id, Ask::Retire).await?;
            }
            self.workspaces.end(workspace_of(record.id)).await;
        }
        Ok(())
    }

    /// As if the agent had been started with these. A live sandbox that they would change is parked.
    pub async fn set_variables(&self, caller: &Caller, agent: &Agent, given: api::Variables) -> Result<()> {
        let variables = self.variables.for_new_agent(caller, Some(&given.variables))?;
        if agent.status.is_active() {
            return Err(invalid("the agent is at work: stop it first"));
        }
        let mut agent_spec = AgentSpec::load(&self.store, agent.id).await?;
        let before = self.variables.open(agent.id, agent_spec.variables.as_ref()).await?;
        agent_spec.variables = Some(self.variables.replace(agent.id, &variables).await?);
        agent_spec.save(&self.store, &self.cluster, agent.id).await?;
        let has_other_tools =
            variables.own.iter().any(|(name, value)| is_toolchain(name) && before.own.get(name) != Some(value));
        // A guest's gateway was made with the old addresses.
        if has_other_tools || agent_spec.harness_config.is_guest() {
            self.workspaces.end(workspace_of(agent.id)).await;
        }
        Ok(())
    }
}
