//! The memory limit where no cgroup holds it: past the limit, the largest process is killed.

use std::fs;
use std::sync::Arc;
use std::time::Instant;

use rustix::process::Signal;

use super::{REST_FACTOR, pause_for};
use crate::process::{self, Breach, Process};
use crate::{Sandbox, lock};

pub async fn watch_memory(sandbox: Arc<Sandbox>, limit_bytes: u64) {
    let mut exist = sandbox.processes.exist.subscribe();
    let mut pause = pause_for(limit_bytes);
    while exist.wait_for(|exist| *exist).await.is_ok() {
        tokio::time::sleep(pause).await;
        let started = Instant::now();
        let used = enforce(&sandbox, limit_bytes);
        pause = pause_for(limit_bytes.saturating_sub(used)).max(started.elapsed() * REST_FACTOR);
    }
}

/// Gives the bytes in use, or a cheap upper bound if that is within the limit.
fn enforce(sandbox: &Sandbox, limit_bytes: u64) -> u64 {
    let table = process::table();
    let resident = table.iter().map(|process| process.resident_bytes).sum();
    if resident <= limit_bytes {
        return resident;
    }
    let mut shares: Vec<(u64, i32)> = table.iter().map(|process| (share(process), process.pid)).collect();
    shares.sort_unstable();
    let used = shares.iter().map(|(bytes, _)| bytes).sum();
    let mut left: u64 = used;
    while left > limit_bytes
        && let Some((bytes, largest)) = shares.pop()
    {
        for (&shell, limit) in lock(&sandbox.processes.commands).iter_mut() {
            if process::family(&table, shell).iter().any(|member| member.pid == largest) {
                *limit = Some(Breach::Memory);
            }
        }
        process::signal(largest, Signal::KILL);
        left -= bytes;
    }
    used
}

/// The memory that no file backs, with pages that forks share divided among them.
fn share(process: &Process) -> u64 {
    let sum = |file: &str, names: [&str; 3]| {
        let text = fs::read(format!("/proc/{}/{file}", process.pid)).ok()?;
        let text = String::from_utf8_lossy(&text);
        let kibibytes = |name| {
            let value = text.lines().find_map(|line| line.strip_prefix(name))?;
            value.split_ascii_whitespace().next()?.parse::<u64>().ok()
        };
        names.into_iter().map(kibibytes).sum::<Option<u64>>()
    };
    // A non-dumpable process hides the first file.
    let kibibytes = sum("smaps_rollup", ["Pss_Anon:", "Pss_Shmem:", "SwapPss:"])
        .or_else(|| sum("status", ["RssAnon:", "RssShmem:", "VmSwap:"]));
    kibibytes.unwrap_or(0) << 10
}
