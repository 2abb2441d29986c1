//! Decides what each path is to hold. It writes nothing in the tree.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::blobs::{Mode, Version};
use super::merge::{Merged, merge};
use super::record::Record;
use super::tree::{Found, Tree};
use super::{Error, Versions, cannot};
use crate::git::as_path;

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

/// One path. For each version, `None` is no file.
pub struct Step {
    pub path: PathBuf,
    pub found: Found,
    pub start: Option<Version>,
    pub base: Option<Version>,
    pub theirs: Option<Version>,
    pub result: Option<Version>,
    pub conflict: Option<Conflict>,
    /// Whether this is the extra file of another step's conflict.
    is_beside: bool,
}

impl Step {
    fn new(path: &Path, found: Found) -> Self {
        let path = path.into();
        Self { path, found, start: None, base: None, theirs: None, result: None, conflict: None, is_beside: false }
    }

    pub fn ours(&self) -> Option<&Version> {
        if let Found::File(version, _) = &self.found { Some(version) } else { None }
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

    fn set_conflict(&mut self, reason: &str, beside: Option<PathBuf>) {
        self.conflict = Some(Conflict { path: self.path.clone(), reason: reason.into(), is_left_out: false, beside });
    }

    fn leave_out(&mut self, reason: &str) {
        self.result = self.ours().cloned();
        let conflict = Conflict { path: self.path.clone(), reason: reason.into(), is_left_out: true, beside: None };
        self.conflict = Some(conflict);
    }
}

pub fn plan(tree: &Tree, versions: &Versions, record: &Record, wanted: &[PathBuf]) -> Result<Vec<Step>, Error> {
    // A file that was applied earlier, and is no longer among the changes, has been put back by the agent.
    let all: BTreeSet<&Path> =
        versions.changes.keys().chain(&versions.too_large).map(PathBuf::as_path).chain(record.paths()).collect();
    let is_under = |path: &Path, wanted: &Path| {
        path.starts_with(wanted) || path.starts_with(as_path(wanted.as_os_str().as_bytes().trim_ascii()))
    };
    if let Some(unmatched) = wanted.iter().find(|wanted| !all.iter().any(|path| is_under(path, wanted))) {
        return Err(Error::NoChangeAt(Path::new(".").join(unmatched)));
    }
    let mut steps = Vec::new();
    for path in all.iter().filter(|path| wanted.is_empty() || wanted.iter().any(|wanted| is_under(path, wanted))) {
        let (mut step, is_apart) = decide(tree, versions, record, path).map_err(cannot("merge", path))?;
        if is_apart {
            let beside = beside(tree, versions, &all, &step).map_err(cannot("write beside", path))?;
            step.set_conflict("changed here and by the agent, and not text", Some(beside.path.clone()));
            steps.push(beside);
        }
        steps.push(step);
    }
    leave_out_obstructed(tree, &mut steps)?;
    Ok(steps)
}

/// Also says whether the two sides have to be kept apart.
fn decide(tree: &Tree, versions: &Versions, record: &Record, path: &Path) -> io::Result<(Step, bool)> {
    let (start, theirs) = match versions.changes.get(path) {
        Some(change) => (change.start.clone(), change.now.clone()),
        None => (record.start(path).cloned(), record.start(path).cloned()),
    };
    let mut step = Step { start, theirs, ..Step::new(path, Found::Nothing) };
    if versions.too_large.contains(path) {
        step.leave_out("too large to be applied");
        return Ok((step, false));
    }
    if tree.is_reserved(path, step.theirs.as_ref().is_some_and(|theirs| theirs.mode == Mode::Symlink)) {
        step.leave_out("a path that git keeps for itself");
        return Ok((step, false));
    }
    step.found = tree.read(path, versions.blobs())?;
    step.base = if step.ours() == step.start.as_ref() { step.start.clone() } else { record.base(&step) };
    if matches!(step.found, Found::Unreadable) && step.base != step.theirs {
        step.leave_out("what is here is too large, or no regular file");
        return Ok((step, false));
    }
    for version in step.base.iter().filter(|base| base.is_text).chain(&step.theirs) {
        versions.blobs().take_from(record.blobs(), version)?;
    }
    if was_discarded(tree, versions, record, &step)? {
        step.base = step.start.clone();
    }
    match merge(tree.root(), versions.blobs(), [step.base.as_ref(), step.ours(), step.theirs.as_ref()])? {
        Merged::Clean(result) => step.result = result,
        Merged::Conflict(reason, marked) => {
            step.result = Some(marked);
            step.set_conflict(reason, None);
        }
        Merged::Apart => {
            step.result = step.ours().cloned();
            return Ok((step, true));
        }
    }
    Ok((step, false))
}

/// Whether the user has taken all of the last apply out of the file again, as `git checkout` does, whatever else they
/// have changed in it. That is so if undoing the apply would change nothing.
fn was_discarded(tree: &Tree, versions: &Versions, record: &Record, step: &Step) -> io::Result<bool> {
    let (Some(start), Some(applied), Some(ours)) = (&step.start, &step.base, step.ours()) else { return Ok(false) };
    if applied == start || applied == ours || ![start, applied, ours].iter().all(|version| version.is_text) {
        return Ok(false);
    }
    versions.blobs().take_from(record.blobs(), start)?;
    let undone = merge(tree.root(), versions.blobs(), [Some(applied), Some(ours), Some(start)])?;
    Ok(matches!(undone, Merged::Clean(Some(undone)) if undone == *ours))
}

/// The step that writes the agent's version as `NAME~agent`, or under the next such name that is free.
fn beside(tree: &Tree, versions: &Versions, taken: &BTreeSet<&Path>, step: &Step) -> io::Result<Step> {
    let mut name = step.path.as_os_str().to_owned();
    loop {
        name.push("~agent");
        let path = Path::new(&name);
        let found = tree.read(path, versions.blobs())?;
        let beside = Step { result: step.theirs.clone(), is_beside: true, ..Step::new(path, found) };
        if !taken.contains(path) && (matches!(beside.found, Found::Nothing) || !beside.writes()) {
            return Ok(beside);
        }
    }
}

/// A file cannot be written where a folder stays, nor beneath a file or a symlink that stays.
fn leave_out_obstructed(tree: &Tree, steps: &mut [Step]) -> Result<(), Error> {
    let known = steps.iter().filter(|step| step.result.is_some() || step.ours().is_some());
    let stays: HashMap<PathBuf, bool> = known.map(|step| (step.path.clone(), step.result.is_some())).collect();
    let goes = |path: &Path| stays.get(path) == Some(&false);
    for step in steps.iter_mut().filter(|step| step.writes() && step.result.is_some()) {
        let obstacle = match &step.found {
            Found::Behind(obstacle) if !goes(obstacle) => Some(obstacle.as_path()),
            _ => step.path.ancestors().skip(1).find(|folder| stays.get(*folder) == Some(&true)),
        };
        if let Some(obstacle) = obstacle {
            step.leave_out(&format!("{} is a file or a link here, not a folder", obstacle.display()));
        } else if matches!(step.found, Found::Folder)
            && tree.emptied(&step.path, goes).map_err(cannot("list", &step.path))?.is_none()
        {
            step.leave_out("a folder with other files is here");
        }
    }
    Ok(())
}
