//! Listing agents and reading their transcripts.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use tokio::time::{Instant, sleep_until, timeout_at};
use tokio_util::sync::CancellationToken;
use towline_accounts::Caller;
use towline_refusal::{Result, invalid, no_such_agent, still_starting};
use towline_settings::LiveSettings;
use towline_store::{AgentRecord, Changes, PageSize, Store};
use towline_wire::api::{Agent, AgentId, AgentList, Cursor, Page, Status, Tail};

use crate::feed::{Event, Feeds, Follower};
use crate::ledger::{AgentState, Phase, show, state_of};

const DEFAULT_LIST_AGENTS: u64 = 100;
const LIST_AGENTS_MAX: u64 = 1_000;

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

    pub async fn list(
        &self,
        caller: &Caller,
        prefix: &str,
        after: Option<u64>,
        limit: Option<u64>,
    ) -> Result<AgentList> {
        let limit = limit.unwrap_or(DEFAULT_LIST_AGENTS);
        if !(1..=LIST_AGENTS_MAX).contains(&limit) {
            return Err(invalid(format!("limit must be 1 to {LIST_AGENTS_MAX}")));
        }
        let prefix = prefix.to_ascii_lowercase();
        let before = after.unwrap_or(u64::MAX);
        let found = self.store.agents(caller.id, &prefix, before, limit + 1).await?;
        let (page, rest) = found.split_at(found.len().min(limit as usize));
        let next = page.last().filter(|_| !rest.is_empty()).map(|last| last.number.to_string());
        Ok(AgentList { agents: page.iter().map(show).collect(), next })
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
