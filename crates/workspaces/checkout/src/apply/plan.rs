//! Decides what each path is to hold. It writes nothing in the tree.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::blobs::Mode;
use super::merge::{Merged, merge};
use super::record::Record;
use super::step::Step;
use super::tree::{Found, Tree};
use super::{Error, Versions, cannot};
use crate::git::as_path;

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
        let (mut step, is_unmergeable) = decide(tree, versions, record, path).map_err(cannot("merge", path))?;
        if is_unmergeable {
            let beside = beside(tree, versions, &all, &step).map_err(cannot("write beside", path))?;
            step.set_conflict("changed here and by the agent, and not text", Some(beside.path.clone()));
            steps.push(beside);
        }
        steps.push(step);
    }
    leave_out_obstructed(tree, &mut steps)?;
    Ok(steps)
}

/// The flag is set if both sides changed a file that cannot be merged by lines.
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
    if versions.sparse.contains(path) && step.ours().is_none() {
        // It is not checked out here, which is no deletion.
        step.start = None;
    }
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
    match merge(tree, versions.blobs(), [step.base.as_ref(), step.ours(), step.theirs.as_ref()])? {
        Merged::Clean(result) => step.result = result,
        Merged::Conflict(reason, marked) => {
            step.result = Some(marked);
            step.set_conflict(reason, None);
        }
        Merged::Unmergeable => {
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
    let undone = merge(tree, versions.blobs(), [Some(applied), Some(ours), Some(start)])?;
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
