//! Tells from a memory cgroup's counters whether the kernel's OOM killer has struck, and for whose lack of memory.

use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};

use crate::process::Breach;

/// Where an engine's container sees the counters of its own cgroup, on v2 and on v1.
const CONTAINER_COUNTERS: [&str; 3] = [
    "/sys/fs/cgroup/memory.events",
    "/sys/fs/cgroup/memory/memory.oom_control",
    "/sys/fs/cgroup/memory/memory.max_usage_in_bytes",
];
/// Each of the files is a few short lines.
const COUNTERS_BYTES_MAX: usize = 512;

pub struct OomCounters {
    files: Vec<File>,
    limit_bytes: u64,
}

#[derive(Clone, Copy, Default)]
pub struct OomCount {
    /// By any OOM killer, the host's included.
    kills: u64,
    /// On v2: how often the cgroup's own limit called the killer.
    at_limit: Option<u64>,
    /// On v1, which has no such count: the most that the cgroup has used.
    peak_bytes: Option<u64>,
}

pub fn container_counters() -> Vec<File> {
    let open = |path| File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
    CONTAINER_COUNTERS.into_iter().flat_map(open).collect()
}

impl OomCounters {
    pub fn new(files: Vec<File>, limit_bytes: u64) -> Self {
        Self { files, limit_bytes }
    }

    pub fn read(&self) -> OomCount {
        let mut count = OomCount::default();
        for file in &self.files {
            let mut buffer = [0; COUNTERS_BYTES_MAX];
            let length = file.read_at(&mut buffer, 0).unwrap_or(0);
            count.take_from(&String::from_utf8_lossy(&buffer[..length]));
        }
        count
    }

    pub fn breach_since(&self, before: OomCount) -> Option<Breach> {
        self.read().breach_since(before, self.limit_bytes)
    }
}

impl OomCount {
    fn take_from(&mut self, text: &str) {
        for line in text.lines() {
            match line.split_once(' ') {
                Some(("oom_kill", count)) => self.kills = count.parse().unwrap_or(0),
                Some(("oom", count)) => self.at_limit = count.parse().ok(),
                Some(_) => {}
                None => self.peak_bytes = line.parse().ok(),
            }
        }
    }

    fn breach_since(self, before: OomCount, limit_bytes: u64) -> Option<Breach> {
        let reached_limit = match (self.at_limit, self.peak_bytes) {
            (Some(_), _) => self.at_limit > before.at_limit,
            // The kernel rounds the limit to pages, and charges them in batches.
            (None, Some(peak)) => peak >= limit_bytes - limit_bytes / 10,
            (None, None) => true,
        };
        (self.kills > before.kills).then_some(if reached_limit { Breach::MemoryInSandbox } else { Breach::HostMemory })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn breach(before: &str, after: &str) -> Option<Breach> {
        let [before, after] = [before, after].map(|text| {
            let mut count = OomCount::default();
            count.take_from(text);
            count
        });
        after.breach_since(before, 1000)
    }

    #[test]
    fn the_hosts_lack_of_memory_is_told_from_the_sandboxs() {
        let v2 = |oom, kills| format!("low 0\nhigh 0\nmax 7\noom {oom}\noom_kill {kills}\noom_group_kill 0\n");
        assert_eq!(breach(&v2(1, 1), &v2(1, 1)), None);
        assert_eq!(breach(&v2(1, 1), &v2(2, 2)), Some(Breach::MemoryInSandbox));
        assert_eq!(breach(&v2(1, 1), &v2(1, 2)), Some(Breach::HostMemory));
        let v1 = |kills, peak| format!("oom_kill_disable 0\nunder_oom 0\noom_kill {kills}\n{peak}\n");
        assert_eq!(breach(&v1(0, 10), &v1(1, 996)), Some(Breach::MemoryInSandbox));
        assert_eq!(breach(&v1(0, 10), &v1(1, 400)), Some(Breach::HostMemory));
    }
}
