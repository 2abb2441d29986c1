//! Listing agents and reading their transcripts; stopping, resuming, retiring and erasing them.

use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use tokio::time::{Instant, sleep_until};
use towline_store::{Changes, PageSize};
use towline_wire::api::{Agent, AgentList, Cursor, Page, Tail};

use super::{Host, show};
use crate::actor::Ask;
use crate::agent_spec::invalid;
use crate::feed::{Follower, News};
use crate::{Caller, Event, Result, no_such_agent, unavailable};

const DEFAULT_LIST_AGENTS: u64 = 100;
const LIST_AGENTS_MAX: u64 = 1_000;

/// How long an empty read of an agent that is at work is held.
const READ_HOLD_MAX: Duration = Duration::from_secs(20);

impl Host {
    pub async fn agent(&self, caller: &Caller, id: &str) -> Result<Agent> {
        Ok(show(&self.find(caller, id).await?))
    }

    pub async fn agents(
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
        let found = self.0.store.agents(caller.id, &prefix, before, limit + 1).await.map_err(unavailable)?;
        let (page, rest) = found.split_at(found.len().min(limit as usize));
        let next = page.last().filter(|_| !rest.is_empty()).map(|last| last.number.to_string());
        Ok(AgentList { agents: page.iter().map(show).collect(), next })
    }

    pub async fn page(&self, agent: &Agent, after: Cursor) -> Result<Page> {
        // Subscribe first: a commit between the read and the subscription would be missed.
        let mut commits = self.0.feeds.subscribe(agent.id);
        let deadline = Instant::now() + READ_HOLD_MAX;
        let mut first_status = None;
        loop {
            let changes = self.0.store.changes(agent.id, after, PageSize::FULL).await.map_err(unavailable)?;
            let Changes { agent, rows, cursor, has_more } = changes.ok_or_else(no_such_agent)?;
            let status = show(&agent).status;
            let page = Page { messages: rows.into_iter().map(|(_, row)| row).collect(), cursor, status, has_more };
            if !page.messages.is_empty() || !status.is_active() || *first_status.get_or_insert(status) != status {
                return Ok(page);
            }
            tokio::select! {
                () = commits.next_commit() => {}
                () = sleep_until(deadline) => return Ok(page),
                () = self.closing() => return Ok(page),
            }
        }
    }

    pub async fn tail(&self, agent: &Agent, before: Option<u64>) -> Result<Tail> {
        self.0.store.tail(agent.id, before).await.map_err(unavailable)?.ok_or_else(no_such_agent)
    }

    /// Ends when the agent is erased or the store fails. The reader then resumes, and the first read tells it why.
    pub async fn events(&self, agent: &Agent, after: Cursor) -> Result<impl Stream<Item = Event> + use<>> {
        let mut follower = Follower::new(self.0.store.clone(), self.0.feeds.subscribe(agent.id), after);
        let first = follower.next().await?;
        let rest = stream::unfold(follower, |mut follower| async { Some((follower.next().await.ok()?, follower)) });
        Ok(stream::iter([first]).chain(rest))
    }

    pub async fn stop(&self, agent: &Agent) -> Result<Agent> {
        let _room = self.0.reserve.borrow();
        Ok(self.0.ask(agent.id, Ask::Stop).await?.agent)
    }

    pub async fn resume(&self, agent: &Agent) -> Result<Agent> {
        Ok(self.0.ask(agent.id, Ask::Resume).await?.agent)
    }

    pub async fn retire(&self, agent: &Agent) -> Result<Agent> {
        let shared = self.0.clone();
        let id = agent.id;
        self.unsplit(async move {
            let agent = shared.ask(id, Ask::Retire).await?.agent;
            shared.fleet.end(&id.to_string()).await;
            Ok(agent)
        })
        .await
    }

    /// The record goes first, and leaves a note by which the next start removes files that a crash has left.
    pub async fn erase(&self, agent: &Agent) -> Result<()> {
        let shared = self.0.clone();
        let id = agent.id;
        self.unsplit(async move {
            let _room = shared.reserve.borrow();
            shared.store.erase_agent(id).await.map_err(unavailable)?;
            shared.feeds.announce(id, || News::Unsure);
            shared.cluster.iter().for_each(|cluster| cluster.tell_commit(id));
            // The actor's only answer is to leave.
            shared.ask(id, Ask::Leave).await.ok();
            shared.fleet.end(&id.to_string()).await;
            shared.finish_erasure(id).await;
            Ok(())
        })
        .await
    }
}
