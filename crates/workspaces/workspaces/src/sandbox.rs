//! One live sandbox: who is using it, and whether it is idle.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use towline_link::Link;
use towline_runtime::Error;
use towline_wire::api::AccountId;
use uuid::Uuid;

use crate::{Checkpointer, Gateways, Recovery};

/// What the user of a workspace keeps with its sandbox, for as long as that runs.
pub trait Occupant: Send + Sync + 'static {
    /// A job in the background delays parking.
    fn has_running_job(&self) -> bool;

    /// A guest is started once in each sandbox, so the sandbox must end when its processes do.
    fn has_guest(&self) -> bool;
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Use {
    /// A turn, an upload or a diff. The sandbox is not parked meanwhile.
    Work,
    /// A client that may be idle. It only delays parking.
    Attach,
    /// The sandbox ends when this use does.
    Own,
}

/// A place among the live sandboxes, held from before the start until every process is gone.
pub(crate) struct Sandbox<T> {
    pub account: AccountId,
    /// Cancelled to end the sandbox, and when it has died.
    pub ending: CancellationToken,
    /// Cancelled to end it at once, with no last capture of its files.
    pub killed: CancellationToken,
    pub gone: CancellationToken,
    pub started: OnceLock<Started<T>>,
    users: Mutex<Users>,
}

pub(crate) struct Started<T> {
    pub instance: Uuid,
    pub link: Link,
    pub gateways: Gateways,
    pub checkpointer: Arc<Checkpointer>,
    pub recovery: Option<Recovery>,
    pub occupant: T,
}

struct Users {
    working: u32,
    attached: u32,
    last_used: Instant,
}

impl Users {
    fn count_of(&mut self, kind: Use) -> &mut u32 {
        if kind == Use::Attach { &mut self.attached } else { &mut self.working }
    }
}

impl<T: Occupant> Sandbox<T> {
    pub fn new(account: AccountId, ending: CancellationToken) -> Arc<Self> {
        let users = Mutex::new(Users { working: 0, attached: 0, last_used: Instant::now() });
        Arc::new(Self {
            account,
            ending,
            killed: CancellationToken::new(),
            gone: CancellationToken::new(),
            started: OnceLock::new(),
            users,
        })
    }

    /// Returns when it has no process. Its files stay.
    pub async fn end(&self) {
        self.kill();
        self.gone.cancelled().await;
    }

    pub fn kill(&self) {
        self.killed.cancel();
        self.ending.cancel();
    }

    /// `None` while it works. Otherwise whether a job or an attach delays its parking, and since when it has been idle.
    pub fn idleness(&self) -> Option<(bool, Instant)> {
        let users = self.users.lock();
        let delayed = users.attached > 0 || self.started.get()?.occupant.has_running_job();
        (users.working == 0).then_some((delayed, users.last_used))
    }

    pub fn is_usable(&self) -> bool {
        !self.ending.is_cancelled() && self.started.get().is_some_and(|started| !started.link.is_closed())
    }
}

/// One use of a sandbox that has started.
pub struct SandboxGuard<T: Occupant> {
    sandbox: Arc<Sandbox<T>>,
    kind: Use,
    /// Tells those who wait for a place that one may be free.
    released: Arc<Notify>,
}

impl<T: Occupant> SandboxGuard<T> {
    pub(crate) fn new(sandbox: &Arc<Sandbox<T>>, kind: Use, released: &Arc<Notify>) -> Self {
        *sandbox.users.lock().count_of(kind) += 1;
        Self { sandbox: sandbox.clone(), kind, released: released.clone() }
    }

    fn started(&self) -> &Started<T> {
        self.sandbox.started.get().expect("a guard is given out only once its sandbox has started")
    }

    /// Differs each time that a sandbox is started.
    pub fn instance(&self) -> Uuid {
        self.started().instance
    }

    pub fn link(&self) -> &Link {
        &self.started().link
    }

    pub fn gateways(&self) -> &Gateways {
        &self.started().gateways
    }

    pub fn occupant(&self) -> &T {
        &self.started().occupant
    }

    pub fn checkpointer(&self) -> &Arc<Checkpointer> {
        &self.started().checkpointer
    }

    /// The last time that the workspace was restored after a crash, in this sandbox or an earlier one.
    pub fn last_recovery(&self) -> Option<Recovery> {
        self.started().recovery
    }

    pub fn is_usable(&self) -> bool {
        self.sandbox.is_usable()
    }

    /// Cancelled when the sandbox has died, or is being ended or parked.
    pub fn ending(&self) -> &CancellationToken {
        &self.sandbox.ending
    }

    /// Delays parking, unless the sandbox has run out of processes, which parking would cure.
    pub fn touch(&self) {
        if !self.sandbox.started.get().is_some_and(|started| started.link.is_at_process_limit()) {
            self.sandbox.users.lock().last_used = Instant::now();
        }
    }

    /// The toolchains that it is lent, by their paths on the host.
    pub fn lent_folders(&self) -> Vec<std::path::PathBuf> {
        self.gateways().lent.folders()
    }

    /// The names of the files that [`Self::lend_locked_packages`] looks for.
    pub fn lock_file_names(&self) -> Vec<&'static str> {
        self.gateways().lent.lock_file_names()
    }

    /// See [`towline_embedded::Lent::copy_locked_packages`].
    pub async fn lend_locked_packages(&self, disk_bytes: u64) -> Result<(), Error> {
        self.gateways().lent.copy_locked_packages(self.link(), disk_bytes).await
    }

    /// Ends the sandbox for all of its users, and returns when it has no process.
    pub async fn end(&self) {
        self.sandbox.end().await;
    }

    /// As dropping it, but the owner also waits for the sandbox to be gone.
    pub async fn release(self) {
        if self.kind == Use::Own {
            self.end().await;
        }
    }
}

impl<T: Occupant> Drop for SandboxGuard<T> {
    fn drop(&mut self) {
        self.touch();
        *self.sandbox.users.lock().count_of(self.kind) -= 1;
        if self.kind == Use::Own {
            self.sandbox.ending.cancel();
        }
        self.released.notify_waiters();
    }
}
