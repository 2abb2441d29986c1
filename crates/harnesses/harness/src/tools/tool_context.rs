//! One life of a sandbox as the tools see it: its link, what lies around it, and the jobs that run in it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard};

use async_trait::async_trait;
use tokio::sync::OnceCell;
use tokio::task::JoinHandle;
use towline_link::{Command, Link};
use towline_relay::Relay;
use towline_wire::api::{NewPullRequest, PullRequest, Refusal};
use towline_wire::endpoint::Network;

use crate::Meter;
use crate::guest::Guest;

/// How many jobs are remembered. The oldest finished one makes room, or else the oldest is ended.
const JOBS_MAX: usize = 64;

/// How many refused hosts one result names.
const REFUSED_HOSTS_MAX: usize = 16;

pub struct SandboxInfo {
    pub network: Network,
    pub system_is_writable: bool,
    pub refused: Arc<RefusedHosts>,
    /// Leads to the caller's MCP servers.
    pub relay: Relay,
    pub publisher: Option<Arc<dyn Publisher>>,
    /// Where the sandbox's programs find its port 80, as a URL.
    pub services: String,
    pub meter: Arc<Meter>,
}

/// Has the credentials that the sandbox must not.
#[async_trait]
pub trait Publisher: Send + Sync {
    /// Commits, pushes and opens a pull request. Also says whether that is a new one.
    async fn publish(&self, link: &Link, new: &NewPullRequest) -> Result<(PullRequest, bool), Refusal>;
}

/// What the network policy has refused since the last tool result.
#[derive(Default)]
pub struct RefusedHosts(Mutex<BTreeSet<String>>);

impl RefusedHosts {
    pub fn add(&self, host: &str) {
        let mut hosts = self.0.lock().expect("nothing panics while it holds the hosts");
        if hosts.len() < REFUSED_HOSTS_MAX {
            hosts.insert(host.into());
        }
    }

    pub(super) fn take(&self) -> Option<String> {
        let hosts = std::mem::take(&mut *self.0.lock().expect("nothing panics while it holds the hosts"));
        hosts.into_iter().reduce(|list, host| format!("{list}, {host}"))
    }
}

pub struct ToolContext {
    link: Link,
    pub(crate) sandbox_info: SandboxInfo,
    /// That of a hosted agent, once it has been started in this life.
    pub(crate) guest: OnceCell<Guest>,
    pub(crate) had_turn: AtomicBool,
    pub(crate) has_late_reader: AtomicBool,
    jobs: Mutex<BTreeMap<u64, Job>>,
}

struct Job {
    command: Command,
    running: JoinHandle<()>,
}

impl Drop for Job {
    fn drop(&mut self) {
        self.running.abort();
    }
}

impl ToolContext {
    pub fn new(link: Link, sandbox_info: SandboxInfo) -> Arc<Self> {
        Arc::new(Self {
            link,
            sandbox_info,
            guest: OnceCell::new(),
            had_turn: false.into(),
            has_late_reader: false.into(),
            jobs: Mutex::default(),
        })
    }

    pub fn link(&self) -> &Link {
        &self.link
    }

    pub fn has_running_job(&self) -> bool {
        self.jobs().values().any(|job| !job.running.is_finished())
    }

    pub(super) fn add_job(&self, command: Command) -> u64 {
        let mut jobs = self.jobs();
        let id = jobs.last_key_value().map_or(1, |(last, _)| last + 1);
        if jobs.len() == JOBS_MAX {
            let spare = jobs.iter().min_by_key(|(_, job)| !job.running.is_finished()).map(|(id, _)| *id);
            jobs.retain(|id, _| Some(*id) != spare);
        }
        let waited = command.clone();
        jobs.insert(id, Job { command, running: tokio::spawn(async move { drop(waited.wait().await) }) });
        id
    }

    /// The job's command, and whether it has finished.
    pub(super) fn job(&self, id: u64) -> Option<(Command, bool)> {
        self.jobs().get(&id).map(|job| (job.command.clone(), job.running.is_finished()))
    }

    fn jobs(&self) -> MutexGuard<'_, BTreeMap<u64, Job>> {
        self.jobs.lock().expect("nothing panics while it holds the jobs")
    }
}
