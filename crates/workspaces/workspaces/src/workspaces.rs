//! Opening a workspace, which finds or starts its sandbox, and ending and removing one.

mod room;
mod running;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio_util::sync::CancellationToken;
use towline_accounts::Caller;
use towline_link::Link;
use towline_runtime::{Error, Runtime};
use towline_settings::LiveSettings;
use towline_versions::{Version, Versions};
use uuid::Uuid;

use self::room::Room;
use crate::sandbox::Sandbox;
use crate::{Checkpointer, Gateways, Occupant, OpenRequest, SandboxGuard, Source, Use, WorkspaceId};

/// A sandbox that takes longer to end its processes is itself ended.
const END_WAIT_MAX: Duration = Duration::from_secs(2);

pub struct Workspaces<T> {
    pub versions: Versions,
    runtime: Arc<dyn Runtime>,
    settings: Arc<LiveSettings>,
    live: Mutex<HashMap<WorkspaceId, Arc<Sandbox<T>>>>,
    /// A sandbox has started, gone or been released.
    changed: Arc<Notify>,
    closing: CancellationToken,
}

impl<T: Occupant> Workspaces<T> {
    pub fn new(versions: Versions, runtime: Arc<dyn Runtime>, settings: Arc<LiveSettings>) -> Arc<Self> {
        let closing = CancellationToken::new();
        Arc::new(Self { versions, runtime, settings, live: Mutex::default(), changed: Arc::default(), closing })
    }

    /// The workspace's live sandbox, or else a new one, for which `occupy` is called. At a limit the longest idle
    /// sandbox is parked, and with none idle this waits.
    pub async fn open(
        self: &Arc<Self>,
        request: OpenRequest,
        occupy: impl FnOnce(&Link, &Gateways, &Arc<Checkpointer>) -> T + Send + 'static,
    ) -> Result<SandboxGuard<T>, Error> {
        if request.source != Source::AsItWas {
            self.end(request.id).await;
        }
        let sandbox = loop {
            let changed = self.changed.notified();
            {
                let mut live = self.live.lock();
                match live.get(&request.id) {
                    _ if self.closing.is_cancelled() => return Err(Error::Closed),
                    Some(sandbox) if sandbox.is_usable() => {
                        let guard = self.guard(sandbox, request.kind);
                        guard.checkpointer().raise_fence(request.fence);
                        return Ok(guard);
                    }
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

    fn guard(&self, sandbox: &Arc<Sandbox<T>>, kind: Use) -> SandboxGuard<T> {
        SandboxGuard::new(sandbox, kind, &self.changed)
    }

    /// A use of the caller's sandbox, only if it is live.
    pub fn join(&self, id: WorkspaceId, caller: &Caller) -> Option<SandboxGuard<T>> {
        let live = self.live.lock();
        let sandbox = live.get(&id).filter(|sandbox| sandbox.account == caller.id && sandbox.is_usable())?;
        Some(self.guard(sandbox, Use::Attach))
    }

    /// As [`Self::open`] with [`Use::Work`], but only if the sandbox is live.
    pub fn if_live(&self, id: WorkspaceId) -> Option<SandboxGuard<T>> {
        Some(self.guard(self.live.lock().get(&id).filter(|sandbox| sandbox.is_usable())?, Use::Work))
    }

    /// The version that a parked workspace's files are, if that is known without a sandbox.
    pub async fn stored_version(&self, id: WorkspaceId) -> Result<Option<Version>, towline_versions::Error> {
        let record = self.versions.record(&id.to_string()).await?.unwrap_or_default();
        Ok(record.restoring.or(record.is_current.then_some(record.latest)))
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
        self.live.lock().iter().filter(|(id, _)| !id.is_temporary()).for_each(|(_, sandbox)| sandbox.kill());
    }

    /// Returns when the workspace has no process. Its files stay.
    pub async fn end(&self, id: WorkspaceId) {
        let sandbox = self.live.lock().get(&id).cloned();
        if let Some(sandbox) = sandbox {
            sandbox.end().await;
        }
    }

    /// Returns when nothing runs in the workspace's sandbox, and says whether anything did. The sandbox itself is kept if
    /// it can be, since its index of the files makes a restore quick.
    pub async fn end_processes(&self, id: WorkspaceId) -> bool {
        let Some(sandbox) = self.live.lock().get(&id).cloned() else { return false };
        let Some(started) = sandbox.started.get() else { return false };
        let quieten = async {
            let had_processes = started.link.process_count().await.ok()? > 0;
            if had_processes {
                started.link.end_processes().await.ok()?;
            }
            Some(had_processes)
        };
        if !started.occupant.has_guest()
            && let Ok(Some(had_processes)) = tokio::time::timeout(END_WAIT_MAX, quieten).await
        {
            return had_processes;
        }
        sandbox.end().await;
        true
    }

    /// Removes the workspace's files and versions for good.
    pub async fn remove(&self, id: WorkspaceId) -> Result<(), Error> {
        self.runtime.remove_files(&id.to_string()).await?;
        self.versions.remove(None, &id.to_string()).await.map_err(|error| Error::Engine(error.to_string()))
    }

    /// The lasting workspaces that have files on the runtime.
    pub async fn lasting(&self) -> Result<Vec<Uuid>, Error> {
        Ok(self.runtime.names().await?.iter().filter_map(|name| name.parse().ok()).collect())
    }

    /// Whether its files open only over an image, and not on the embedded runtime's `host`.
    pub fn needs_image(&self, id: WorkspaceId) -> bool {
        self.runtime.needs_image(&id.to_string())
    }

    /// See [`Runtime::bytes_of`].
    pub fn bytes_of(&self, id: WorkspaceId) -> Option<u64> {
        self.runtime.bytes_of(&id.to_string())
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
