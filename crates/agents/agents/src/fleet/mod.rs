//! The live sandboxes: finding or waking one, and keeping their number within its limits.

mod descriptors;
mod go_proxy;
mod handlers;
mod image;
mod inference;
mod instance;
mod ports;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Notify, oneshot};
use tokio_util::sync::CancellationToken;
use towline_embedded::{Error, Files, Lent, Spec};
use towline_engine::Runtime;
use towline_wire::api::Slug;

pub(crate) use self::image::Image;
pub(crate) use self::inference::Inference;
use self::instance::{Launch, SandboxInstance};
pub(crate) use self::instance::{SandboxGuard, TRANSIENT_PREFIX, Use};
use self::ports::Ports;
pub use self::ports::Question;
use crate::agent_spec::{Container, invalid};
use crate::origin::Origin;
use crate::settings::shells::AgentVariables;
use crate::{Caller, LiveSettings, lock};

/// A sandbox that takes longer to count its processes is taken to have some.
const COUNT_WAIT_MAX: Duration = Duration::from_secs(2);

pub(crate) struct Fleet {
    pub runtime: Runtime,
    settings: Arc<LiveSettings>,
    /// By the name of the sandbox's files.
    instances: Mutex<HashMap<String, Arc<SandboxInstance>>>,
    /// A sandbox has started, gone or been let go of.
    changed: Notify,
    closing: CancellationToken,
}

pub(crate) struct SandboxRequest<'a> {
    pub spec: Spec,
    pub caller: &'a Caller,
    pub variables: &'a AgentVariables,
    pub container: &'a Container,
    pub image: Option<Image>,
    pub origin: Option<Arc<Origin>>,
    /// For a guest: its model gateway, and what it needs to be lent.
    pub guest: Option<(Arc<Inference>, &'a [PathBuf])>,
    pub kind: Use,
}

enum Room {
    Free,
    /// Once this one has been parked.
    After(Arc<SandboxInstance>),
    /// Says which limit is reached.
    Full(String),
}

/// A sandbox that is ending already, or else the longest idle one.
fn next_to_park<'a>(instances: impl Iterator<Item = &'a Arc<SandboxInstance>> + Clone) -> Option<Arc<SandboxInstance>> {
    let ending = instances.clone().find(|instance| instance.ending.is_cancelled());
    let idle = instances.filter_map(|instance| Some((instance.idleness()?, instance)));
    ending.or_else(|| Some(idle.min_by_key(|(idleness, _)| *idleness)?.1)).cloned()
}

impl Fleet {
    pub fn new(runtime: Runtime, settings: Arc<LiveSettings>) -> Arc<Self> {
        let closing = CancellationToken::new();
        Arc::new(Self { runtime, settings, instances: Mutex::default(), changed: Notify::new(), closing })
    }

    /// The live sandbox of that name, or else a new instance of it. At a limit, the longest idle one is parked; with none
    /// idle, this waits.
    pub async fn acquire(self: &Arc<Self>, wanted: SandboxRequest<'_>) -> Result<SandboxGuard, Error> {
        let name = wanted.spec.name.clone();
        let caller = wanted.caller;
        let kind = wanted.kind;
        if wanted.spec.files == Files::Fresh {
            self.end(&name).await;
        }
        let started = loop {
            let changed = self.changed.notified();
            {
                let mut instances = lock(&self.instances);
                match instances.get(&name) {
                    _ if self.closing.is_cancelled() => return Err(Error::Closed),
                    Some(instance) if instance.is_usable() => return Ok(SandboxGuard::new(self, instance, kind)),
                    Some(_) => {}
                    None => match self.room(&instances, caller) {
                        Room::Free => {
                            let instance =
                                SandboxInstance::new(caller.id, kind == Use::Own, self.closing.child_token());
                            let launch = self.launch(wanted, &instance)?;
                            let (report, started) = oneshot::channel();
                            tokio::spawn(instance::live(SandboxGuard::new(self, &instance, kind), launch, report));
                            instances.insert(name, instance);
                            break started;
                        }
                        Room::After(idle) => idle.ending.cancel(),
                        Room::Full(_) => {}
                    },
                }
            }
            changed.await;
        };
        started.await.unwrap_or(Err(Error::Closed))
    }

    fn launch(&self, wanted: SandboxRequest<'_>, instance: &SandboxInstance) -> Result<Launch, Error> {
        let SandboxRequest { mut spec, caller, variables, container, image, origin, guest, .. } = wanted;
        let settings = self.settings.current();
        let (inference, lend) = guest.unzip();
        match &image {
            Some(Image::Unpacked(image)) => spec.image = Some(image.root()),
            Some(Image::OnEngine(_)) => {}
            None => spec.lent = self.lent(caller, variables, lend.unwrap_or_default())?,
        }
        let lent = instance.lent.get_or_init(|| spec.lent.clone().into()).clone();
        let mut defaults = ports::proxy_variables(&settings);
        defaults.extend(lent.go_variables(&(ports::services_url(&settings) + go_proxy::PATH), spec.online));
        spec.env.extend(defaults.into_iter().filter(|(name, _)| !container.env.contains_key(name)));
        // Whoever sets a provider's address or key means to use their own.
        let providers =
            inference::variables(&ports::services_url(&settings)).into_iter().filter(|_| inference.is_some());
        let providers = providers.filter(|pair| pair.iter().all(|(name, _)| !container.env.contains_key(*name)));
        spec.env.extend(providers.flatten().map(|(name, value)| (name.into(), value)));
        let (ports, sandbox_info) = Ports::new(
            self.settings.clone(),
            container,
            image.as_ref(),
            instance.caller.clone(),
            origin,
            inference,
            lent,
        );
        Ok(Launch { spec, image, ports, sandbox_info })
    }

    /// A use of the caller's sandbox of that name, only if it is live.
    pub fn join(self: &Arc<Self>, name: &str, caller: &Caller) -> Option<SandboxGuard> {
        let instances = lock(&self.instances);
        let instance = instances.get(name).filter(|instance| instance.account == caller.id && instance.is_usable())?;
        Some(SandboxGuard::new(self, instance, Use::Attach))
    }

    /// Refuses a new agent that would have to wait for others' work.
    pub fn admit(&self, caller: &Caller) -> crate::Result<()> {
        match self.room(&lock(&self.instances), caller) {
            Room::Free | Room::After(_) => Ok(()),
            Room::Full(limit) => {
                Err(Slug::TooMany.because(format!("{limit} is reached: wait for a sandbox to finish, or stop one")))
            }
        }
    }

    fn room(&self, instances: &HashMap<String, Arc<SandboxInstance>>, caller: &Caller) -> Room {
        let granted = caller.grants.as_ref().map(|grants| (Some(caller.id), grants.sandboxes as usize));
        for (account, limit) in granted.into_iter().chain([(None, self.settings.current().max_sandboxes)]) {
            let counted =
                || instances.values().filter(|instance| account.is_none_or(|account| instance.account == account));
            if counted().count() >= limit {
                let full = || Room::Full(format!("the limit of {limit} live sandboxes"));
                return next_to_park(counted()).map_or_else(full, Room::After);
            }
        }
        // With no sandbox to wait for, the start goes ahead, and its failure names the cause.
        match descriptors::limit_if_short(instances.len()).filter(|_| !instances.is_empty()) {
            None => Room::Free,
            Some(limit) => next_to_park(instances.values()).map_or_else(
                || Room::Full(format!("the server's limit of {limit} open files (`ulimit -n`)")),
                Room::After,
            ),
        }
    }

    pub fn park_one(&self) {
        if let Some(instance) = next_to_park(lock(&self.instances).values()) {
            instance.ending.cancel();
        }
    }

    /// Whether the sandbox has its place, be it still starting.
    pub fn has_place(&self, name: &str) -> bool {
        lock(&self.instances).contains_key(name)
    }

    /// Refuses what only the embedded runtime serves, on any other.
    pub fn require_embedded(&self, what: &str, remedy: &str) -> crate::Result<()> {
        let refusal = |engine| invalid(format!("this server runs sandboxes on {engine}, where it {what}: {remedy}"));
        self.runtime.engine().map_or(Ok(()), |engine| Err(refusal(engine)))
    }

    /// Toolchains are the owner's alone.
    pub fn lent(&self, caller: &Caller, variables: &AgentVariables, more: &[PathBuf]) -> Result<Lent, Error> {
        if caller.is_owner() && self.runtime.engine().is_none() {
            self.settings.current().lent_with(variables, more)
        } else {
            Ok(Lent::default())
        }
    }

    pub fn count(&self) -> usize {
        lock(&self.instances).len()
    }

    /// Begins to end every sandbox but those that scopes have run.
    pub fn end_hosted(&self) {
        lock(&self.instances)
            .values()
            .filter(|instance| !instance.is_transient)
            .for_each(|instance| instance.ending.cancel());
    }

    /// Returns when the sandbox has no process. Its files stay.
    pub async fn end(&self, name: &str) {
        let instance = lock(&self.instances).get(name).cloned();
        if let Some(instance) = instance {
            instance.end().await;
        }
    }

    /// Parks the sandbox if anything runs in it, and returns when nothing does.
    pub async fn end_processes(&self, name: &str) {
        let Some(instance) = lock(&self.instances).get(name).cloned() else { return };
        let Some(tool_context) = instance.tool_context.get() else { return };
        if !matches!(tokio::time::timeout(COUNT_WAIT_MAX, tool_context.link().process_count()).await, Ok(Ok(0))) {
            instance.end().await;
        }
    }

    /// What cannot be removed now is removed at the next start.
    async fn remove_files(&self, name: &str) {
        if let Err(error) = self.runtime.remove_files(name).await {
            tracing::warn!("the files of sandbox {name} are left: {error}");
        }
    }

    pub async fn close(&self) {
        self.closing.cancel();
        let instances: Vec<_> = lock(&self.instances).values().cloned().collect();
        for instance in instances {
            instance.gone.cancelled().await;
        }
        self.runtime.close().await;
    }
}
