//! The process table, and how a process is ended with all its descendants. Neither needs a new thread or process.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};
use towline_wire::Failure;

/// The first pause between two rounds of a kill. It doubles up to [`KILL_PAUSE_MAX`].
const KILL_PAUSE_MIN: Duration = Duration::from_millis(1);
const KILL_PAUSE_MAX: Duration = Duration::from_millis(50);
/// How long a kill waits for a process that is stuck in the kernel. The signal stays pending after that.
const KILL_WAIT_MAX: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy)]
pub struct Process {
    pub pid: i32,
    parent: i32,
    pub session: i32,
    pub live: bool,
    pub resident_bytes: u64,
    /// Of its first thread.
    runnable: bool,
    threads: u32,
}

impl Process {
    /// The ids of its threads that run, or wait for a processor.
    pub fn runnable_threads(&self) -> Vec<i32> {
        if self.threads <= 1 {
            return Vec::from_iter(self.runnable.then_some(self.pid));
        }
        let folder = format!("/proc/{}/task", self.pid);
        let threads = ids_in(&folder).filter_map(|thread| inspect(&folder, thread));
        threads.filter(|thread| thread.runnable).map(|thread| thread.pid).collect()
    }
}

/// Every process but the proxy, zombies included.
pub fn table() -> Vec<Process> {
    ids_in("/proc").filter(|&pid| pid != 1).filter_map(|pid| inspect("/proc", pid)).collect()
}

fn ids_in(folder: &str) -> impl Iterator<Item = i32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

fn inspect(folder: &str, pid: i32) -> Option<Process> {
    let stat = fs::read(format!("{folder}/{pid}/stat")).ok()?;
    // The name before this may hold any bytes, brackets too.
    let after_name = str::from_utf8(&stat[memchr::memrchr(b')', &stat)? + 1..]).ok()?;
    let fields: Vec<&str> = after_name.split_ascii_whitespace().collect();
    // Numbered as in proc_pid_stat(5).
    let field = |number: usize| fields.get(number - 3).copied();
    let threads = field(20)?.parse().ok()?;
    Some(Process {
        pid,
        parent: field(4)?.parse().ok()?,
        session: field(6)?.parse().ok()?,
        // A process whose first thread has ended shows as a zombie while its others run.
        live: !matches!(field(3)?, "Z" | "X") || threads > 1,
        runnable: field(3)? == "R",
        threads,
        resident_bytes: field(24)?.parse::<u64>().ok()? * rustix::param::page_size() as u64,
    })
}

/// `leader`, its session, and all their descendants.
pub fn family(table: &[Process], leader: i32) -> Vec<Process> {
    let mut members = Vec::new();
    let mut children = HashMap::<i32, Vec<Process>>::new();
    for &process in table {
        if process.pid == leader || process.session == leader {
            members.push(process);
        } else {
            children.entry(process.parent).or_default().push(process);
        }
    }
    let mut visited = 0;
    while let Some(member) = members.get(visited) {
        members.extend(children.remove(&member.pid).unwrap_or_default());
        visited += 1;
    }
    members
}

/// Does nothing if the process is gone.
pub fn signal(pid: i32, signal: Signal) {
    if let Some(pid) = Pid::from_raw(pid) {
        let _ = rustix::process::kill_process(pid, signal);
    }
}

/// Kills every process but the proxy, and returns when none is left that could write.
pub async fn kill_all() -> Result<(), Failure> {
    let deadline = Instant::now() + KILL_WAIT_MAX;
    let mut pause = KILL_PAUSE_MIN;
    loop {
        // SAFETY: `kill` has no preconditions. The proxy runs only as PID 1, so this reaches only the sandbox.
        unsafe { libc::kill(-1, libc::SIGKILL) };
        if !table().iter().any(|process| process.live) {
            return Ok(());
        }
        if Instant::now() >= deadline {
            return Err(Failure::new("timeout", "a process is stuck in the kernel, and cannot be ended"));
        }
        tokio::time::sleep(pause).await;
        pause = KILL_PAUSE_MAX.min(pause * 2);
    }
}

/// The leader is stopped first and killed last. Meanwhile orphans fall to it and stay there as zombies, so a
/// process that forks and exits between two scans still leaves a trace.
pub async fn kill_family(leader: i32) {
    // As a group, 1 would mean every process.
    if let Some(group) = Pid::from_raw(leader).filter(|group| !group.is_init()) {
        let _ = rustix::process::kill_process_group(group, Signal::STOP);
    }
    let deadline = Instant::now() + KILL_WAIT_MAX;
    let mut seen = HashSet::from([leader]);
    let mut pause = KILL_PAUSE_MIN;
    let mut leader_killed = false;
    while Instant::now() < deadline {
        let members = family(&table(), leader);
        let any_new = members.iter().filter(|member| seen.insert(member.pid)).count() > 0;
        let live = members.iter().filter(|member| member.live && (leader_killed || member.pid != leader));
        let live: Vec<i32> = live.map(|member| member.pid).collect();
        // All stop before any dies, or the survivors of a fork bomb would refill each freed slot.
        live.iter().for_each(|&pid| signal(pid, Signal::STOP));
        if !any_new {
            live.iter().for_each(|&pid| signal(pid, Signal::KILL));
            if live.is_empty() {
                if leader_killed || !members.iter().any(|member| member.live) {
                    return;
                }
                signal(leader, Signal::KILL);
                leader_killed = true;
            }
        }
        tokio::time::sleep(pause).await;
        pause = KILL_PAUSE_MAX.min(pause * 2);
    }
    family(&table(), leader).iter().for_each(|member| signal(member.pid, Signal::KILL));
}
