//! One sandbox from its start to its end.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use towline_link::Link;
use towline_runtime::{Error, Files};
use towline_store::now_millis;
use towline_versions::{Mark, Root};
use uuid::Uuid;

use super::Workspaces;
use crate::sandbox::{Sandbox, Started};
use crate::{Checkpointer, Gateways, Occupant, OpenRequest, Source};

/// How long the last capture may hold up parking, and the server's shutdown.
const PARKING_CAPTURE_WAIT_MAX: Duration = Duration::from_secs(20);
const CLOSING_CAPTURE_WAIT_MAX: Duration = Duration::from_secs(2);

fn cannot_restore(error: towline_versions::Error) -> Error {
    Error::Engine(format!("the workspace's files could not be restored: {error}"))
}

impl<T: Occupant> Workspaces<T> {
    /// Starts the sandbox, serves its gateways until it ends, and gives its place back.
    pub(super) async fn run(
        self: Arc<Self>,
        sandbox: Arc<Sandbox<T>>,
        request: OpenRequest,
        occupy: impl FnOnce(&Link, &Gateways, &Arc<Checkpointer>) -> T,
        report: oneshot::Sender<Result<(), Error>>,
    ) {
        let id = request.id;
        // An engine may take minutes to pull, which neither a stop nor a shutdown waits for.
        let started = sandbox.ending.run_until_cancelled(self.start(&request)).await;
        let failed = match started
            .unwrap_or_else(|| Err(Error::Engine("the sandbox was stopped while it started".into())))
        {
            Ok((running, gateways, checkpointer)) => {
                let link = running.link().clone();
                let checkpointer = Arc::new(checkpointer);
                let occupant = occupy(&link, &gateways, &checkpointer);
                let recovery = checkpointer.last_recovery().await;
                let started = Started { instance: Uuid::new_v4(), link, gateways, checkpointer, recovery, occupant };
                let started = sandbox.started.get_or_init(|| started);
                self.changed.notify_waiters();
                report.send(Ok(())).ok();
                tokio::select! {
                    () = sandbox.ending.cancelled() => {}
                    () = started.gateways.serve(&started.link) => {}
                    () = self.until_parked(&sandbox), if !id.is_temporary() => {}
                }
                sandbox.ending.cancel();
                if !id.is_temporary() && sandbox.idleness().is_some() && !started.link.is_closed() {
                    tokio::select! {
                        biased;
                        () = sandbox.killed.cancelled() => {}
                        _ = timeout(PARKING_CAPTURE_WAIT_MAX, started.checkpointer.capture_last()) => {}
                        () = async { self.closing.cancelled().await; sleep(CLOSING_CAPTURE_WAIT_MAX).await } => {}
                    }
                }
                running.stop().await;
                None
            }
            Err(error) => Some((report, error)),
        };
        if id.is_temporary()
            && let Err(error) = self.runtime.remove_files(&id.to_string()).await
        {
            tracing::warn!("the files of sandbox {id} are left for the next start: {error}");
        }
        // The image's layers have stayed for as long as this was held.
        drop(request);
        self.live.lock().remove(&id);
        sandbox.gone.cancel();
        self.changed.notify_waiters();
        if let Some((report, error)) = failed {
            report.send(Err(error)).ok();
        }
    }

    /// Returns once the sandbox has the files that were asked for.
    async fn start(&self, request: &OpenRequest) -> Result<(towline_runtime::Sandbox, Gateways, Checkpointer), Error> {
        let name = request.id.to_string();
        let mut files = if request.source == Source::AsItWas { Files::Kept } else { Files::Fresh };
        loop {
            let record = if request.id.is_temporary() {
                None
            } else {
                self.versions.record(&name).await.map_err(cannot_restore)?
            };
            let record = record.unwrap_or_default();
            let (running, gateways) = match self.start_on(request, files).await {
                // A fork has had no files yet. Any other workspace has lost its disk, and comes back as last stored.
                Err(Error::FilesGone) if files == Files::Kept && record.latest > 0 => {
                    if record.restoring.is_none() {
                        let mark = |mark| self.versions.mark(request.caller.id, &name, mark);
                        mark(Mark::Recovered { at: now_millis(), found: record.latest })
                            .await
                            .map_err(cannot_restore)?;
                        mark(Mark::Restoring(Some(record.latest))).await.map_err(cannot_restore)?;
                    }
                    files = Files::Fresh;
                    continue;
                }
                started => started?,
            };
            if let Some(brought) = request.container.brought.as_ref().filter(|it| it.paths != record.brought)
                && !request.id.is_temporary()
            {
                let mark = Mark::Brought(brought.paths.clone());
                self.versions.mark(request.caller.id, &name, mark).await.map_err(cannot_restore)?;
            }
            let checkpointer = Checkpointer::new(&self.versions, request, running.link(), record);
            let root = if files == Files::Fresh { Root::Fresh } else { Root::Kept };
            let is_ready = match request.source {
                Source::Version(of, version) => checkpointer.copy_of(&of.to_string(), version).await.map(|()| true),
                _ if request.id.is_temporary() => Ok(true),
                _ => checkpointer.settle(root, running.last_loss()).await,
            };
            match is_ready.map_err(cannot_restore)? {
                true => return Ok((running, gateways, checkpointer)),
                false if files == Files::Fresh => {
                    return Err(Error::Engine("the image lacks files that the checkpoint has from it".into()));
                }
                false => running.stop().await,
            }
            files = Files::Fresh;
        }
    }

    async fn start_on(
        &self,
        request: &OpenRequest,
        files: Files,
    ) -> Result<(towline_runtime::Sandbox, Gateways), Error> {
        let settings = self.settings.current();
        let request = request.clone();
        let prepared = tokio::task::spawn_blocking(move || (request.spec(&settings, files), request)).await;
        let (prepared, request) = prepared.map_err(|_| Error::Closed)?;
        let (spec, lent) = prepared?;
        let OpenRequest { container, origin, services, on_refused_host, .. } = request;
        let gateways = Gateways::new(self.settings.clone(), &container, origin, services, lent, on_refused_host);
        Ok((self.runtime.start(spec).await?, gateways))
    }
}
