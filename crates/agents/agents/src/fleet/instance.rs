//! One instance of a sandbox: its start, who is using it, and its parking.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use towline_embedded::{Error, Lent, Spec};
use towline_harness::{Harness, SandboxInfo, ToolContext};
use towline_link::Link;
use towline_wire::api::AccountId;
use uuid::Uuid;

use super::ports::{CallerSide, Ports};
use super::{Fleet, Image};
use crate::ledger::InstanceId;
use crate::lock;

/// How long a job or an idle attach may put parking off.
const PARKING_DELAY_MAX: Duration = Duration::from_secs(3600);

/// Bounds on how often a sandbox's idleness is looked at.
const PARKING_CHECK_MIN: Duration = Duration::from_millis(20);
const PARKING_CHECK_MAX: Duration = Duration::from_secs(60);

/// Starts the name of the files of a container that a scope ran, so that the next server knows that it may delete them.
pub(crate) const TRANSIENT_PREFIX: &str = "transient-";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Use {
    /// A turn, an upload or a diff. The sandbox is not parked meanwhile.
    Work,
    Attach,
    /// The scope that ran a container. When it lets go, the container ends and its files are removed.
    Own,
}

/// A place among the live sandboxes, held from before the start until every process is gone.
pub(crate) struct SandboxInstance {
    pub id: InstanceId,
    pub account: AccountId,
    /// True for a container of the channel protocol, which ends with its scope. A hosted agent's is parked instead.
    pub is_transient: bool,
    pub caller: Arc<CallerSide>,
    /// That of a container which a scope ran, for those who attach to it.
    pub harness: OnceLock<Arc<dyn Harness>>,
    /// See [`towline_engine::Sandbox::last_loss`].
    pub last_loss: OnceLock<u64>,
    /// Cancelled to end the sandbox, and when it has died.
    pub ending: CancellationToken,
    pub gone: CancellationToken,
    pub(super) lent: OnceLock<Arc<Lent>>,
    pub(super) tool_context: OnceLock<Arc<ToolContext>>,
    users: Mutex<Users>,
}

struct Users {
    working: u32,
    attached: u32,
    last_used: Instant,
}

impl SandboxInstance {
    pub(super) fn new(account: AccountId, is_transient: bool, ending: CancellationToken) -> Arc<Self> {
        Arc::new(Self {
            id: InstanceId(Uuid::new_v4()),
            account,
            is_transient,
            caller: Arc::default(),
            harness: OnceLock::new(),
            last_loss: OnceLock::new(),
            ending,
            gone: CancellationToken::new(),
            lent: OnceLock::new(),
            tool_context: OnceLock::new(),
            users: Mutex::new(Users { working: 0, attached: 0, last_used: Instant::now() }),
        })
    }

    /// Returns when it has no process. Its files stay.
    pub async fn end(&self) {
        self.ending.cancel();
        self.gone.cancelled().await;
    }

    /// Puts parking off, unless the sandbox is refusing commands for lack of processes, which parking would cure.
    pub fn touch(&self) {
        if !self.tool_context.get().is_some_and(|tool_context| tool_context.link().is_at_process_limit()) {
            lock(&self.users).last_used = Instant::now();
        }
    }

    /// With no work in it: whether a job or an attach puts its parking off, and since when it has been idle.
    pub(super) fn idleness(&self) -> Option<(bool, Instant)> {
        let users = lock(&self.users);
        let delayed = users.attached > 0 || self.tool_context.get()?.has_running_job();
        (users.working == 0).then_some((delayed, users.last_used))
    }

    pub(super) fn is_usable(&self) -> bool {
        !self.ending.is_cancelled()
            && self.tool_context.get().is_some_and(|tool_context| !tool_context.link().is_closed())
    }
}

/// One use of a sandbox that has started. It puts parking off until it is dropped.
pub(crate) struct SandboxGuard {
    pub instance: Arc<SandboxInstance>,
    fleet: Arc<Fleet>,
    kind: Use,
}

impl SandboxGuard {
    pub(super) fn new(fleet: &Arc<Fleet>, instance: &Arc<SandboxInstance>, kind: Use) -> Self {
        *counter(&mut lock(&instance.users), kind) += 1;
        Self { instance: instance.clone(), fleet: fleet.clone(), kind }
    }

    pub fn tool_context(&self) -> &Arc<ToolContext> {
        self.instance.tool_context.get().expect("a guard is given out only once its sandbox has started")
    }

    pub fn link(&self) -> &Link {
        self.tool_context().link()
    }

    pub fn is_usable(&self) -> bool {
        self.instance.is_usable()
    }

    /// See [`Lent::copy_locked_packages`].
    pub async fn lend_locked_packages(&self, disk_bytes: u64) -> Result<(), Error> {
        let lent = self.instance.lent.get().expect("it is set before the sandbox starts");
        lent.copy_locked_packages(self.link(), disk_bytes).await
    }

    pub async fn release(self) {
        let instance = self.instance.clone();
        let kind = self.kind;
        drop(self);
        if kind == Use::Own {
            instance.gone.cancelled().await;
        }
    }
}

fn counter(users: &mut Users, kind: Use) -> &mut u32 {
    if kind == Use::Attach { &mut users.attached } else { &mut users.working }
}

impl Drop for SandboxGuard {
    fn drop(&mut self) {
        self.instance.touch();
        *counter(&mut lock(&self.instance.users), self.kind) -= 1;
        if self.kind == Use::Own {
            self.instance.ending.cancel();
        }
        self.fleet.changed.notify_waiters();
    }
}

pub(super) struct Launch {
    pub spec: Spec,
    pub image: Option<Image>,
    pub ports: Ports,
    pub sandbox_info: SandboxInfo,
}

/// Runs as a task of its own, so that a caller who goes away leaves nothing half-done.
pub(super) async fn live(first: SandboxGuard, launch: Launch, started: oneshot::Sender<Result<SandboxGuard, Error>>) {
    let Launch { mut spec, image, ports, sandbox_info } = launch;
    let fleet = first.fleet.clone();
    let instance = first.instance.clone();
    let name = spec.name.clone();
    let owned = first.instance.is_transient;
    if owned {
        spec.name.insert_str(0, TRANSIENT_PREFIX);
    }
    let files = spec.name.clone();
    let mut failed = None;
    // An engine may take minutes to pull, which neither a stop nor a shutdown waits for.
    let starting =
        instance.ending.run_until_cancelled(fleet.runtime.start(spec, image.as_ref().and_then(Image::on_engine)));
    match starting.await.unwrap_or_else(|| Err(Error::Engine("the sandbox was stopped while it started".into()))) {
        Ok(sandbox) => {
            if let Some(found_at) = sandbox.last_loss() {
                instance.last_loss.set(found_at).ok();
            }
            instance.tool_context.get_or_init(|| ToolContext::new(sandbox.link().clone(), sandbox_info));
            fleet.changed.notify_waiters();
            started.send(Ok(first)).ok();
            tokio::select! {
                () = instance.ending.cancelled() => {}
                () = ports.serve(sandbox.link()) => {}
                () = until_parked(&fleet, &instance), if !owned => {}
            }
            instance.ending.cancel();
            sandbox.stop().await;
        }
        Err(error) => failed = Some((started, error)),
    }
    if owned {
        fleet.remove_files(&files).await;
    }
    lock(&fleet.instances).remove(&name);
    instance.gone.cancel();
    fleet.changed.notify_waiters();
    if let Some((started, error)) = failed {
        started.send(Err(error)).ok();
    }
}

async fn until_parked(fleet: &Fleet, instance: &SandboxInstance) {
    loop {
        let patience = fleet.settings.current().idle_park;
        let wait = {
            // Under the lock that guards are given out under, so that none is given on a sandbox that is being parked.
            let _instances = lock(&fleet.instances);
            match instance.idleness().map(|(delayed, since)| (delayed, since.elapsed())) {
                Some((false, idle)) if idle < patience => patience - idle,
                Some((delayed, idle)) if !delayed || idle >= patience + PARKING_DELAY_MAX => {
                    return instance.ending.cancel();
                }
                _ => patience,
            }
        };
        tokio::time::sleep(wait.clamp(PARKING_CHECK_MIN, PARKING_CHECK_MAX)).await;
    }
}
