//! The two versions of each file that an agent has changed.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::blobs::{Blobs, Mode, Version};

/// The contents are in a temporary folder, which is removed on drop.
pub struct Versions {
    history: Vec<String>,
    pub(super) changes: BTreeMap<PathBuf, Change>,
    /// Changed files whose contents were too large to be sent.
    pub(super) too_large: BTreeSet<PathBuf>,
    /// The agent has stashed the user's uncommitted changes to these, so their starting versions are git's.
    pub(super) stashed: BTreeSet<PathBuf>,
    /// It has thrown away the user's uncommitted changes to these.
    pub(super) discarded: BTreeSet<PathBuf>,
    /// These were outside the user's sparse checkout.
    pub(super) sparse: BTreeSet<PathBuf>,
    pub lineage: Lineage,
    /// Tells the starts of one agent apart. `None` for its first, and a number for that of each sync.
    pub(super) sync: Option<u64>,
    blobs: Blobs,
    _folder: TempDir,
}

/// Where the work stands in the agent's history. By it, a fork knows what was applied from its ancestors.
#[derive(Default)]
pub struct Lineage {
    /// The agent's newest.
    pub checkpoint: Option<u64>,
    /// The agent that it was forked from, and so on, each with the last of its checkpoints that this agent has.
    pub ancestors: Vec<(String, u64)>,
}

/// `None` means that there is no file.
#[derive(Default)]
pub(super) struct Change {
    pub start: Option<Version>,
    pub now: Option<Version>,
}

impl Versions {
    /// `history` has ids of git objects, among them the commits that the agent started with, newest first.
    pub fn new(history: Vec<String>) -> io::Result<Self> {
        let folder = tempfile::Builder::new().prefix("towline-").tempdir()?;
        let blobs = Blobs(folder.path().into());
        Ok(Self {
            history,
            changes: BTreeMap::new(),
            too_large: BTreeSet::new(),
            stashed: BTreeSet::new(),
            discarded: BTreeSet::new(),
            sparse: BTreeSet::new(),
            lineage: Lineage::default(),
            sync: None,
            blobs,
            _folder: folder,
        })
    }

    /// A file as the agent found it. With no [`Self::add_current`], the agent has deleted it.
    pub fn add_starting(&mut self, path: &Path, mode: Mode, content: impl Read) -> io::Result<()> {
        self.changes.entry(path.into()).or_default().start = Some(self.blobs.add(mode, content)?);
        Ok(())
    }

    pub fn add_current(&mut self, path: &Path, mode: Mode, content: impl Read) -> io::Result<()> {
        self.changes.entry(path.into()).or_default().now = Some(self.blobs.add(mode, content)?);
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.too_large.is_empty()
    }

    pub(super) fn history(&self) -> &[String] {
        &self.history
    }

    pub(super) fn blobs(&self) -> &Blobs {
        &self.blobs
    }
}
