//! One life of a sandbox as the tools see it: its link, and the jobs that run in it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use tokio::task::JoinHandle;
use towline_proxy::{Command, Link};

/// How many jobs are remembered. The oldest finished one makes room, or else the oldest is ended.
const JOBS_MAX: usize = 64;

pub struct Workbench {
    link: Link,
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

impl Workbench {
    pub fn new(link: Link) -> Arc<Self> {
        Arc::new(Self { link, jobs: Mutex::default() })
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
