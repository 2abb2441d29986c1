//! The live sandboxes: finding or waking one, and keeping their number within its limits.

mod life;
mod tunnel;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tokio::sync::{Notify, oneshot};
use tokio_util::sync::CancellationToken;
use towline_sandbox::{Error, Files, Lent, Runtime};
use towline_wire::api::Slug;

use self::life::Life;
pub(crate) use self::life::{Lease, Use};
use crate::charter::Container;
use crate::{Caller, LiveSettings, lock};

pub(crate) struct Fleet {
    runtime: Runtime,
    settings: Arc<LiveSettings>,
    /// By the name of the sandbox's files.
    lives: Mutex<HashMap<String, Arc<Life>>>,
    /// A sandbox has started, gone or been let go of.
    changed: Notify,
    closing: CancellationToken,
}

pub(crate) struct Wanted<'a> {
    pub name: String,
    pub caller: &'a Caller,
    pub container: &'a Container,
    pub files: Files,
    pub kind: Use,
}

enum Room {
    Free,
    /// Once this one has been parked.
    After(Arc<Life>),
    /// The limit that is reached.
    Full(usize),
}

impl Fleet {
    pub fn new(runtime: Runtime, settings: Arc<LiveSettings>) -> Arc<Self> {
        let closing = CancellationToken::new();
        Arc::new(Self { runtime, settings, lives: Mutex::default(), changed: Notify::new(), closing })
    }

    /// The live sandbox of that name, or else a new life of it. At a limit, the longest idle one is parked; with none
    /// idle, this waits.
    pub async fn lease(self: &Arc<Self>, wanted: Wanted<'_>) -> Result<Lease, Error> {
        let Wanted { name, caller, container, files, kind } = wanted;
        if files == Files::Fresh {
            self.end(&name).await;
        }
        let started = loop {
            let changed = self.changed.notified();
            {
                let mut lives = lock(&self.lives);
                match lives.get(&name) {
                    _ if self.closing.is_cancelled() => return Err(Error::Closed),
                    Some(life) if life.is_usable() => return Ok(Lease::new(self, life, kind)),
                    Some(_) => {}
                    None => match self.room(&lives, caller) {
                        Room::Free => {
                            let life = Life::new(caller.id, self.closing.child_token());
                            let spec = container.spec(name.clone(), files, self.lent(caller)?);
                            let (report, started) = oneshot::channel();
                            tokio::spawn(life::live(Lease::new(self, &life, kind), spec, report));
                            lives.insert(name, life);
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

    /// A use of the caller's sandbox of that name, only if it is live.
    pub fn join(self: &Arc<Self>, name: &str, caller: &Caller) -> Option<Lease> {
        let lives = lock(&self.lives);
        let life = lives.get(name).filter(|life| life.account == caller.id && life.is_usable())?;
        Some(Lease::new(self, life, Use::Attach))
    }

    /// Refuses a new agent that would have to wait for others' work.
    pub fn admit(&self, caller: &Caller) -> crate::Result<()> {
        match self.room(&lock(&self.lives), caller) {
            Room::Free | Room::After(_) => Ok(()),
            Room::Full(limit) => Err(Slug::TooMany.because(format!(
                "the limit of {limit} live sandboxes is reached: wait for one to finish, or stop one"
            ))),
        }
    }

    fn room(&self, lives: &HashMap<String, Arc<Life>>, caller: &Caller) -> Room {
        let granted = caller.grants.as_ref().map(|grants| (Some(caller.id), grants.sandboxes as usize));
        for (account, limit) in granted.into_iter().chain([(None, self.settings.current().max_sandboxes)]) {
            let counted = || lives.values().filter(|life| account.is_none_or(|account| life.account == account));
            if counted().count() >= limit {
                let idle = || counted().filter_map(|life| Some((life.idleness()?, life))).min_by_key(|(idle, _)| *idle);
                let spare = counted().find(|life| life.ending.is_cancelled()).or_else(|| Some(idle()?.1));
                return spare.map_or(Room::Full(limit), |life| Room::After(life.clone()));
            }
        }
        Room::Free
    }

    /// Toolchains are the owner's alone.
    pub fn lent(&self, caller: &Caller) -> Result<Lent, Error> {
        if caller.grants.is_none() { self.settings.current().lent() } else { Ok(Lent::default()) }
    }

    pub fn is_empty(&self) -> bool {
        lock(&self.lives).is_empty()
    }

    /// Returns when the sandbox has no process. Its files stay.
    pub async fn end(&self, name: &str) {
        let life = lock(&self.lives).get(name).cloned();
        if let Some(life) = life {
            life.ending.cancel();
            life.gone.cancelled().await;
        }
    }

    /// What cannot be removed now is removed at the next start.
    pub async fn remove_files(&self, name: &str) {
        if let Err(error) = self.runtime.remove_files(name).await {
            tracing::warn!("the files of sandbox {name} are left: {error}");
        }
    }

    pub async fn close(&self) {
        self.closing.cancel();
        let lives: Vec<_> = lock(&self.lives).values().cloned().collect();
        for life in lives {
            life.gone.cancelled().await;
        }
        self.runtime.close().await;
    }
}
