//! Finds the changed files that git would track.

use std::collections::{BTreeMap, HashSet};

use super::file::{Change, Content, File, Readers};
use super::git_folder::GitFolder;
use super::size::CHANGED_BYTES_MAX;
use super::{WORKSPACE, Work, compute, ignored, index, names, staged, uncommitted, untracked, working_path};
use crate::{ContentId, Result, Version};

/// What a change does not say of its path. A path may have a note and no change.
#[derive(Clone, Copy, PartialEq)]
pub enum Note {
    /// The user's uncommitted changes are in the agent's stash, and the old side is what git put in their place.
    Stashed,
    /// The user's uncommitted changes are gone from the new side, and are in no stash.
    Discarded,
    /// It was outside the sparse checkout, and the old side is from git.
    Sparse,
    /// It is now outside the sparse checkout, and the new side is from git.
    OnlyInGit,
}

pub type Notes = Vec<(Note, Vec<u8>)>;

/// In the order of a walk: each folder's names by their bytes.
pub async fn find(work: &Work, readers: &mut Readers) -> Result<Vec<Change>> {
    Ok(find_with_notes(work, readers).await?.0)
}

pub async fn find_with_notes(work: &Work, readers: &mut Readers) -> Result<(Vec<Change>, Notes)> {
    let pathspec = work.pathspec()?;
    let is_working = |path: &[u8]| working_path(path).is_some();
    let compared = work.versions.compare(work.account, &work.workspace, work.from, work.to, is_working).await?;
    let candidates: Vec<Change> = compute(move |cancel| {
        let changes = compared.into_iter().take_while(|_| !cancel.is_cancelled()).map(|(path, old, new)| Change {
            path: path[WORKSPACE.len()..].into(),
            old: old.and_then(File::of),
            new: new.and_then(File::of),
            rename: None,
        });
        let mut changes: Vec<_> =
            changes.filter(|change| change.may_differ() && pathspec.matches(&change.path)).collect();
        changes.sort_by(|a, b| names(&a.path).cmp(names(&b.path)));
        changes
    })
    .await;

    let mut changes = Vec::new();
    for change in without_ignored(work, readers, candidates).await? {
        if !has_same_bytes(&change, readers).await? {
            changes.push(change);
        }
    }
    untracked::drop_deinitialised(work, &mut changes).await?;
    let record = work.versions.record(&work.workspace).await?.unwrap_or_default();
    let start = work.synced.map(|synced| (synced.unpacked, synced.base)).or(record.unpacked.zip(record.base));
    let unpacked = start.filter(|(_, base)| *base == work.from).map(|(unpacked, _)| unpacked);
    if let Some(unpacked) = unpacked.filter(|unpacked| *unpacked != work.from) {
        make_generated_new(work, unpacked, &mut changes).await?;
    }
    as_git_has_them(work, unpacked, readers, changes).await
}

/// Corrects the changes by what each repository's git folder says. With `unpacked`, they are counted from the start.
async fn as_git_has_them(
    work: &Work,
    unpacked: Option<Version>,
    readers: &mut Readers,
    changes: Vec<Change>,
) -> Result<(Vec<Change>, Notes)> {
    let start = work.description().await?;
    let mut changes: BTreeMap<_, _> = changes.into_iter().map(|change| (change.path.clone(), change)).collect();
    let mut touched = start.uncommitted;
    touched.retain(|path| unpacked.is_some() && changes.contains_key(path));
    // Innermost first, so that each takes its own paths.
    let mut repositories = start.repositories;
    repositories.sort_by(|a, b| b.prefix.cmp(&a.prefix));
    let prefixes: Vec<_> = repositories.iter().map(|repository| repository.prefix.clone()).collect();
    let earlier = GitFolder::open_all(work, unpacked.unwrap_or(work.from), &prefixes).await?;
    let later = GitFolder::open_all(work, work.to, &prefixes).await?;

    let mut notes = Notes::new();
    for ((repository, mut before), mut after) in repositories.into_iter().zip(earlier).zip(later) {
        let own = touched.extract_if(.., |path| path.starts_with(&repository.prefix)).collect();
        staged::correct(work, [&mut before, &mut after], &mut changes, &mut notes).await?;
        let commit = repository.commit.as_deref();
        uncommitted::correct([&mut before, &mut after], commit, own, readers, &mut changes, &mut notes).await?;
    }
    Ok(compute(move |_| {
        let mut changes: Vec<_> = changes.into_values().filter(Change::may_differ).collect();
        changes.sort_by(|a, b| names(&a.path).cmp(names(&b.path)));
        (changes, notes)
    })
    .await)
}

/// The user has no file that a set-up command made, so one that the agent has edited is new to them.
async fn make_generated_new(work: &Work, unpacked: Version, changes: &mut [Change]) -> Result<()> {
    let mut edited: Vec<_> = changes.iter_mut().filter(|change| change.old.is_some() && change.new.is_some()).collect();
    let paths = edited.iter().map(|change| [WORKSPACE, &change.path].concat()).collect();
    let users = work.versions.lookup(work.account, &work.workspace, unpacked, paths).await?;
    edited.retain(|change| !users.contains_key(&[WORKSPACE, &change.path].concat()));
    edited.into_iter().for_each(|change| change.old = None);
    Ok(())
}

/// A file that exists is judged by the rules of the later version. A deleted one is judged by those of the earlier,
/// since its rules may have gone with it, as a Python environment's do.
async fn without_ignored(work: &Work, readers: &mut Readers, mut changes: Vec<Change>) -> Result<Vec<Change>> {
    let unpacked = work.unpacked().await?;
    let brought = work.versions.brought(&work.workspace).await?;
    let is_brought = |path: &[u8]| brought.holds(&[WORKSPACE, path].concat());
    let mut description = None;
    let mut hidden = HashSet::new();
    for (version, is_deleted) in [(work.to, false), (work.from, true)] {
        let may_be_untracked =
            |change: &Change| work.from != unpacked || change.old.is_none() || is_brought(&change.path);
        let judged = changes.iter().filter(|change| change.new.is_none() == is_deleted && may_be_untracked(change));
        let paths: Vec<_> = judged.map(|change| change.path.clone()).collect();
        if paths.is_empty() {
            continue;
        }
        let start = match &description {
            Some(description) => description,
            None => description.insert(work.description().await?),
        };
        let mut ignored = ignored::among(work, start, &mut readers.new, version, paths).await?;
        index::remove_added(work, start, version, &mut ignored).await?;
        hidden.extend(ignored);
    }
    if hidden.is_empty() {
        return Ok(changes);
    }
    if work.from != unpacked {
        let paths;
        (paths, hidden) = compute(|_| (hidden.iter().map(|path| [WORKSPACE, path].concat()).collect(), hidden)).await;
        for (path, stored) in work.versions.lookup(work.account, &work.workspace, unpacked, paths).await? {
            if File::of(stored).is_some() && !brought.holds(&path) {
                hidden.remove(&path[WORKSPACE.len()..]);
            }
        }
    }
    Ok(compute(move |_| {
        changes.retain(|change| !hidden.contains(&change.path));
        changes
    })
    .await)
}

/// The same bytes have two ids if only one file has holes for its zeros. A file too large for any patch is not read,
/// so that it can be named at once.
async fn has_same_bytes(change: &Change, readers: &mut Readers) -> Result<bool> {
    let (Some(old), Some(new)) = (&change.old, &change.new) else { return Ok(false) };
    let may_have_holes = [old, new].iter().any(|file| matches!(file.content, Content::Stored(ContentId::Chunked(_))));
    if !may_have_holes
        || change.is_left_out()
        || old.mode != new.mode
        || old.size != new.size
        || old.size > CHANGED_BYTES_MAX
    {
        return Ok(false);
    }
    let mut before = old.open(&mut readers.old);
    let mut after = new.open(&mut readers.new);
    while let Some(piece) = before.next(u64::MAX).await? {
        if piece != after.read(piece.len() as u64).await? {
            return Ok(false);
        }
    }
    Ok(true)
}
