//! Agents that await their files. One whose client has gone is erased, since nobody else can complete it.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use towline_wire::api::{AgentId, Start};

use super::{Host, show, state};
use crate::actor::Ask;
use crate::agent_spec::invalid;
use crate::ledger::Phase;
use crate::{Result, lock, now_millis, unavailable};

/// How long an agent waits for an upload to begin, unless its start names a shorter time.
const WAIT_MAX: Duration = Duration::from_secs(600);
/// How long it waits for another try after an upload's connection broke.
const RETRY_WAIT: Duration = Duration::from_secs(10);
const CHECK_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Uploads {
    under_way: Mutex<HashSet<AgentId>>,
    /// A task watches each of these.
    awaited: Mutex<HashMap<AgentId, Awaited>>,
}

struct Awaited {
    wait: Duration,
    deadline: Instant,
}

/// An agent takes one upload at a time.
pub(super) struct Uploading<'a> {
    host: &'a Host,
    id: AgentId,
    /// How long the agent waits once this has ended. `None` if it awaits nothing.
    next_wait: Option<Duration>,
}

impl Uploading<'_> {
    /// Until something else is known, an end of this upload means that its client has gone.
    pub fn accept(&mut self) {
        self.next_wait = Some(RETRY_WAIT);
    }

    /// The client is there to hear why, and may send another.
    pub fn refuse(mut self) {
        self.next_wait = Some(WAIT_MAX);
    }

    pub fn finish(mut self) {
        self.next_wait = None;
        lock(&self.host.0.uploads.awaited).remove(&self.id);
    }
}

impl Drop for Uploading<'_> {
    fn drop(&mut self) {
        if let Some(wait) = self.next_wait {
            self.host.await_upload(self.id, WAIT_MAX, wait);
        }
        lock(&self.host.0.uploads.under_way).remove(&self.id);
    }
}

/// How long a new agent waits for its upload, if it takes one.
pub(super) fn upload_wait(start: &Start) -> Result<Option<Duration>> {
    match (start.upload == Some(true), start.upload_within) {
        (uploads, None) => Ok(uploads.then_some(WAIT_MAX)),
        (true, Some(seconds)) if (1..=WAIT_MAX.as_secs()).contains(&seconds) => Ok(Some(Duration::from_secs(seconds))),
        (true, Some(_)) => Err(invalid(format!("`uploadWithin` must be 1 to {} seconds", WAIT_MAX.as_secs()))),
        (false, Some(_)) => Err(invalid("`uploadWithin` needs `upload`")),
    }
}

impl Host {
    /// `None` while another is under way.
    pub(super) fn begin_upload(&self, id: AgentId) -> Option<Uploading<'_>> {
        let is_free = lock(&self.0.uploads.under_way).insert(id);
        is_free.then(|| Uploading { host: self, id, next_wait: None })
    }

    /// Erases the agent unless an upload begins `within` this time. The first call's `wait_max` also caps later ones.
    pub(super) fn await_upload(&self, id: AgentId, wait_max: Duration, within: Duration) {
        let mut awaited = lock(&self.0.uploads.awaited);
        let wait = awaited.get(&id).map_or(wait_max, |awaited| awaited.wait);
        if awaited.insert(id, Awaited { wait, deadline: Instant::now() + within.min(wait) }).is_none() {
            let host = self.clone();
            self.0.tasks.spawn(async move { host.0.closing.run_until_cancelled(host.watch_upload(id)).await });
        }
    }

    /// Takes up the waits that an earlier run of the server began.
    pub(super) async fn recover_uploads(&self) -> std::result::Result<(), towline_store::Error> {
        for agent in self.0.store.agents_awaiting_upload().await?.iter().map(show) {
            let age = Duration::from_millis(now_millis().saturating_sub(agent.created_at));
            self.await_upload(agent.id, WAIT_MAX, WAIT_MAX.saturating_sub(age).max(RETRY_WAIT));
        }
        Ok(())
    }

    async fn watch_upload(&self, id: AgentId) {
        loop {
            sleep(CHECK_INTERVAL).await;
            let Some(deadline) = lock(&self.0.uploads.awaited).get(&id).map(|awaited| awaited.deadline) else { return };
            if deadline <= Instant::now()
                && let Some(exclusive) = self.begin_upload(id)
            {
                // A refusal means that the agent is gone or is another replica's. Or else the next start tries again.
                self.erase_if_awaiting(id).await.ok();
                return exclusive.finish();
            }
        }
    }

    async fn erase_if_awaiting(&self, id: AgentId) -> Result<()> {
        // Through the actor, so that an upload which ended just as its client went is counted.
        let agent = self.0.ask(id, Ask::Wake).await?.agent;
        let Some(record) = self.0.store.agent(id).await.map_err(unavailable)? else { return Ok(()) };
        if state(&record)?.phase == Phase::AwaitingUpload && !agent.retired {
            tracing::info!(agent = %id, "erasing an agent whose upload never came");
            self.erase(&agent).await?;
        }
        Ok(())
    }
}
