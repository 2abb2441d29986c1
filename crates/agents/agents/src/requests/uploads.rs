//! An agent's files going in as an archive. An agent whose client goes away first is erased, since nobody else can
//! complete it.

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use std::collections::{HashMap, HashSet};
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use tokio_util::io::StreamReader;
use towline_accounts::Caller;
use towline_link::LinkError;
use towline_refusal::{Result, invalid, unavailable};
use towline_store::now_millis;
use towline_workspaces::{Source, Use};

use tokio::time::{Instant, sleep, timeout};
use towline_wire::api::{Agent, AgentId, Refusal, Start};

use super::{Agents, Controls};
use crate::actor::{Actors, Ask};
use crate::launcher::Launcher;
use crate::ledger::{Phase, show};

/// How long an agent waits for an upload to begin, unless its start names a shorter time.
const WAIT_MAX: Duration = Duration::from_secs(600);
/// How long it waits for another try after an upload's connection broke.
const RETRY_WAIT: Duration = Duration::from_secs(10);
const CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// How long an upload may send nothing. A client is silent while it packs a long history.
const UPLOAD_SILENCE_MAX: Duration = Duration::from_secs(600);

pub struct Uploads {
    pub(crate) agents: Arc<Agents>,
    pub(crate) controls: Arc<Controls>,
    pub(crate) actors: Arc<Actors>,
    pub(crate) launcher: Arc<Launcher>,
    pub(crate) under_way: Mutex<HashSet<AgentId>>,
    /// A task watches each of these.
    pub(crate) awaited: Mutex<HashMap<AgentId, Awaited>>,
}

pub(crate) struct Awaited {
    wait: Duration,
    deadline: Instant,
}

/// An agent takes one upload at a time.
struct Uploading<'a> {
    uploads: &'a Arc<Uploads>,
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
        self.uploads.awaited.lock().remove(&self.id);
    }
}

impl Drop for Uploading<'_> {
    fn drop(&mut self) {
        if let Some(wait) = self.next_wait {
            self.uploads.expect(self.id, WAIT_MAX, wait);
        }
        self.uploads.under_way.lock().remove(&self.id);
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

/// Fails once the client has been silent for too long.
pub(super) fn without_stalls(archive: impl Stream<Item = Result<Bytes>>) -> impl Stream<Item = Result<Bytes>> {
    stream::unfold(Box::pin(archive), async |mut archive| {
        let next = timeout(UPLOAD_SILENCE_MAX, archive.next()).await;
        Some((next.unwrap_or_else(|_| Some(Err(invalid("the upload stalled"))))?, archive))
    })
}

impl Uploads {
    /// With `base`, the archive has only what differs from the first files of that agent. After a refusal the agent still
    /// awaits its files.
    pub async fn upload(
        self: &Arc<Self>,
        caller: &Caller,
        agent: &Agent,
        base: Option<AgentId>,
        archive: impl Stream<Item = Result<Bytes>>,
    ) -> Result<()> {
        let mut uploading =
            self.begin_upload(agent.id).ok_or_else(|| invalid("another upload to this agent is under way"))?;
        // Through the actor, so that an earlier upload whose client has gone is counted.
        self.actors.ask(agent.id, Ask::Wake).await?;
        let state = self.agents.state(agent.id).await?;
        state.check_not_retired()?;
        if state.phase != Phase::AwaitingUpload {
            return Err(invalid("this agent takes no upload: it has its files, or was not started with `upload`"));
        }
        uploading.accept();
        match self.unpack(caller, agent.id, base, archive).await {
            Ok(()) => {
                self.actors.ask(agent.id, Ask::Filled).await?;
                uploading.finish();
                Ok(())
            }
            Err(UploadError::Refused(refusal)) => {
                uploading.refuse();
                Err(refusal)
            }
            Err(UploadError::BrokenOff(refusal)) => Err(refusal),
        }
    }

    async fn unpack(
        &self,
        caller: &Caller,
        id: AgentId,
        base: Option<AgentId>,
        archive: impl Stream<Item = Result<Bytes>>,
    ) -> std::result::Result<(), UploadError> {
        let refused = |error| match error {
            LinkError::Refused(failure) => UploadError::Refused(invalid(failure)),
            LinkError::Lost(_) => UploadError::Refused(unavailable(error)),
        };
        let mut context = self.launcher.load(id, caller.id).await.map_err(UploadError::Refused)?;
        context.become_versioned().await.map_err(UploadError::Refused)?;
        let mut archive = pin!(without_stalls(archive));
        if base.is_some() {
            let mut broken = None;
            let pieces = archive.map_err(|refusal| io::Error::other(broken.insert(refusal).to_string()));
            let opened = context.open_for_request(Source::Empty, Use::Work);
            let (guard, upload) = tokio::join!(opened, context.receive(base, StreamReader::new(pieces)));
            let filled = async {
                let (guard, upload) = (guard?, upload?);
                // Both read the sandbox's files before the model's first call.
                let is_needed_now = context.guest.is_some() || upload.has_any(&guard.lock_file_names());
                guard.checkpointer().fill(upload).await?;
                if is_needed_now {
                    guard.checkpointer().filled().await;
                }
                Ok(())
            };
            return filled
                .await
                .map_err(|refusal| broken.map_or(UploadError::Refused(refusal), UploadError::BrokenOff));
        }
        let guard = context.open_for_request(Source::Empty, Use::Work).await.map_err(UploadError::Refused)?;
        let brought = context.spec.container.brought.map(|brought| brought.paths).unwrap_or_default();
        let mut upload = guard.link().unpack_beside(brought).await.map_err(refused)?;
        while let Some(piece) = archive.next().await {
            upload.send(piece.map_err(UploadError::BrokenOff)?).await.map_err(refused)?;
        }
        upload.finish().await.map_err(refused)
    }

    /// `None` while another is under way.
    fn begin_upload(self: &Arc<Self>, id: AgentId) -> Option<Uploading<'_>> {
        let is_free = self.under_way.lock().insert(id);
        is_free.then(|| Uploading { uploads: self, id, next_wait: None })
    }

    /// Erases the agent unless an upload begins `within` this time. The first call's `wait_max` also caps later ones.
    pub(super) fn expect(self: &Arc<Self>, id: AgentId, wait_max: Duration, within: Duration) {
        let mut awaited = self.awaited.lock();
        let wait = awaited.get(&id).map_or(wait_max, |awaited| awaited.wait);
        if awaited.insert(id, Awaited { wait, deadline: Instant::now() + within.min(wait) }).is_none() {
            let uploads = self.clone();
            self.actors
                .tasks
                .spawn(async move { uploads.actors.closing.run_until_cancelled(uploads.watch_upload(id)).await });
        }
    }

    /// Takes up the waits that an earlier run of the server began.
    pub(crate) async fn recover(self: &Arc<Self>) -> std::result::Result<(), towline_store::Error> {
        for agent in self.launcher.store.agents_awaiting_upload().await?.iter().map(show) {
            let age = Duration::from_millis(now_millis().saturating_sub(agent.created_at));
            self.expect(agent.id, WAIT_MAX, WAIT_MAX.saturating_sub(age).max(RETRY_WAIT));
        }
        Ok(())
    }

    async fn watch_upload(self: &Arc<Self>, id: AgentId) {
        loop {
            sleep(CHECK_INTERVAL).await;
            let Some(deadline) = self.awaited.lock().get(&id).map(|awaited| awaited.deadline) else { return };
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
        let agent = self.actors.ask(id, Ask::Wake).await?.agent;
        if self.agents.state(id).await?.phase == Phase::AwaitingUpload && !agent.retired {
            tracing::info!(agent = %id, "erasing an agent whose upload never came");
            self.controls.erase(&agent).await?;
        }
        Ok(())
    }
}

enum UploadError {
    Refused(Refusal),
    /// The client has gone, or is silent.
    BrokenOff(Refusal),
}
