//! Where git's index says more than the working files do: outside a sparse checkout, in a dependency folder that the
//! agent has added, and of modes that git is told not to take from the disk.

use std::collections::{BTreeMap, BTreeSet};

use super::changes::{Note, Notes};
use super::file::{Change, Content, File, Mode};
use super::git_folder::GitFolder;
use super::index::Tracked;
use super::{WORKSPACE, Work, working_path};
use crate::{Result, Stored};

/// Corrects the changes in one repository, and adds to them. It may leave some whose two sides are the same.
pub async fn correct(
    work: &Work,
    [before, after]: [&mut GitFolder<'_>; 2],
    changes: &mut BTreeMap<Vec<u8>, Change>,
    notes: &mut Notes,
) -> Result<()> {
    if before.has_index_of(after) {
        return Ok(());
    }
    let brought = work.versions.brought(&work.workspace).await?;
    let ignores_modes = before.ignores_modes().await?;
    if !before.is_sparse() && !after.is_sparse() && brought.is_empty() && !ignores_modes {
        return Ok(());
    }
    let (Some(old_index), Some(new_index)) = (before.index().await?, after.index().await?) else { return Ok(()) };

    let pathspec = work.pathspec()?;
    let in_version = |path: &[u8]| [WORKSPACE, path].concat();
    let entries = |path: &[u8]| [old_index.get(path), new_index.get(path)];
    let is_skipped = |entry: Option<&Tracked>| entry.is_some_and(|entry| entry.is_skipped);
    let has_staged_mode = |path: &[u8]| {
        let [old, new] = entries(path).map(|entry| entry.and_then(Tracked::file_mode));
        let modes = [old.unwrap_or(Mode::Plain), new.unwrap_or(Mode::Symlink)];
        ignores_modes && modes[0] != modes[1] && !modes.contains(&Mode::Symlink)
    };
    let is_added_dependency = |path: &[u8]| old_index.get(path).is_none() && brought.holds(&in_version(path));
    let is_affected = |path: &&Vec<u8>| {
        let [old, new] = entries(path);
        let is_sparse = (is_skipped(old) || is_skipped(new)) && (!is_same(old, new) || changes.contains_key(*path));
        (is_sparse || has_staged_mode(path) || is_added_dependency(path))
            && working_path(&in_version(path)).is_some()
            && pathspec.matches(path)
    };
    let paths: BTreeSet<Vec<u8>> = old_index.paths().chain(new_index.paths()).filter(is_affected).cloned().collect();

    let wanted: BTreeSet<_> = paths.iter().map(|path| in_version(path)).collect();
    let mut earlier = work.versions.lookup(work.account, &work.workspace, work.from, wanted.clone()).await?;
    let mut later = work.versions.lookup(work.account, &work.workspace, work.to, wanted).await?;
    for path in paths {
        let [old_entry, new_entry] = entries(&path);
        let on_disk = later.remove(&in_version(&path));
        let (mut old, mut new) = match changes.remove(&path) {
            Some(change) => (change.old, change.new),
            None if is_added_dependency(&path) => (None, dependency(after, new_entry, on_disk).await?),
            None => (earlier.remove(&in_version(&path)).and_then(File::of), on_disk.and_then(File::of)),
        };
        if let Some(entry) = old_entry.filter(|entry| entry.is_skipped && old.is_none()) {
            // A partial clone may have lacked it. The file then counts as new.
            old = before.file(entry, new.as_ref()).await?.filter(|file| file.content != Content::LeftOut);
            notes.push((Note::Sparse, path.clone()));
        }
        if let Some(entry) = new_entry.filter(|entry| entry.is_skipped && new.is_none()) {
            // Not from the object, which a filter may have made into something else.
            new = if is_same(old_entry, new_entry) { old.clone() } else { after.file(entry, old.as_ref()).await? };
            notes.push((Note::OnlyInGit, path.clone()));
        }
        if has_staged_mode(&path) {
            for (file, entry) in [(&mut old, old_entry), (&mut new, new_entry)] {
                if let Some(file) = file.as_mut().filter(|file| file.mode != Mode::Symlink) {
                    file.mode = entry.and_then(Tracked::file_mode).unwrap_or(file.mode);
                }
            }
        }
        changes.insert(path.clone(), Change { path, old, new, rename: None });
    }
    Ok(())
}

fn is_same(old: Option<&Tracked>, new: Option<&Tracked>) -> bool {
    old.map(|it| (it.mode, &it.id)) == new.map(|it| (it.mode, &it.id))
}

/// The store lacks a file of a snapshot that the agent lies over, but git has had it since it was added.
async fn dependency(git: &mut GitFolder<'_>, entry: Option<&Tracked>, on_disk: Option<Stored>) -> Result<Option<File>> {
    let (Some(entry), Some(on_disk)) = (entry, on_disk) else { return Ok(None) };
    let size = on_disk.entry.size;
    if let Some(file) = File::of(on_disk) {
        return Ok(Some(file));
    }
    // `git add --intent-to-add` stores an empty one.
    let is_whole = |file: &File| file.size > 0 || size == 0;
    let file = git.file(entry, None).await?;
    Ok(file.map(|file| if is_whole(&file) { file } else { File { size, content: Content::LeftOut, ..file } }))
}
