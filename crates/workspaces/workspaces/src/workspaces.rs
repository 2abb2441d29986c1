//! Opening a workspace, which finds or starts its sandbox, and ending and removing one.

mod room;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio_util::sync::CancellationToken;
use towline_accounts::Caller;
use towline_link::Link;
use towline_runtime::{Error, Files, Runtime};
use towline_settings::LiveSettings;
use uuid::Uuid;

use self::room::Room;
use crate::sandbox::{Sandbox, Started};
use crate::{Gateways, Occupant, OpenRequest, SandboxGuard, Use, WorkspaceId};

/// A sandbox that takes longer to count its processes is taken to have some.
const COUNT_WAIT_MAX: Duration = Duration::from_secs(2);

pub struct Workspaces<T> {
    runtime: Arc<dyn Runtime>,
    settings: Arc<LiveSettings>,
    live: Mutex<HashMap<WorkspaceId, Arc<Sandbox<T>>>>,
    /// A sandbox has started, gone or been released.
    changed: Arc<Notify>,
    closing: CancellationToken,
}

impl<T: Occupant> Workspaces<T> {
    pub fn new(runtime: Arc<dyn Runtime>, settings: Arc<LiveSettings>) -> Arc<Self> {
        let closing = CancellationToken::new();
        Arc::new(Self { runtime, settings, live: Mutex::default(), changed: Arc::default(), closing })
    }

    /// The workspace's live sandbox, or else a new one, for which `occupy` is called. At a limit the longest idle
    /// sandbox is parked, and with none idle this waits.
    pub async fn open(
        self: &Arc<Self>,
        request: OpenRequest,
        occupy: impl FnOnce(&Link, &Gateways) -> T + Send + 'static,
    ) -> Result<SandboxGuard<T>, Error> {
        if request.files == Files::Fresh {
            self.end(request.id).await;
        }
        let sandbox = loop {
            let changed = self.changed.notified();
            {
                let mut live = self.live.lock();
                match live.get(&request.id) {
                    _ if self.closing.is_cancelled() => return Err(Error::Closed),
                    Some(sandbox) if sandbox.is_usable() => return Ok(self.guard(sandbox, request.kind)),
                    Some(_) => {}
                    None => match self.room(&live, &request.caller) {
                        Room::Free => {
                            let sandbox = Sandbox::new(request.caller.id, self.closing.child_token());
                            break live.entry(request.id).or_insert(sandbox).clone();
                        }
                        Room::After(idle) => idle.ending.cancel(),
                        Room::Full(_) => {}
                    },
                }
            }
            changed.await;
        };
        let guard = self.guard(&sandbox, request.kind);
        let (report, started) = oneshot::channel();
        // A task of its own, so that a caller who goes away leaves nothing half-done.
        tokio::spawn(self.clone().run(sandbox, request, occupy, report));
        started.await.unwrap_or(Err(Error::Closed)).map(|()| guard)
    }

    /// Starts the sandbox, serves its gateways until it ends, and gives its place back.
    async fn run(
        self: Arc<Self>,
        sandbox: Arc<Sandbox<T>>,
        request: OpenRequest,
        occupy: impl FnOnce(&Link, &Gateways) -> T,
        report: oneshot::Sender<Result<(), Error>>,
    ) {
        let id = request.id;
        // The image's layers stay for as long as it is held.
        let _image = request.image.clone();
        // An engine may take minutes to pull, which neither a stop nor a shutdown waits for.
        let started = sandbox.ending.run_until_cancelled(self.start(request)).await;
        let failed =
            match started.unwrap_or_else(|| Err(Error::Engine("the sandbox was stopped while it started".into()))) {
                Ok((running, gateways)) => {
                    let link = running.link().clone();
                    let occupant = occupy(&link, &gateways);
                    let started =
                        Started { instance: Uuid::new_v4(), link, gateways, last_loss: running.last_loss(), occupant };
                    let started = sandbox.started.get_or_init(|| started);
                    self.changed.notify_waiters();
                    report.send(Ok(())).ok();
                    tokio::select! {
                        () = sandbox.ending.cancelled() => {}
                        () = started.gateways.serve(&started.link) => {}
                        () = self.until_parked(&sandbox), if !id.is_temporary() => {}
                    }
                    sandbox.ending.cancel();
                    running.stop().await;
                    None
                }
                Err(error) => Some((report, error)),
            };
        if id.is_temporary()
            && let Err(error) = self.remove(id).await
        {
            tracing::warn!("the files of sandbox {id} are left for the next start: {error}");
        }
        self.live.lock().remove(&id);
        sandbox.gone.cancel();
        self.changed.notify_waiters();
        if let Some((report, error)) = failed {
            report.send(Err(error)).ok();
        }
    }

    async fn start(&self, request: OpenRequest) -> Result<(towline_runtime::Sandbox, Gateways), Error> {
        let settings = self.settings.current();
        let prepared = tokio::task::spawn_blocking(move || (request.spec(&settings), request)).await;
        let (prepared, request) = prepared.map_err(|_| Error::Closed)?;
        let (spec, lent) = prepared?;
        let OpenRequest { container, origin, services, on_refused_host, .. } = request;
        let gateways = Gateways::new(self.settings.clone(), &container, origin, services, lent, on_refused_host);
        Ok((self.runtime.start(spec).await?, gateways))
    }

    fn guard(&self, sandbox: &Arc<Sandbox<T>>, kind: Use) -> SandboxGuard<T> {
        SandboxGuard::new(sandbox, kind, &self.changed)
    }

    /// A use of the caller's sandbox, only if it is live.
    pub fn join(&self, id: WorkspaceId, caller: &Caller) -> Option<SandboxGuard<T>> {
        let live = self.live.lock();
        let sandbox = live.get(&id).filter(|sandbox| sandbox.account == caller.id && sandbox.is_usable())?;
        Some(self.guard(sandbox, Use::Attach))
    }

    /// Whether it has a sandbox, even one that is still starting.
    pub fn is_live(&self, id: WorkspaceId) -> bool {
        self.live.lock().contains_key(&id)
    }

    pub fn live_count(&self) -> usize {
        self.live.lock().len()
    }

    /// The engine's product and version. `None` on the embedded runtime.
    pub fn engine(&self) -> Option<String> {
        self.runtime.engine().map(|engine| engine.describe())
    }

    /// Whether every replica reaches the same workspaces.
    pub fn is_shared(&self) -> bool {
        self.runtime.is_shared()
    }

    /// Refuses mounts of the server's folders, unless the sandboxes are on its machine.
    pub fn require_host_folders(&self) -> towline_refusal::Result<()> {
        crate::require_embedded(
            &*self.runtime,
            "mounts none of its folders",
            "copy the files in, or put them in an image",
        )
    }

    /// Returns once all that the sandbox has written would survive a power cut.
    pub async fn sync(&self, guard: &SandboxGuard<T>) -> Result<(), Error> {
        self.runtime.sync(guard.link()).await
    }

    /// Begins to end the sandbox of every lasting workspace.
    pub fn end_lasting(&self) {
        self.live.lock().iter().filter(|(id, _)| !id.is_temporary()).for_each(|(_, sandbox)| sandbox.ending.cancel());
    }

    /// Returns when the workspace has no process. Its files stay.
    pub async fn end(&self, id: WorkspaceId) {
        let sandbox = self.live.lock().get(&id).cloned();
        if let Some(sandbox) = sandbox {
            sandbox.end().await;
        }
    }

    /// Parks the sandbox if anything runs in it, and returns when nothing does.
    pub async fn end_processes(&self, id: WorkspaceId) {
        let Some(sandbox) = self.live.lock().get(&id).cloned() else { return };
        let Some(started) = sandbox.started.get() else { return };
        if !matches!(tokio::time::timeout(COUNT_WAIT_MAX, started.link.process_count()).await, Ok(Ok(0))) {
            sandbox.end().await;
        }
    }

    /// Removes the workspace's files for good.
    pub async fn remove(&self, id: WorkspaceId) -> Result<(), Error> {
        self.runtime.remove_files(&id.to_string()).await
    }

    /// The lasting workspaces that have files on the runtime.
    pub async fn lasting(&self) -> Result<Vec<Uuid>, Error> {
        Ok(self.runtime.names().await?.iter().filter_map(|name| name.parse().ok()).collect())
    }

    /// Whether its files open only over an image, and not on the embedded runtime's `host`.
    pub fn needs_image(&self, id: WorkspaceId) -> bool {
        self.runtime.needs_image(&id.to_string())
    }

    /// Removes the sandboxes and the temporary workspaces of servers that are not among those `alive`.
    pub async fn sweep(&self, alive: BoxFuture<'_, Result<HashSet<String>, Error>>) -> Result<(), Error> {
        self.runtime.sweep(WorkspaceId::names_temporary, alive).await
    }

    pub async fn close(&self) {
        self.closing.cancel();
        let live: Vec<_> = self.live.lock().values().cloned().collect();
        for sandbox in live {
            sandbox.gone.cancelled().await;
        }
        self.runtime.close().await;
    }
}
