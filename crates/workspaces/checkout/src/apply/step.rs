//! What an apply does to one path.

use std::path::{Path, PathBuf};

use super::blobs::{Mode, Version};
use super::tree::Found;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Added,
    Replaced,
    Merged,
    Deleted,
}

#[derive(Debug, Clone)]
pub struct Conflict {
    pub path: PathBuf,
    pub reason: String,
    /// Whether it stays unapplied even when conflicts are written.
    pub is_left_out: bool,
    /// Where the agent's version is written, for a file that cannot hold markers.
    pub beside: Option<PathBuf>,
}

/// The merge of one path. A version of `None` means that there is no file.
pub struct Step {
    pub path: PathBuf,
    /// What the working tree has now.
    pub found: Found,
    /// What the agent started with.
    pub start: Option<Version>,
    /// The merge base: the start, or the version that an earlier apply wrote.
    pub base: Option<Version>,
    pub theirs: Option<Version>,
    pub result: Option<Version>,
    pub conflict: Option<Conflict>,
    /// Whether this writes the `NAME~agent` copy for another step's conflict.
    pub is_beside: bool,
}

impl Step {
    pub fn new(path: &Path, found: Found) -> Self {
        let path = path.into();
        Self { path, found, start: None, base: None, theirs: None, result: None, conflict: None, is_beside: false }
    }

    pub fn ours(&self) -> Option<&Version> {
        if let Found::File(version, _) = &self.found { Some(version) } else { None }
    }

    /// Those of the working file, if it is a regular one.
    pub fn permissions(&self) -> Option<u32> {
        match &self.found {
            Found::File(version, stamp) if version.mode != Mode::Symlink => Some(stamp.permissions),
            _ => None,
        }
    }

    pub fn writes(&self) -> bool {
        self.result.as_ref() != self.ours()
    }

    /// Whether the agent's version counts as applied once the step is written.
    pub fn delivers(&self) -> bool {
        !self.is_beside && !self.conflict.as_ref().is_some_and(|conflict| conflict.is_left_out)
    }

    pub fn action(&self) -> Option<Action> {
        (self.writes() && self.conflict.is_none() && !self.is_beside).then(|| match (self.ours(), &self.result) {
            (None, _) => Action::Added,
            (_, None) => Action::Deleted,
            _ if self.result == self.theirs => Action::Replaced,
            _ => Action::Merged,
        })
    }

    pub fn set_conflict(&mut self, reason: &str, beside: Option<PathBuf>) {
        self.conflict = Some(Conflict { path: self.path.clone(), reason: reason.into(), is_left_out: false, beside });
    }

    pub fn leave_out(&mut self, reason: &str) {
        self.result = self.ours().cloned();
        let conflict = Conflict { path: self.path.clone(), reason: reason.into(), is_left_out: true, beside: None };
        self.conflict = Some(conflict);
    }
}
