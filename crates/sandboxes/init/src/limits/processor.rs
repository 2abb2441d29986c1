//! The sandbox's share of the processors where no cgroup holds it.
//!
//! The scheduler weighs threads by their nice value. With autogroups it first weighs sessions, by a nice value of their
//! own. So the more of either are busy, the nicer they are made, until together they weigh about what a cgroup would.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::{Pid, getpriority_process, setpriority_process};

use super::{REST_FACTOR, SAMPLE_PAUSE_MAX};
use crate::Sandbox;
use crate::process;

const NICE_MAX: i32 = 19;
/// Each step of nice divides the weight by this.
const NICE_STEP: f64 = 1.25;
/// The weight that a sandbox may have, where 1 is a thread at nice 0, such as one of the server's.
const SHARE: f64 = 0.5;
/// The kernel takes one change of an autogroup in 100 ms from all unprivileged users together.
const AUTOGROUP_PAUSE: Duration = Duration::from_millis(110);
/// Sessions that are changed between two samples.
const AUTOGROUP_CHANGES_MAX: usize = 16;

pub async fn watch_processor(sandbox: Arc<Sandbox>) {
    let mut exist = sandbox.processes.exist.subscribe();
    let mut pause = SAMPLE_PAUSE_MAX;
    while exist.wait_for(|exist| *exist).await.is_ok() {
        tokio::time::sleep(pause).await;
        let started = Instant::now();
        let sessions = renice_busy_threads();
        pause = SAMPLE_PAUSE_MAX.max(started.elapsed() * REST_FACTOR);

        let nice = nice_for(sessions.len());
        let files = sessions.into_values().map(|pid| format!("/proc/{pid}/autogroup"));
        let heavier = files.filter(|file| autogroup_nice(file).is_some_and(|current| current < nice));
        for file in heavier.take(AUTOGROUP_CHANGES_MAX) {
            // One that is refused for coming too soon is tried again at the next sample.
            let _ = fs::write(file, nice.to_string());
            tokio::time::sleep(AUTOGROUP_PAUSE).await;
        }
    }
}

/// Gives the sessions that have a busy thread, each with one of its processes.
fn renice_busy_threads() -> BTreeMap<i32, i32> {
    let mut sessions = BTreeMap::new();
    let mut busy = Vec::new();
    for process in process::table() {
        for thread in process.runnable_threads() {
            sessions.insert(process.session, process.pid);
            busy.extend(Pid::from_raw(thread));
        }
    }
    let nice = nice_for(busy.len());
    for thread in busy.into_iter().map(Some) {
        if getpriority_process(thread).is_ok_and(|current| current < nice) {
            let _ = setpriority_process(thread, nice);
        }
    }
    sessions
}

/// The nice value at which `count` threads or sessions together weigh no more than [`SHARE`], if there is one.
fn nice_for(count: usize) -> i32 {
    ((count as f64 / SHARE).log(NICE_STEP).ceil() as i32).clamp(0, NICE_MAX)
}

/// The file reads `/autogroup-12 nice 0`. A kernel without autogroups lacks it.
fn autogroup_nice(file: &str) -> Option<i32> {
    fs::read_to_string(file).ok()?.split_ascii_whitespace().last()?.parse().ok()
}
