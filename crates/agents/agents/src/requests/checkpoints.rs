//! Listing an agent's checkpoints, rewinding it, and forking it.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use towline_accounts::Caller;
use towline_refusal::{Result, invalid, no_such_agent, still_starting, unavailable};
use towline_wire::api::{
    AccountId, Agent, AgentId, AgentList, Attachment, Attempt, CheckpointList, CheckpointQuery, Fork, ForkOf,
    ModelChange, Rewind, checked_text,
};
use uuid::Uuid;

use super::{Agents, Starter};
use crate::actor::{Actors, Ask};
use crate::agent_spec::{AgentSpec, OtherAttempts, check_key};
use crate::checkpoint_lookup::find_checkpoint;
use crate::feed::Feeds;
use crate::launcher::Launcher;
use crate::ledger::{Phase, StoredCheckpoint, WorkCount, show};
use crate::work_count::count_work;

const LIST_CHECKPOINTS_MAX: u64 = 1_000;

/// How long a fork or a save, and a listing, wait for a checkpoint whose files are being stored.
const CAPTURE_WAIT_MAX: Duration = Duration::from_secs(100);
const LIST_WAIT_MAX: Duration = Duration::from_secs(10);

pub struct Checkpoints {
    pub(crate) agents: Arc<Agents>,
    pub(crate) actors: Arc<Actors>,
    pub(crate) feeds: Arc<Feeds>,
    pub(crate) launcher: Arc<Launcher>,
    pub(crate) starter: Arc<Starter>,
}

/// The idempotency key of an attempt, by which it is made once and found again. It is longer than any client's key.
fn attempt_key(group: AgentId, number: u64) -> String {
    format!("{:<129}", format!("attempt {number} of {group}"))
}

impl Checkpoints {
    pub async fn list(&self, agent: &Agent, query: CheckpointQuery) -> Result<CheckpointList> {
        let limit = query.limit.unwrap_or(LIST_CHECKPOINTS_MAX);
        if !(1..=LIST_CHECKPOINTS_MAX).contains(&limit) {
            return Err(invalid(format!("limit must be 1 to {LIST_CHECKPOINTS_MAX}")));
        }
        // A step's result, or a stop, is seen before its checkpoint is made.
        let begun = self.agents.state(agent.id).await?.checkpoints.next;
        self.wait_for_pending(agent.id, begun.saturating_sub(1), LIST_WAIT_MAX).await?;
        let extra = u64::from(query.before.is_none());
        let mut found = self.launcher.store.checkpoints(agent.id, &query, limit + extra).await?;
        let has_more = found.len() as u64 > limit;
        found.truncate(limit as usize);
        let next = found.last().filter(|_| has_more).map(|last| last.number.to_string());
        let checkpoints = found.into_iter().map(|record| Ok(StoredCheckpoint::try_from(record)?.shown));
        Ok(CheckpointList { checkpoints: checkpoints.collect::<Result<_>>()?, next })
    }

    /// Returns once the newest checkpoint has the files of an idle agent. A running turn makes its own.
    pub async fn save(&self, agent: &Agent) -> Result<Agent> {
        self.check_prepared(agent).await?;
        let begun = self.actors.ask(agent.id, Ask::CheckpointIfChanged).await?.next_checkpoint;
        if !self.wait_for_pending(agent.id, begun, CAPTURE_WAIT_MAX).await? {
            return Err(unavailable("the checkpoint is still being made"));
        }
        Ok(show(&self.launcher.store.agent(agent.id).await?.ok_or_else(no_such_agent)?))
    }

    pub async fn rewind(&self, _: &Caller, agent: &Agent, rewind: Rewind) -> Result<Agent> {
        self.check_prepared(agent).await?;
        Ok(self.actors.ask(agent.id, Ask::Rewind(rewind)).await?.agent)
    }

    /// Also says whether the agent is new, which it is not for a key that the account has used.
    pub async fn fork(&self, caller: &Caller, agent: &Agent, fork: Fork) -> Result<(Agent, bool)> {
        let Fork { checkpoint, task, attachments, model, idempotency_key: key, .. } = fork;
        let task = task.as_deref().map(checked_text).transpose()?.map(str::to_owned);
        check_key("idempotencyKey", key.as_deref())?;
        if let Some(earlier) = self.starter.started_with(caller, key.as_deref()).await? {
            return Ok((earlier, false));
        }
        self.check_prepared(agent).await?;
        let Launcher { store, variables, repositories, workspaces, .. } = &*self.launcher;
        let mut spec = AgentSpec { title: agent.title.clone(), ..AgentSpec::load(store, agent.id).await? };
        let providers = variables.providers(caller, &variables.open(agent.id, spec.variables.as_ref()).await?).await?;
        if model.is_some() || task.is_some() {
            spec.harness_config = spec.harness_config.changed(
                caller,
                &providers,
                model.into_iter().fold(ModelChange::default(), ModelChange::model),
            )?;
        }
        if task.is_none() && !attachments.is_empty() {
            return Err(invalid("`attachments` needs a `task`"));
        }
        let model = spec.harness_config.model();
        let attachments = self.launcher.attachments.for_message(caller, model.as_deref(), &attachments).await?;
        let task = task.map(|text| (text, attachments));
        if let Some(repository) = &spec.repository {
            spec.cannot_push = repositories.check(caller, repository).await?;
        }
        self.starter.check_room(caller, 1).await?;
        if task.is_some() {
            workspaces.admit(caller)?;
        }
        let checkpoint = match checkpoint {
            Some(number) => number,
            None => self.actors.ask(agent.id, Ask::CheckpointForFork).await?.next_checkpoint - 1,
        };
        if !self.wait_for_pending(agent.id, checkpoint, CAPTURE_WAIT_MAX).await? {
            return Err(unavailable(format!("checkpoint {checkpoint} is still being made")));
        }
        self.create_fork(caller, ForkOf { id: agent.id, checkpoint }, spec, task, key, None).await
    }

    async fn create_fork(
        &self,
        caller: &Caller,
        of: ForkOf,
        mut spec: AgentSpec,
        task: Option<(String, Vec<Attachment>)>,
        key: Option<String>,
        attempt: Option<Attempt>,
    ) -> Result<(Agent, bool)> {
        let variables = self.launcher.variables.open(of.id, spec.variables.as_ref()).await?;
        spec.is_fork = true;
        spec.other_attempts = None;
        spec.request = None;
        spec.personal_files = None;
        if let Some((task, _)) = task.as_ref().filter(|_| attempt.is_none()) {
            spec.title = super::start::title_of(task);
        }
        let id = AgentId(Uuid::new_v4());
        let (new, _) = self.starter.new_agent(caller, id, key.clone(), spec, &variables, Some(of), attempt)?;
        let target = find_checkpoint(&self.launcher.store, of.id, of.checkpoint).await?;
        let work = match self.agents.state(of.id).await?.work {
            work if work.version == Some(target.version) => work,
            _ => count_work(&self.launcher, of.id, caller.id, target.version, target.synced, target.changes).await,
        };
        let work = WorkCount { delivered: None, ..work };
        self.actors.ask(of.id, Ask::Fork { checkpoint: of.checkpoint, new: new.into(), task, work }).await?;
        let Some(record) = self.launcher.store.agent(id).await? else {
            return Ok((self.starter.started_with(caller, key.as_deref()).await?.ok_or_else(no_such_agent)?, false));
        };
        let fork = show(&record);
        if !fork.status.is_active() {
            // Idle forks are made faster than the background indexes them. A search makes up for a failure here.
            self.actors.search_index.index(&record).await.ok();
        }
        Ok((fork, true))
    }

    async fn check_prepared(&self, agent: &Agent) -> Result<()> {
        self.agents.wait_until_started(agent).await?;
        let state = self.agents.state(agent.id).await?;
        match state.phase {
            Phase::Ready => Ok(()),
            _ if state.status.is_active() => Err(still_starting()),
            _ => Err(invalid("the agent has no checkpoint, since its first start did not succeed: resume it first")),
        }
    }

    /// Returns when no checkpoint up to `number` is pending, or else false after `wait_max`.
    async fn wait_for_pending(&self, id: AgentId, number: u64, wait_max: Duration) -> Result<bool> {
        let mut commits = self.feeds.subscribe(id);
        let waiting = async {
            while self.agents.state(id).await?.checkpoints.pending.iter().any(|pending| pending.number <= Some(number))
            {
                commits.next_commit().await;
            }
            Ok(true)
        };
        tokio::time::timeout(wait_max, waiting).await.unwrap_or(Ok(false))
    }

    /// Those that the agent is one of, as far as they exist.
    pub async fn attempts(&self, caller: &Caller, agent: &Agent) -> Result<AgentList> {
        let Some(Attempt { group, of, .. }) = agent.attempt else {
            return Ok(AgentList { agents: vec![agent.clone()], next: None });
        };
        let mut agents = Vec::from_iter(self.launcher.store.agent(group).await?.as_ref().map(show));
        for number in 2..=of {
            agents.extend(self.starter.started_with(caller, Some(&attempt_key(group, number))).await?);
        }
        Ok(AgentList { agents, next: None })
    }

    /// Forks the other attempts from each agent that has reached its checkpoint 0.
    pub(crate) async fn make_attempts(self: Arc<Self>, mut due: mpsc::UnboundedReceiver<(AgentId, AccountId)>) {
        while let Some(Some((first, account))) = self.actors.closing.run_until_cancelled(due.recv()).await {
            if let Err(error) = self.fork_attempts(first, account).await {
                tracing::error!(agent = %first, "its other attempts are tried again at its next request: {error}");
            }
        }
    }

    async fn fork_attempts(&self, group: AgentId, account: AccountId) -> Result<()> {
        let caller = self.launcher.accounts.by_id(account).await?;
        let spec = AgentSpec::load(&self.launcher.store, group).await?;
        if let Some(OtherAttempts { task, attachments, harness_configs }) = spec.other_attempts.clone() {
            let of = harness_configs.len() as u64 + 1;
            for (harness_config, number) in harness_configs.into_iter().zip(2..) {
                let spec = AgentSpec { harness_config, ..spec.clone() };
                let source = ForkOf { id: group, checkpoint: 0 };
                let attempt = Attempt { group, number, of };
                self.create_fork(
                    &caller,
                    source,
                    spec,
                    Some((task.clone(), attachments.clone())),
                    Some(attempt_key(group, number)),
                    Some(attempt),
                )
                .await?;
            }
        }
        self.actors.ask(group, Ask::AttemptsMade).await.map(drop)
    }
}
