//! Finding an agent, and reading its transcript and its result.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use tokio::time::{Instant, sleep_until, timeout_at};
use tokio_util::sync::CancellationToken;
use towline_accounts::Caller;
use towline_refusal::{Result, invalid, no_such_agent, still_starting, unavailable};
use towline_settings::LiveSettings;
use towline_store::{AgentRecord, Changes, PageSize, Store};
use towline_wire::api::{Agent, AgentId, AgentResult, Cursor, Page, Part, Role, Status, Tail};

use crate::feed::{Event, Feeds, Follower};
use crate::ledger::{AgentState, Phase, show, state_of};

const RESULT_WAIT_SECONDS_MAX: u64 = 3_600;

/// How long an empty read of an agent that is at work is held.
const READ_HOLD_MAX: Duration = Duration::from_secs(20);

pub struct Agents {
    pub(crate) store: Store,
    pub(crate) feeds: Arc<Feeds>,
    pub(crate) settings: Arc<LiveSettings>,
    pub(crate) closing: CancellationToken,
}

impl Agents {
    pub async fn get(&self, caller: &Caller, id: &str) -> Result<Agent> {
        Ok(show(&self.find(caller, id).await?))
    }

    /// Waits up to `wait_seconds` for the agent to be idle, with its last checkpoint made.
    pub async fn result(&self, agent: &Agent, wait_seconds: u64) -> Result<AgentResult> {
        if wait_seconds > RESULT_WAIT_SECONDS_MAX {
            return Err(invalid(format!(
                "wait must be 0 to {RESULT_WAIT_SECONDS_MAX} seconds: ask again to wait longer"
            )));
        }
        let mut commits = self.feeds.subscribe(agent.id);
        let deadline = Instant::now() + Duration::from_secs(wait_seconds);
        let (record, state) = loop {
            let record = self.store.agent(agent.id).await?.ok_or_else(no_such_agent)?;
            let state = state_of(&record)?;
            if Instant::now() >= deadline || (!state.status.is_active() && state.checkpoints.pending.is_empty()) {
                break (record, state);
            }
            tokio::select! {
                () = commits.next_commit() => {}
                () = sleep_until(deadline) => {}
                () = self.closing.cancelled() => return Err(unavailable("the server is shutting down")),
            }
        };
        let answer = if state.status == Status::Completed { self.last_words(agent.id).await? } else { None };
        Ok(AgentResult { agent: show(&record), answer })
    }

    async fn last_words(&self, id: AgentId) -> Result<Option<String>> {
        let mut rows = self.store.tail(id, None).await?.ok_or_else(no_such_agent)?.messages;
        // The rows with no turn are Towline's own, such as a set-up's output.
        rows.retain(|row| row.metadata.position.is_some() && row.metadata.turn_id.is_some());
        rows.sort_by_key(|row| row.metadata.position);
        let replies = rows.iter().rev().take_while(|row| row.role == Role::Assistant);
        let parts = replies.flat_map(|row| row.parts.iter().rev());
        let last_step = parts.take_while(|part| !matches!(part, Part::StepStart | Part::Tool(_)));
        let mut texts: Vec<_> = last_step
            .filter_map(|part| if let Part::Text { text, .. } = part { Some(&**text) } else { None })
            .collect();
        texts.reverse();
        Ok(Some(texts.concat()).filter(|answer| !answer.is_empty()))
    }

    pub async fn page(&self, agent: &Agent, after: Cursor) -> Result<Page> {
        // Subscribe first: a commit between the read and the subscription would be missed.
        let mut commits = self.feeds.subscribe(agent.id);
        let deadline = Instant::now() + READ_HOLD_MAX;
        let mut first_status = None;
        loop {
            let changes = self.store.changes(agent.id, after, PageSize::FULL).await?;
            let Changes { agent, rows, cursor, has_more } = changes.ok_or_else(no_such_agent)?;
            let status = show(&agent).status;
            let page = Page { messages: rows.into_iter().map(|(_, row)| row).collect(), cursor, status, has_more };
            if !page.messages.is_empty() || !status.is_active() || *first_status.get_or_insert(status) != status {
                return Ok(page);
            }
            tokio::select! {
                () = commits.next_commit() => {}
                () = sleep_until(deadline) => return Ok(page),
                () = self.closing.cancelled() => return Ok(page),
            }
        }
    }

    pub async fn tail(&self, agent: &Agent, before: Option<u64>) -> Result<Tail> {
        self.store.tail(agent.id, before).await?.ok_or_else(no_such_agent)
    }

    /// Ends when the agent is erased or the store fails. The reader then resumes, and the first read tells it why.
    pub async fn events(&self, agent: &Agent, after: Cursor) -> Result<impl Stream<Item = Event> + use<>> {
        let mut follower = Follower::new(self.store.clone(), self.feeds.subscribe(agent.id), after);
        let first = follower.next().await?;
        let rest = stream::unfold(follower, |mut follower| async { Some((follower.next().await.ok()?, follower)) });
        Ok(stream::iter([first]).chain(rest))
    }

    /// Another account's agent, and a malformed id, answer as an unknown one does.
    pub(crate) async fn find(&self, caller: &Caller, id: &str) -> Result<AgentRecord> {
        let found = self.store.agent(id.parse().map_err(|_| no_such_agent())?).await?;
        found.filter(|agent| agent.account == caller.id).ok_or_else(no_such_agent)
    }

    pub(crate) async fn state(&self, id: AgentId) -> Result<AgentState> {
        state_of(&self.store.agent(id).await?.ok_or_else(no_such_agent)?)
    }

    /// Also returns `Ok` when the wait runs out.
    pub(crate) async fn wait_until_started(&self, agent: &Agent) -> Result<()> {
        if agent.status == Status::Starting {
            let mut commits = self.feeds.subscribe(agent.id);
            let deadline = Instant::now() + self.settings.current().ready_wait;
            while self.state(agent.id).await?.status == Status::Starting
                && timeout_at(deadline, commits.next_commit()).await.is_ok()
            {}
        }
        Ok(())
    }

    /// Refuses an agent whose files cannot be worked on.
    pub(crate) async fn check_ready(&self, id: AgentId) -> Result<()> {
        let state = self.state(id).await?;
        state.check_not_retired()?;
        match state.phase {
            Phase::Ready => Ok(()),
            _ if state.status.is_active() => Err(still_starting()),
            // Its set-up failed or was stopped, and can be looked into.
            Phase::Filled => Ok(()),
            Phase::Empty | Phase::AwaitingUpload => {
                Err(invalid("the agent's first start ended before it had any files: resume it to start again"))
            }
        }
    }
}
