//! The limits on what is written: one for the sandbox's root, and one for each volume.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;

use towline_wire::Failure;

use super::quota::Quota;
use super::usage;
use crate::files::Status;
use crate::process::Breach;

/// A writable mount with a size of its own.
pub struct Volume {
    pub mount: File,
    /// The whole volume, if only a folder of it is mounted. It is measured and closed before anything runs.
    pub whole: Option<File>,
    pub bytes: u64,
}

pub struct Disk {
    root: Quota,
    volumes: Vec<Quota>,
    /// Held from finding an overrun until it is settled. It counts the overruns in a row that had no culprit.
    pub(super) enforcing: tokio::sync::Mutex<u32>,
}

impl Disk {
    pub fn new(limit_bytes: u64, written: Option<File>, mounts: Vec<File>, volumes: Vec<Volume>) -> io::Result<Self> {
        let root =
            Quota::new("the sandbox's disk limit", limit_bytes, File::open("/")?, written)?.with_mounts(mounts)?;
        let volumes = volumes.into_iter().map(|Volume { mount, whole, bytes }| {
            let elsewhere = whole.map_or(0, |whole| usage::bytes_in(&whole).saturating_sub(usage::bytes_in(&mount)));
            Quota::new("the volume's limit", bytes.saturating_sub(elsewhere), mount, None)
        });
        Ok(Self { root, volumes: volumes.collect::<io::Result<_>>()?, enforcing: Default::default() })
    }

    /// Called before the first process starts. Space that was used up while none ran is not this sandbox's doing.
    pub fn resume(&self) {
        self.quotas().for_each(Quota::resume);
    }

    /// Counts `bytes` that the proxy is about to write to `target`. False if only a walk can tell whether they fit.
    pub fn admit_at_once(&self, target: impl AsFd, bytes: u64) -> Result<bool, Failure> {
        self.quota_of(&target).admit_at_once(target, bytes)
    }

    /// Counts `bytes` against the limit, or refuses them. It may take a walk.
    pub fn admit(&self, target: impl AsFd, bytes: u64) -> Result<(), Failure> {
        self.quota_of(&target).admit(target, bytes)
    }

    /// Counts `bytes` that a restore writes to the root. The sandbox has held them before, so only a full disk refuses.
    pub fn admit_restored(&self, target: impl AsFd, bytes: u64) -> Result<(), Failure> {
        if !self.root.admit_at_once(target, bytes)? {
            self.root.book(bytes);
        }
        Ok(())
    }

    /// Samples the free space, and says whether there may be an overrun.
    pub(super) fn is_suspect(&self) -> bool {
        self.quotas().filter(|quota| quota.is_suspect()).count() > 0
    }

    /// What can be written before the next sample has to look.
    pub(super) fn headroom_bytes(&self) -> u64 {
        self.quotas().map(Quota::headroom_bytes).min().unwrap_or(u64::MAX)
    }

    /// Walks, and gives the limit that something has grown past.
    pub(super) fn overrun(&self) -> Option<Breach> {
        self.quotas().find_map(Quota::overrun)
    }

    /// Walks, and accepts what the stopped writers have left.
    pub(super) fn settle(&self) {
        self.quotas().for_each(Quota::settle);
    }

    pub(super) fn is_within_limits(&self) -> bool {
        self.quotas().all(Quota::is_within_limits)
    }

    fn quotas(&self) -> impl Iterator<Item = &Quota> {
        [&self.root].into_iter().chain(&self.volumes)
    }

    fn quota_of(&self, file: impl AsFd) -> &Quota {
        let is_on = |volume: &&Quota| Status::of(&file).is_ok_and(|status| volume.holds(&status));
        self.volumes.iter().find(is_on).unwrap_or(&self.root)
    }
}
