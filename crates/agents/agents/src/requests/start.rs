//! Starting a hosted agent.

use std::sync::Arc;

use towline_accounts::Caller;
use towline_refusal::{Result, invalid, no_such_agent, unavailable};
use towline_settings::Reserve;
use towline_settings::shells::AgentVariables;
use towline_store::{NewAgent, Store, now_millis};
use towline_wire::api::{Agent, AgentId, Attempt, ForkOf, Slug, Start, checked_text};
use towline_wire::endpoint::Image;
use uuid::Uuid;

use super::Uploads;
use crate::actor::{Actors, Ask};
use crate::agent_spec::{AgentSpec, check_key, check_length};
use crate::launcher::Launcher;
use crate::ledger::{AgentSummary, Ledger, Phase, repository_key, show};

pub(super) const TITLE_CHARS_MAX: usize = 200;

/// A title that is not given is this much of the task's first line.
const TASK_TITLE_CHARS: usize = 80;

pub(super) fn title_of(task: &str) -> String {
    task.lines().next().unwrap_or_default().chars().take(TASK_TITLE_CHARS).collect()
}

pub struct Starter {
    pub(crate) store: Store,
    pub(crate) launcher: Arc<Launcher>,
    pub(crate) actors: Arc<Actors>,
    pub(crate) uploads: Arc<Uploads>,
    pub(crate) reserve: Arc<Reserve>,
}

impl Starter {
    /// Also says whether the agent is new, which it is not for a key that the account has used.
    pub async fn start(&self, caller: &Caller, mut start: Start) -> Result<(Agent, bool)> {
        let Launcher { settings, images, repositories, workspaces, dependencies, .. } = &*self.launcher;
        let task = checked_text(&start.task)?.to_owned();
        let key = start.idempotency_key.clone();
        let title = start.title.as_deref().map(str::trim);
        check_key("idempotencyKey", key.as_deref())?;
        check_length("title", title, TITLE_CHARS_MAX)?;
        let title = title.map_or_else(|| title_of(&task), str::to_owned);
        if let Some(earlier) = self.started_with(caller, key.as_deref()).await? {
            return Ok((earlier, false));
        }
        let phase = if start.upload == Some(true) { Phase::AwaitingUpload } else { Phase::Empty };
        let upload_wait = super::uploads::upload_wait(&start)?;
        let variables = self.launcher.variables.for_new_agent(caller, start.server_variables.as_ref())?;
        let working_tree = start.working_tree.take();
        let bring = start.bring.take().unwrap_or_default();
        let attachments = std::mem::take(&mut start.attachments);
        let providers = self.launcher.variables.providers(caller, &variables).await?;
        let mut agent_spec = AgentSpec::of_start(caller, &settings.current(), &providers, title, start)?;
        let model = agent_spec.harness_config.model();
        let attachments = self.launcher.attachments.for_message(caller, model.as_deref(), &attachments).await?;
        if let Some(others) = &mut agent_spec.other_attempts {
            others.attachments = attachments.clone();
        }
        if !agent_spec.container.mounts.is_empty() {
            workspaces.require_host_folders()?;
        }
        // One that must be pulled is pulled while the agent is starting.
        if !matches!(agent_spec.container.image, Image::Registry { .. }) {
            let image = images.pin(caller, &mut agent_spec.container).await?;
            agent_spec.harness_config.guest(caller, &settings.current(), &variables, image.as_ref())?;
        }
        if let Some(repository) = &agent_spec.repository {
            agent_spec.cannot_push = repositories.check(caller, repository).await?;
        }
        let others = agent_spec.other_attempts.as_ref().map_or(0, |others| others.harness_configs.len());
        self.check_room(caller, 1 + others as u64).await?;
        workspaces.admit(caller)?;
        let _in_use = match working_tree {
            Some(tree) => {
                caller.require_owner("bring files from the server's disk")?;
                if phase != Phase::AwaitingUpload || !agent_spec.container.is_on_host() || workspaces.engine().is_some()
                {
                    return Err(invalid(
                        "`workingTree` needs `upload`, the image `host`, and a server that runs sandboxes itself",
                    ));
                }
                let settings = settings.current();
                let variable = |name: &str| settings.variable(name, &variables);
                Some(dependencies.bring(&mut agent_spec.container, &tree, bring, variable).await?)
            }
            None if bring.is_empty() => None,
            None => return Err(invalid("`bring` needs `workingTree`")),
        };

        let mut ledger = Ledger::new(Uuid::new_v4().as_u64_pair().1, phase, task);
        ledger.attach(attachments);
        let id = AgentId(Uuid::new_v4());
        // Before the agent exists, so that it is watched even if this request goes away.
        if let Some(wait) = upload_wait {
            self.uploads.expect(id, wait, wait);
        }
        match self.create(caller, id, key.clone(), agent_spec, &variables, ledger).await? {
            Some(agent) => Ok((agent, true)),
            None => Ok((self.started_with(caller, key.as_deref()).await?.ok_or_else(no_such_agent)?, false)),
        }
    }

    /// Stores a new agent and sets it going. `None`, and nothing is made, if the account has used the key.
    pub(super) async fn create(
        &self,
        caller: &Caller,
        id: AgentId,
        idempotency_key: Option<String>,
        agent_spec: AgentSpec,
        variables: &AgentVariables,
        mut ledger: Ledger,
    ) -> Result<Option<Agent>> {
        let attempts = agent_spec.other_attempts.as_ref();
        let attempt =
            attempts.map(|others| Attempt { group: id, number: 1, of: others.harness_configs.len() as u64 + 1 });
        ledger.set_attempts_due(attempt.is_some());
        let (new, summary) = self.new_agent(caller, id, idempotency_key, agent_spec, variables, None, attempt)?;
        let first = ledger.seal_first();
        let store = self.store.clone();
        let actors = self.actors.clone();
        let made = self.actors.run_to_end(async move {
            let made = store.create_agent(&new, &first).await?;
            if made {
                actors.account_feeds.announce(new.account, id);
                drop(actors.ask(id, Ask::Wake));
            }
            Ok(made)
        });
        Ok(made.await?.then(|| ledger.state().show(id, &summary)))
    }

    #[expect(clippy::too_many_arguments, reason = "each is a column of the new record")]
    pub(super) fn new_agent(
        &self,
        caller: &Caller,
        id: AgentId,
        idempotency_key: Option<String>,
        mut spec: AgentSpec,
        variables: &AgentVariables,
        fork_of: Option<ForkOf>,
        attempt: Option<Attempt>,
    ) -> Result<(NewAgent, AgentSummary)> {
        let summary = AgentSummary {
            title: spec.title.clone(),
            repository: spec.repository.as_ref().map(|repository| repository.as_str().to_owned()),
            model: spec.harness_config.model(),
            created_at: now_millis(),
            fork_of,
            check: spec.check.clone(),
            attempt,
            cannot_push: spec.cannot_push.clone(),
            uploaded_from: spec.uploaded_from.clone(),
            effort: spec.harness_config.effort_name(),
        };
        let (stored, model_keys) = self.launcher.variables.seal(variables);
        spec.variables = Some(stored);
        let new = NewAgent {
            id,
            account: caller.id,
            idempotency_key,
            repository: summary
                .repository
                .as_ref()
                .or(summary.uploaded_from.as_ref())
                .map_or_else(String::new, |it| repository_key(it)),
            summary: serde_json::to_string(&summary).map_err(unavailable)?,
            agent_spec: serde_json::to_string(&spec).map_err(unavailable)?,
            model_keys,
            owner: self.store.is_shared().then(|| self.launcher.cluster.me().clone()),
            fork: None,
        };
        Ok((new, summary))
    }

    /// Refuses `count` more agents if the account or the disk has no room for them.
    pub(super) async fn check_room(&self, caller: &Caller, count: u64) -> Result<()> {
        if let Some(grants) = &caller.grants
            && self.store.agent_count(caller.id).await? + count > grants.agents.into()
        {
            return Err(Slug::TooMany.because(format!(
                "this account has all the agents that it is granted, {}: erase some, or ask the owner for more",
                grants.agents
            )));
        }
        self.reserve.check_disk()
    }

    pub(super) async fn started_with(&self, caller: &Caller, key: Option<&str>) -> Result<Option<Agent>> {
        let Some(key) = key else { return Ok(None) };
        Ok(self.store.agent_by_key(caller.id, key).await?.as_ref().map(show))
    }
}
