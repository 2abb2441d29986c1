//! A running sandbox as a harness sees it: its link, its guest and its background jobs. Each start makes a new one.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard};

use tokio::sync::OnceCell;
use tokio::task::JoinHandle;
use towline_link::{Command, Link};

use crate::running_guest::Guest;
use crate::{EndedJob, SandboxInfo};

/// How many jobs are remembered. The oldest finished one makes room, or else the oldest is ended.
pub(crate) const JOBS_MAX: usize = 64;

pub struct ToolContext {
    link: Link,
    pub(crate) sandbox_info: SandboxInfo,
    /// A hosted agent's guest, once it has been started.
    pub(crate) guest: OnceCell<Guest>,
    pub(crate) had_turn: AtomicBool,
    pub(crate) has_late_reader: AtomicBool,
    jobs: Mutex<BTreeMap<u64, Job>>,
}

struct Job {
    command: Command,
    running: JoinHandle<()>,
    /// Whether the model knows that it has ended.
    is_end_told: bool,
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

    pub fn has_guest(&self) -> bool {
        self.guest.initialized()
    }

    pub(crate) fn has_room_for_job(&self) -> bool {
        self.jobs().values().filter(|job| !job.command.has_ended()).count() < JOBS_MAX
    }

    /// `script` is what `command` runs.
    pub(crate) fn add_job(&self, script: String, command: Command) -> u64 {
        let mut jobs = self.jobs();
        let id = jobs.last_key_value().map_or(1, |(last, _)| last + 1);
        if jobs.len() == JOBS_MAX {
            let spare = jobs.iter().min_by_key(|(_, job)| !job.command.has_ended()).map(|(id, _)| *id);
            jobs.retain(|id, _| Some(*id) != spare);
        }
        let waited = command.clone();
        let on_job_end = self.sandbox_info.on_job_end.clone();
        let running = tokio::spawn(async move {
            if let Ok(outcome) = waited.wait().await
                && !waited.is_kill_asked()
            {
                on_job_end(EndedJob { id, command: script, result: outcome.into() });
            }
        });
        jobs.insert(id, Job { command, running, is_end_told: false });
        id
    }

    pub(crate) fn job(&self, id: u64) -> Option<Command> {
        self.jobs().get(&id).map(|job| job.command.clone())
    }

    /// The jobs that have ended by themselves, of which the model does not know that.
    pub(crate) fn ended_jobs(&self) -> Vec<(u64, Command)> {
        let is_news = |job: &Job| job.command.has_ended() && !job.command.is_kill_asked() && !job.is_end_told;
        self.jobs().iter().filter(|(_, job)| is_news(job)).map(|(id, job)| (*id, job.command.clone())).collect()
    }

    pub(crate) fn note_end_told(&self, id: u64) {
        self.jobs().entry(id).and_modify(|job| job.is_end_told = true);
    }

    fn jobs(&self) -> MutexGuard<'_, BTreeMap<u64, Job>> {
        self.jobs.lock().expect("nothing panics while it holds the jobs")
    }
}
