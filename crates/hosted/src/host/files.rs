//! A hosted agent's files going in as an archive, and its work coming out as a patch.

use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use tokio::time::timeout;
use towline_proxy::LinkError;
use towline_sandbox::{Error, Files};
use towline_wire::api::{Agent, AgentId, Refusal, Slug};

use super::{Host, Shared, standing};
use crate::charter::invalid;
use crate::errand::Errand;
use crate::fleet::{Lease, Use};
use crate::ledger::Phase;
use crate::owner::Ask;
use crate::{Caller, Result, lock, unavailable};

/// How long a request waits for a place among the live sandboxes.
pub(super) const ROOM_WAIT_MAX: Duration = Duration::from_secs(30);

/// How long an upload may send nothing. A client is silent while it packs a long history.
const UPLOAD_SILENCE_MAX: Duration = Duration::from_secs(600);

impl Host {
    /// Once the sandbox `name` has its place, the wait for its start is the runtime's to bound.
    pub(super) async fn leased(
        &self,
        name: &str,
        lease: impl Future<Output = std::result::Result<Lease, Error>>,
    ) -> Result<Lease> {
        let mut lease = pin!(lease);
        loop {
            return match timeout(ROOM_WAIT_MAX, &mut lease).await {
                Ok(Ok(lease)) => Ok(lease),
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

/// An agent takes one upload at a time.
struct Uploading<'a>(&'a Shared, AgentId);

impl Drop for Uploading<'_> {
    fn drop(&mut self) {
        lock(&self.0.uploading).remove(&self.1);
    }
}

impl Host {
    pub(super) async fn lease(&self, caller: &Caller, id: AgentId, files: Files, kind: Use) -> Result<Lease> {
        self.leased(&id.to_string(), Errand::new(self.0.clone(), id, caller.id).await?.lease(files, kind)).await
    }

    /// After a refusal the agent still awaits its files.
    pub async fn upload(
        &self,
        caller: &Caller,
        agent: &Agent,
        archive: impl Stream<Item = Result<Bytes>>,
    ) -> Result<()> {
        if !lock(&self.0.uploading).insert(agent.id) {
            return Err(invalid("another upload to this agent is under way"));
        }
        let _uploading = Uploading(&self.0, agent.id);
        // Through the owner, so that an earlier upload whose client has gone is counted.
        self.0.ask(agent.id, Ask::Wake).await?;
        let standing = standing(&self.find(caller, &agent.id.to_string()).await?)?;
        standing.check_not_retired()?;
        if standing.phase != Phase::AwaitingUpload {
            return Err(invalid("this agent takes no upload: it has its files, or was not started with `upload`"));
        }
        let refused = |error| match error {
            LinkError::Refused(failure) => invalid(failure),
            LinkError::Lost(_) => unavailable(error),
        };
        let lease = self.lease(caller, agent.id, Files::Fresh, Use::Work).await?;
        let (mut upload, mut archive) = (lease.link().unpack().await.map_err(refused)?, pin!(archive));
        while let Some(piece) =
            timeout(UPLOAD_SILENCE_MAX, archive.next()).await.map_err(|_| invalid("the upload stalled"))?
        {
            upload.send(piece?).await.map_err(refused)?;
        }
        upload.finish().await.map_err(refused)?;
        self.0.ask(agent.id, Ask::Filled).await.map(drop)
    }

    /// Wakes a parked sandbox. A failure part-way ends the stream with an error.
    pub async fn diff(&self, caller: &Caller, agent: &Agent) -> Result<impl Stream<Item = Result<Bytes>> + use<>> {
        let standing = standing(&self.find(caller, &agent.id.to_string()).await?)?;
        let failed = |error: LinkError| -> Refusal { Slug::Unavailable.because(error) };
        // An agent that never came to its first turn has done no work.
        if standing.phase != Phase::Ready {
            return Ok(stream::empty().left_stream());
        }
        let lease = self.lease(caller, agent.id, Files::Kept, Use::Work).await?;
        let pieces = lease.link().diff().await.map_err(failed)?;
        let patch = stream::unfold((pieces, lease), move |(mut pieces, lease)| async move {
            Some((pieces.next().await?.map_err(failed), (pieces, lease)))
        });
        Ok(patch.right_stream())
    }
}
