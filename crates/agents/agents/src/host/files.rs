//! A hosted agent's files going in as an archive.

use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use tokio::time::timeout;
use towline_embedded::{Error, Files};
use towline_link::LinkError;
use towline_wire::api::{Agent, AgentId, Refusal, Slug};

use super::{Host, state};
use crate::actor::Ask;
use crate::agent_context::AgentContext;
use crate::agent_spec::invalid;
use crate::fleet::{SandboxGuard, Use};
use crate::ledger::Phase;
use crate::{Caller, Result, unavailable};

/// How long a request waits for a place among the live sandboxes.
pub(super) const ROOM_WAIT_MAX: Duration = Duration::from_secs(30);

/// How long an upload may send nothing. A client is silent while it packs a long history.
const UPLOAD_SILENCE_MAX: Duration = Duration::from_secs(600);

impl Host {
    /// Once the sandbox `name` has its place, the wait for its start is the runtime's to bound.
    pub(super) async fn acquired(
        &self,
        name: &str,
        guard: impl Future<Output = std::result::Result<SandboxGuard, Error>>,
    ) -> Result<SandboxGuard> {
        let mut guard = pin!(guard);
        loop {
            return match timeout(ROOM_WAIT_MAX, &mut guard).await {
                Ok(Ok(guard)) => Ok(guard),
                Ok(Err(error @ Error::Invalid(_))) => Err(invalid(error)),
                Ok(Err(error)) => Err(Slug::Unavailable.because(error)),
                Err(_) if self.0.fleet.has_place(name) => continue,
                Err(_) => {
                    Err(Slug::TooMany.because("every live sandbox is at work: wait for one to finish, or stop one"))
                }
            };
        }
    }
}

impl Host {
    pub(super) async fn acquire(&self, caller: &Caller, id: AgentId, files: Files, kind: Use) -> Result<SandboxGuard> {
        // So that work can be fetched from a full disk before it is erased.
        let _room = self.0.reserve.borrow();
        self.acquired(&id.to_string(), AgentContext::new(self.0.clone(), id, caller.id).await?.acquire(files, kind))
            .await
    }

    /// After a refusal the agent still awaits its files.
    pub async fn upload(
        &self,
        caller: &Caller,
        agent: &Agent,
        archive: impl Stream<Item = Result<Bytes>>,
    ) -> Result<()> {
        let mut uploading =
            self.begin_upload(agent.id).ok_or_else(|| invalid("another upload to this agent is under way"))?;
        // Through the actor, so that an earlier upload whose client has gone is counted.
        self.0.ask(agent.id, Ask::Wake).await?;
        let state = state(&self.find(caller, &agent.id.to_string()).await?)?;
        state.check_not_retired()?;
        if state.phase != Phase::AwaitingUpload {
            return Err(invalid("this agent takes no upload: it has its files, or was not started with `upload`"));
        }
        uploading.accept();
        match self.unpack(caller, agent.id, archive).await {
            Ok(()) => {
                self.0.ask(agent.id, Ask::Filled).await?;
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
        archive: impl Stream<Item = Result<Bytes>>,
    ) -> std::result::Result<(), UploadError> {
        let refused = |error| match error {
            LinkError::Refused(failure) => UploadError::Refused(invalid(failure)),
            LinkError::Lost(_) => UploadError::Refused(unavailable(error)),
        };
        let stalled = |_| UploadError::BrokenOff(invalid("the upload stalled"));
        let guard = self.acquire(caller, id, Files::Fresh, Use::Work).await.map_err(UploadError::Refused)?;
        let mut upload = guard.link().unpack().await.map_err(refused)?;
        let mut archive = pin!(archive);
        while let Some(piece) = timeout(UPLOAD_SILENCE_MAX, archive.next()).await.map_err(stalled)? {
            upload.send(piece.map_err(UploadError::BrokenOff)?).await.map_err(refused)?;
        }
        upload.finish().await.map_err(refused)
    }
}

enum UploadError {
    Refused(Refusal),
    /// The client has gone, or is silent.
    BrokenOff(Refusal),
}
