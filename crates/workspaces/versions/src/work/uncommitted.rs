//! What has become of the changes that the user had not committed at the start.
//!
//! `git stash` only puts them aside, so that is no work: such a file's work is counted from the version that git put in
//! its place. `git reset --hard` or `rm` may be what the agent was asked for, so that is work, and is noted.

use std::collections::{BTreeMap, HashSet};

use super::changes::{Note, Notes};
use super::compute;
use super::file::{Change, File, Readers, is_text};
use super::git_folder::{Commit, GitFolder};
use super::hunks::Differ;
use crate::Result;

/// How many of the newest stashes are looked into.
const STASHES_MAX: usize = 64;
/// The distance between two files that cannot be compared by lines.
const FAR: u64 = u64::MAX;

/// `paths` were uncommitted in this repository, which was at `commit`. It may leave changes whose two sides are the same.
pub async fn correct(
    [before, after]: [&mut GitFolder<'_>; 2],
    commit: Option<&str>,
    paths: Vec<Vec<u8>>,
    readers: &mut Readers,
    changes: &mut BTreeMap<Vec<u8>, Change>,
    notes: &mut Notes,
) -> Result<()> {
    if paths.is_empty() {
        return Ok(());
    }
    let commit = before.commit(commit.unwrap_or_default()).await?;
    let index = before.index().await?.unwrap_or_default();
    let stashes = stashes(after).await?;
    let added = changes.values().filter(|change| change.old.is_none());
    let moved: HashSet<_> = added.filter_map(|change| Some(change.new.as_ref()?.content.clone())).collect();
    let mut ruler = Ruler { readers, differ: Differ::default() };

    for path in paths {
        let Some(change) = changes.get_mut(&path) else { continue };
        let (users, now) = (change.old.as_ref(), change.new.as_ref());
        // Of the versions that git can have put back, the one that the file is now most like.
        let mut nearest: Option<(u64, Option<File>)> = None;
        let committed = before.find(&commit, &path).await?;
        for entry in [committed.as_ref(), index.get(&path)] {
            let file = match entry {
                Some(entry) => before.file(entry, now.or(users)).await?,
                None => None,
            };
            let distance = ruler.distance(file.as_ref(), now).await?;
            if nearest.as_ref().is_none_or(|(least, _)| distance < *least)
                && ruler.distance(file.as_ref(), users).await? > 0
            {
                nearest = Some((distance, file));
            }
        }
        let Some((from_git, gits)) = nearest else { continue };
        let from_users = if now.is_none() { FAR } else { ruler.distance(users, now).await? };

        // In doubt it counts as stashed, which at worst gives a conflict.
        if is_stashed(after, &stashes, &path).await?
            && (from_git <= from_users || ruler.are_unrelated(gits.as_ref(), users).await?)
        {
            change.old = gits;
            notes.push((Note::Stashed, path));
        } else if let Some(users) = users
            && if now.is_none() { !moved.contains(&users.content) } else { from_git < from_users }
        {
            notes.push((Note::Discarded, path));
        }
    }
    Ok(())
}

/// For each stash, its commit and then that commit's parents: HEAD, the index, and with `-u` the untracked files.
async fn stashes(git: &mut GitFolder<'_>) -> Result<Vec<Vec<Commit>>> {
    let mut ids = git.stashes().await?;
    ids.drain(..ids.len().saturating_sub(STASHES_MAX));
    let mut stashes = Vec::new();
    for id in ids {
        let mut commits = vec![git.commit(&id).await?];
        for parent in commits[0].parents.clone().into_iter().take(3) {
            commits.push(git.commit(&parent).await?);
        }
        stashes.push(commits);
    }
    Ok(stashes)
}

async fn is_stashed(git: &mut GitFolder<'_>, stashes: &[Vec<Commit>], path: &[u8]) -> Result<bool> {
    for stash in stashes {
        let [files, head, _, untracked @ ..] = &stash[..] else { continue };
        if git.find(files, path).await? != git.find(head, path).await? {
            return Ok(true);
        }
        if let Some(untracked) = untracked.first()
            && git.find(untracked, path).await?.is_some()
        {
            return Ok(true);
        }
    }
    Ok(false)
}

struct Ruler<'a> {
    readers: &'a mut Readers,
    differ: Differ,
}

impl Ruler<'_> {
    /// 0 for the same file, and else one more than the number of lines that differ.
    async fn distance(&mut self, old: Option<&File>, new: Option<&File>) -> Result<u64> {
        let change = Change { path: Vec::new(), old: old.cloned(), new: new.cloned(), rename: None };
        if !change.may_differ() {
            return Ok(0);
        }
        let Some([before, after]) = change.load(self.readers).await? else { return Ok(FAR) };
        if before == after {
            return Ok(u64::from(old.map(|file| file.mode) != new.map(|file| file.mode)));
        }
        if !is_text(&before) || !is_text(&after) {
            return Ok(FAR);
        }
        let mut differ = self.differ;
        let counts;
        (counts, self.differ) = compute(move |_| (differ.count(&before, &after), differ)).await;
        Ok(1 + counts.0 + counts.1)
    }

    /// Whether two files have no line in common, as when git stores one through a filter. Distances then say nothing.
    async fn are_unrelated(&mut self, one: Option<&File>, other: Option<&File>) -> Result<bool> {
        let apart = self.distance(one, None).await?.saturating_add(self.distance(None, other).await?);
        Ok(one.is_some() && other.is_some() && self.distance(one, other).await?.saturating_add(1) >= apart)
    }
}
