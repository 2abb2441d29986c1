//! The accounting for one disk limit.
//!
//! Measuring takes a walk. Between walks, each fall in the file system's free space is assumed to be this sandbox's
//! doing, and a walk is due only when that assumption would put it over the limit.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::sync::Mutex;

use towline_wire::Failure;

use super::usage::{self, FILE_BYTES_MIN, Usage};
use crate::files::{Status, Time};
use crate::lock;
use crate::process::Breach;

/// The free space that is left to the host and to the server's store.
const RESERVE_BYTES: u64 = 256 << 20;
/// The same, in inodes.
const RESERVE_FILES: u64 = 4 << 10;
/// Growth that does not count as such, so that a sandbox over its limit can still run the commands that clean up.
const SLACK_BYTES: u64 = 256 << 10;

pub(super) struct Quota {
    /// The limit's name in error messages.
    name: &'static str,
    limit_bytes: u64,
    root: File,
    root_status: Status,
    /// The folder to walk, if not `root`.
    written: Option<File>,
    /// See [`Config::mounts`](crate::Config::mounts).
    mounts: Vec<(File, Status)>,
    woke: Time,
    counters: Mutex<Counters>,
    walking: Mutex<()>,
}

#[derive(Default)]
struct Counters {
    /// The bytes in use at the last walk.
    used: Option<u64>,
    /// What may have been written since.
    unmeasured: u64,
    /// The usage that growth is counted from: the last that was within the limits, or that writers were stopped at.
    settled: u64,
    /// The free space at the last sample.
    free: Free,
}

#[derive(Default, Clone, Copy)]
struct Free {
    bytes: u64,
    files: u64,
}

impl Free {
    /// Some file systems report no sizes at all, and some no inodes.
    fn of(file: impl AsFd) -> Self {
        let sizes = rustix::fs::fstatvfs(file).ok();
        let bytes = sizes
            .as_ref()
            .filter(|sizes| sizes.f_blocks > 0)
            .map(|sizes| sizes.f_bavail.saturating_mul(sizes.f_frsize));
        let files = sizes.filter(|sizes| sizes.f_files > 0).map(|sizes| sizes.f_favail);
        Self { bytes: bytes.unwrap_or(u64::MAX), files: files.unwrap_or(u64::MAX) }
    }

    fn and(self, other: Self) -> Self {
        Self { bytes: self.bytes.saturating_add(other.bytes), files: self.files.saturating_add(other.files) }
    }

    /// The most that a walk can find to have been written.
    fn fall_since(self, earlier: Self) -> u64 {
        let files = earlier.files.saturating_sub(self.files);
        earlier.bytes.saturating_sub(self.bytes).saturating_add(files.saturating_mul(FILE_BYTES_MIN))
    }

    /// Whether the reserve would be left after `bytes` more.
    fn has_room_for(self, bytes: u64) -> bool {
        self.bytes >= RESERVE_BYTES.saturating_add(bytes) && self.files >= RESERVE_FILES
    }
}

impl Quota {
    pub fn new(name: &'static str, limit_bytes: u64, root: File, written: Option<File>) -> io::Result<Self> {
        let root_status = Status::of(&root)?;
        Ok(Self {
            name,
            limit_bytes,
            root,
            root_status,
            written,
            mounts: Vec::new(),
            woke: usage::now(),
            counters: Mutex::default(),
            walking: Mutex::default(),
        })
    }

    pub fn with_mounts(self, mounts: Vec<File>) -> io::Result<Self> {
        let mounts = mounts.into_iter().map(|mount| Status::of(&mount).map(|status| (mount, status)));
        Ok(Self { mounts: mounts.collect::<io::Result<_>>()?, ..self })
    }

    pub fn holds(&self, file: &Status) -> bool {
        file.mount == self.root_status.mount || self.mounts.iter().any(|(_, status)| file.mount == status.mount)
    }

    pub fn resume(&self) {
        lock(&self.counters).free = self.free_on_every_disk();
    }

    pub fn admit_at_once(&self, target: impl AsFd, bytes: u64) -> Result<bool, Failure> {
        if bytes > 0 && !Free::of(&self.root).has_room_for(bytes) && self.shares_disk(&target) {
            return Err(Failure::new("disk", "the host's disk is nearly full: delete files, here or on the host"));
        }
        if bytes == 0 || Status::of(&target).is_ok_and(|status| !self.holds(&status)) {
            return Ok(true);
        }
        let mut counters = lock(&self.counters);
        let fits =
            counters.used.is_some_and(|used| (used + counters.unmeasured).saturating_add(bytes) <= self.limit_bytes);
        counters.unmeasured += if fits { bytes } else { 0 };
        Ok(fits)
    }

    pub fn admit(&self, target: impl AsFd, bytes: u64) -> Result<(), Failure> {
        if self.admit_at_once(target, bytes)? {
            return Ok(());
        }
        let used = self.measure();
        let limit = self.limit_bytes;
        let name = self.name;
        if used.saturating_add(bytes) > limit {
            let error = format!(
                "this would pass {name} of {limit} bytes, of which {used} are in use: \
                 delete files, or raise the limit"
            );
            return Err(Failure::new("disk", error));
        }
        lock(&self.counters).unmeasured += bytes;
        Ok(())
    }

    /// Counts `bytes` whether or not they fit. Before the first walk there is no need, since that will find them.
    pub fn book(&self, bytes: u64) {
        let mut counters = lock(&self.counters);
        counters.unmeasured += if counters.used.is_some() { bytes } else { 0 };
    }

    pub fn is_suspect(&self) -> bool {
        let mut counters = lock(&self.counters);
        let free = self.free_on_every_disk();
        counters.unmeasured += free.fall_since(counters.free);
        counters.free = free;
        match counters.used {
            Some(used) => self.overruns(&counters, used + counters.unmeasured),
            None => counters.unmeasured > SLACK_BYTES,
        }
    }

    pub fn headroom_bytes(&self) -> u64 {
        let counters = lock(&self.counters);
        let within_limit = self.limit_bytes.saturating_sub(counters.used.unwrap_or(0) + counters.unmeasured);
        within_limit.min(counters.free.bytes.saturating_sub(RESERVE_BYTES))
    }

    pub fn overrun(&self) -> Option<Breach> {
        let used = self.measure();
        let breach = if used > self.limit_bytes { Breach::Disk } else { Breach::HostDisk };
        self.overruns(&lock(&self.counters), used).then_some(breach)
    }

    pub fn settle(&self) {
        let used = self.measure();
        lock(&self.counters).settled = used;
    }

    pub fn is_within_limits(&self) -> bool {
        !self.is_past_limits(lock(&self.counters).used.unwrap_or(0))
    }

    fn free_on_every_disk(&self) -> Free {
        let elsewhere = self.mounts.iter().map(|(mount, _)| mount).filter(|mount| !self.shares_disk(mount));
        elsewhere.map(Free::of).fold(Free::of(&self.root), Free::and)
    }

    /// By size, since an overlay has a device number of its own but reports the sizes of the disk beneath it.
    fn shares_disk(&self, file: impl AsFd) -> bool {
        let blocks = |file| rustix::fs::fstatvfs(file).map(|sizes| sizes.f_blocks);
        blocks(file.as_fd()) == blocks(self.root.as_fd())
    }

    fn overruns(&self, counters: &Counters, used: u64) -> bool {
        used > counters.settled + SLACK_BYTES && self.is_past_limits(used)
    }

    fn is_past_limits(&self, used: u64) -> bool {
        used > self.limit_bytes || !Free::of(&self.root).has_room_for(0)
    }

    fn measure(&self) -> u64 {
        let _alone = lock(&self.walking);
        // What is written during the walk may be missed by it, and so still counts as unmeasured.
        let covered = lock(&self.counters).unmeasured;
        let folder = self.written.as_ref().unwrap_or(&self.root);
        let Usage { bytes, mut recent_bytes } = usage::measure(folder, &self.root_status, self.woke);
        let mut used = if self.mounts.is_empty() { bytes } else { recent_bytes };
        for (mount, status) in &self.mounts {
            let usage = usage::measure(mount, status, self.woke);
            // An engine mounts single files too, such as /etc/hosts.
            used += usage.bytes + Status::of(mount).map_or(0, |status| status.allocated_bytes);
            recent_bytes += usage.recent_bytes;
        }
        let mut counters = lock(&self.counters);
        counters.settled = match counters.used {
            _ if !self.is_past_limits(used) => used,
            Some(_) => counters.settled.min(used),
            // The sandbox may have been past its limit when it woke. Each of these overstates its growth since: one
            // by what others wrote to the disk, the other by what the changed files held before.
            None => used - recent_bytes.min(counters.unmeasured),
        };
        counters.unmeasured -= covered;
        counters.used = Some(used);
        used
    }
}
