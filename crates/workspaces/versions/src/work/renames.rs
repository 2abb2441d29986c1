//! Pairs deleted files with added ones: first those with the same content, then those that are alike.
//!
//! Past the limits, a file that was moved and edited shows as a deletion and an addition, as it does in git.

use std::collections::HashMap;

use super::file::{Change, Content, File, Mode, Readers, Rename, TEXT_BYTES_MAX};
use super::{compute, names, similarity};
use crate::{Reader, Result};

/// The deleted files times the added ones that are compared for likeness. This is git's default.
const PAIRS_MAX: usize = 1000 * 1000;
/// The contents of those files together.
const COMPARED_BYTES_MAX: u64 = 32 << 20;

/// Indexes among the changes.
struct Pair {
    deleted: usize,
    added: usize,
    percent: u8,
}

/// A rename takes the place of its addition.
pub async fn find(readers: &mut Readers, changes: Vec<Change>) -> Result<Vec<Change>> {
    let changes = compute(|_| {
        let pairs = exact(&changes);
        join(changes, pairs)
    })
    .await;
    let pairs = alike(readers, &changes).await?;
    Ok(join(changes, pairs))
}

fn deleted(changes: &[Change]) -> impl DoubleEndedIterator<Item = (usize, &File)> {
    changes
        .iter()
        .enumerate()
        .filter(|(_, change)| change.new.is_none())
        .filter_map(|(at, change)| Some((at, change.old.as_ref()?)))
}

fn added(changes: &[Change]) -> impl Iterator<Item = (usize, &File)> {
    changes
        .iter()
        .enumerate()
        .filter(|(_, change)| change.old.is_none())
        .filter_map(|(at, change)| Some((at, change.new.as_ref()?)))
}

fn last_name(change: &Change) -> Option<&[u8]> {
    names(&change.path).next_back()
}

/// A rename does not state its mode, so `git apply` would not see that this symlink goes, and would refuse to write the
/// files of the folder that takes its place.
fn is_symlink_that_became_a_folder(changes: &[Change], at: usize) -> bool {
    let is_beneath = |next: &Change| matches!(next.path.strip_prefix(&changes[at].path[..]), Some([b'/', ..]));
    changes[at].old.as_ref().is_some_and(|old| old.mode == Mode::Symlink) && changes.get(at + 1).is_some_and(is_beneath)
}

/// Files that have kept their name are paired first. An empty file is paired in no other way.
fn exact(changes: &[Change]) -> Vec<Pair> {
    let mut pairs = Vec::new();
    let mut is_paired = vec![false; changes.len()];
    for is_by_name in [true, false] {
        let name = |at: usize| last_name(&changes[at]).filter(|_| is_by_name);
        let mut sources = HashMap::<_, Vec<usize>>::new();
        for (at, file) in deleted(changes).rev().filter(|&(at, file)| !is_paired[at] && (is_by_name || file.size > 0)) {
            if !is_symlink_that_became_a_folder(changes, at) {
                sources.entry((&file.content, name(at))).or_default().push(at);
            }
        }
        for (added, file) in added(changes) {
            if !is_paired[added]
                && let Some(deleted) = sources.get_mut(&(&file.content, name(added))).and_then(Vec::pop)
            {
                is_paired[deleted] = true;
                is_paired[added] = true;
                pairs.push(Pair { deleted, added, percent: 100 });
            }
        }
    }
    pairs
}

async fn alike(readers: &mut Readers, changes: &[Change]) -> Result<Vec<Pair>> {
    let is_comparable = |(_, file): &(usize, &File)| {
        file.mode != Mode::Symlink && file.content != Content::LeftOut && (1..=TEXT_BYTES_MAX).contains(&file.size)
    };
    let deleted: Vec<_> = deleted(changes).filter(is_comparable).collect();
    let added: Vec<_> = added(changes).filter(is_comparable).collect();
    let bytes: u64 = deleted.iter().chain(&added).map(|(_, file)| file.size).sum();
    if !(1..=PAIRS_MAX).contains(&deleted.len().saturating_mul(added.len())) || bytes > COMPARED_BYTES_MAX {
        return Ok(Vec::new());
    }
    let old = load(&mut readers.old, &deleted).await?;
    let new = load(&mut readers.new, &added).await?;
    let matches = compute(move |cancel| similarity::best_matches(&old, &new, cancel)).await;
    let pair = |found: similarity::Match| Pair {
        deleted: deleted[found.old].0,
        added: added[found.new].0,
        percent: found.percent,
    };
    Ok(matches.into_iter().map(pair).collect())
}

async fn load(reader: &mut Reader, files: &[(usize, &File)]) -> Result<Vec<Vec<u8>>> {
    let mut contents = Vec::new();
    for (_, file) in files {
        contents.push(file.open(reader).read(file.size).await?);
    }
    Ok(contents)
}

fn join(mut changes: Vec<Change>, pairs: Vec<Pair>) -> Vec<Change> {
    for Pair { deleted, added, percent } in pairs {
        changes[added].old = changes[deleted].old.take();
        changes[added].rename = Some(Rename { from: std::mem::take(&mut changes[deleted].path), percent });
    }
    changes.retain(|change| change.old.is_some() || change.new.is_some());
    changes
}
