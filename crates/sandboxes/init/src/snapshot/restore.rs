//! Makes the root equal to a version: it carries out a plan, and tells the server the new stamps.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

use towline_link::snapshot::{Change, Content, Entry, Item, Kind, RestoreOptions, Source, Totals};

use super::index::{matches_status, settled_stamp};
use super::plan::{Action, Plan, plan};
use super::root::{Root, cannot};
use super::scan::Scan;
use super::watcher::Watcher;
use super::write::{Needed, create, finish_file, finish_folder, link, remove, write_files};
use super::{Fallible, Input, Output, Tracker};
use crate::limits::{self, Disk};

pub(super) fn run(
    root: &Root,
    disk: &Disk,
    tracker: &mut Tracker,
    options: RestoreOptions,
    input: &Input,
    output: &mut Output,
) -> Fallible {
    let mut wanted = BTreeMap::new();
    input.changes(|Change { path, entry }| drop(wanted.insert(path, entry)))?;
    // Only a capture is granted more watches.
    let watches = tracker.watcher.as_ref().map_or(0, Watcher::watches);
    let scan = Scan::run(root, tracker, watches, false)?;
    let Some(plan) = plan(root, &tracker.index, &scan, wanted, options.is_fresh)? else {
        // The scan has used up the events, and the index has not taken them in.
        tracker.watcher.iter_mut().for_each(|watcher| watcher.needs_walk = true);
        return output.push(&Item::NeedsFreshRoot);
    };
    drop(scan);
    plan.keys().for_each(|path| tracker.chunks.forget(path));
    let created = plan.iter().filter(|(_, step)| step.action == Action::Create);
    let files = created.filter_map(|(path, step)| Some((path.as_slice(), step.target.as_ref()?)));
    let files = files.filter(|(_, entry)| entry.kind == Kind::File && entry.size > 0);
    let files = Vec::from_iter(files.map(|(path, entry)| Needed { path, entry, is_complete: AtomicBool::new(false) }));
    files.iter().try_for_each(|file| output.push(&Item::Need(file.path)))?;
    output.push(&Item::Planned)?;
    output.flush()?;

    let mut cursor = root.cursor();
    for (path, _) in plan.iter().filter(|(_, step)| step.removes) {
        remove(root, &mut cursor, path).map_err(cannot("remove", path))?;
    }
    // A cursor may hold a folder that has been removed since.
    let mut cursor = root.cursor();
    for (path, step) in plan.iter().filter(|(_, step)| step.action == Action::Create) {
        step.target.iter().try_for_each(|entry| create(&mut cursor, path, entry)).map_err(cannot("make", path))?;
    }
    write_files(root, disk, &files, input)?;
    for Needed { path, entry, .. } in files.iter().filter(|file| !file.is_complete.load(Ordering::Relaxed)) {
        finish_file(&mut cursor, path, entry).map_err(cannot("write", path))?;
    }
    let mut originals = root.cursor();
    for (path, step) in &plan {
        if let Action::Link(original) = &step.action {
            link(&mut originals, original, &mut cursor, path).map_err(cannot("link", path))?;
        }
    }
    for (path, step) in &plan {
        if let Some(entry @ Entry { kind: Kind::Folder, .. }) = &step.target {
            finish_folder(&mut cursor, path, entry).map_err(cannot("set the attributes of", path))?;
        }
    }
    drop(files);
    report(root, tracker, plan, output)
}

/// Takes the target into the index with the new stamps, and sends how that has changed.
fn report(root: &Root, tracker: &mut Tracker, plan: Plan, output: &mut Output) -> Fallible {
    let now = limits::now();
    let mut cursor = root.cursor();
    let mut is_exact = true;
    for (path, step) in plan {
        let status = cursor.status(&path).map_err(cannot("inspect", &path))?;
        let mut entry = step.target;
        is_exact &= entry.is_some() == status.is_some();
        if let Some(entry) = entry.as_mut().filter(|entry| !matches!(entry.source, Source::LeftOut { .. })) {
            let status = status.filter(|status| matches_status(entry, status));
            is_exact &= status.is_some();
            entry.stamp = status.filter(|_| entry.kind != Kind::Folder).and_then(|status| settled_stamp(&status, now));
        }
        let old = tracker.index.get(&path);
        let unstamped = |entry: &Entry| Entry { stamp: None, ..entry.clone() };
        let is_rewritten = step.action != Action::None && step.action != Action::Adjust;
        if is_rewritten || old.map(unstamped) != entry.as_ref().map(unstamped) {
            let has_content = entry.as_ref().is_some_and(|it| it.kind == Kind::File && it.source == Source::Written);
            let content = if has_content { Content::Known } else { Content::None };
            output.push(&Item::Change(Change { path: path.clone(), entry: entry.clone() }, content))?;
        }
        tracker.index.set(&path, entry, status.map(|status| status.inode));
    }
    if let Some(watcher) = &mut tracker.watcher {
        watcher.forget_writes();
        // A mount may have been in the way. The next capture then has to record what is really there.
        watcher.needs_walk |= !is_exact;
    }
    output.push(&Item::Done(Totals::default()))
}
