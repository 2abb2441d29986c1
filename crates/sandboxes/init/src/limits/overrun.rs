//! Looks for a disk overrun while processes exist, and stops whoever is writing. The files are kept.

use std::collections::HashSet;
use std::fs;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{REST_FACTOR, pause_for};
use crate::process::{self, Process};
use crate::{Sandbox, lock, threads};

/// A walk is made this often whatever the free space says, since others may free as much as this sandbox writes.
const WALK_PERIOD: Duration = Duration::from_secs(15);
/// The period is at least this many times as long as a walk.
const WALK_PERIOD_FACTOR: u32 = 50;
/// How long a command's outcome waits for a walk.
const OUTCOME_DELAY_MAX: Duration = Duration::from_secs(2);
/// A process outside any command counts as a writer once it and its finished children have written this much.
const WRITER_BYTES_MIN: u64 = 1 << 20;
/// After this many overruns in a row with no other culprit, the agent program is ended, and the sandbox with it.
const UNEXPLAINED_OVERRUNS_MAX: u32 = 3;

pub async fn watch_disk(sandbox: Arc<Sandbox>) {
    let mut exist = sandbox.processes.exist.subscribe();
    let mut walk_due = Instant::now() + WALK_PERIOD;
    let mut rest = Duration::ZERO;
    while exist.wait_for(|exist| *exist).await.is_ok() {
        tokio::time::sleep(pause_for(sandbox.disk.headroom_bytes()).max(rest)).await;
        rest = Duration::ZERO;
        let started = Instant::now();
        if sandbox.disk.is_suspect() || started >= walk_due {
            enforce(sandbox.clone()).await;
            rest = (started.elapsed() * REST_FACTOR).min(WALK_PERIOD);
            walk_due = Instant::now() + WALK_PERIOD.max(started.elapsed() * WALK_PERIOD_FACTOR);
        }
    }
}

/// Checks the limit when a command has ended. It takes a walk only near or past the limit.
pub async fn check_disk(sandbox: &Arc<Sandbox>) {
    // Past the limit all growth is an overrun, and what others have freed meanwhile must not hide it.
    if sandbox.disk.is_suspect() || !sandbox.disk.is_within_limits() {
        let _ = tokio::time::timeout(OUTCOME_DELAY_MAX, tokio::spawn(enforce(sandbox.clone()))).await;
    }
}

async fn enforce(sandbox: Arc<Sandbox>) {
    let mut unexplained = sandbox.disk.enforcing.lock().await;
    let before = sandbox.clone();
    let after = sandbox.clone();
    let Ok(Some(breach)) = threads::run(move || before.disk.overrun()).await else {
        if sandbox.disk.is_within_limits() {
            *unexplained = 0;
        }
        return;
    };

    let mut leaders = HashSet::new();
    for (&shell, limit) in lock(&sandbox.processes.commands).iter_mut() {
        *limit = Some(breach);
        leaders.insert(shell);
    }
    let program = sandbox.program.pid();
    let table = process::table();
    let others = || table.iter().filter(|process| process.live && Some(process.pid) != program);
    // A loop that starts writers goes with them, unless they are the agent program's.
    let leader = |process: &Process| match process.session {
        session if session <= 1 || Some(session) == program => process.pid,
        session => session,
    };
    leaders.extend(others().filter(|process| is_writer(process)).map(leader));
    if leaders.is_empty() {
        *unexplained += 1;
        leaders.extend(others().map(leader));
        leaders.extend(program.filter(|_| *unexplained >= UNEXPLAINED_OVERRUNS_MAX));
    }

    let kills: tokio::task::JoinSet<()> = leaders.into_iter().map(process::kill_family).collect();
    kills.join_all().await;
    let _ = threads::run(move || after.disk.settle()).await;
}

fn is_writer(process: &Process) -> bool {
    let counters = fs::read_to_string(format!("/proc/{}/io", process.pid)).unwrap_or_default();
    let written = counters.lines().find_map(|line| line.strip_prefix("write_bytes: ")?.parse::<u64>().ok());
    written.is_some_and(|bytes| bytes >= WRITER_BYTES_MIN)
}
