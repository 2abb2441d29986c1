//! What the agent has taken out of git's view, where its files alone would pass for unchanged, or for deleted.

use std::collections::HashSet;

use towline_checkout::description::Description;

use super::file::{Change, File};
use super::{Work, ignored, index, names, working_path};
use crate::Result;

/// The files of the start that the agent's git now ignores and does not track. No commit may have them.
pub async fn files(work: &Work, start: &Description) -> Result<HashSet<Vec<u8>>> {
    let first = work.versions.uploaded(work.account, &work.workspace, work.unpacked().await?).await?;
    let first = first.into_iter().filter_map(|(path, stored)| File::of(stored).and(working_path(&path).map(Vec::from)));
    let mut paths: HashSet<_> = first.collect();
    let unknown = index::remove_added(work, start, work.to, &mut paths).await?;
    let mut paths: Vec<_> =
        paths.into_iter().filter(|path| !unknown.iter().any(|prefix| path.starts_with(prefix))).collect();
    paths.sort_by(|a, b| names(a).cmp(names(b)));
    ignored::among(work, start, &mut work.readers().new, work.to, paths).await
}

/// Whether the submodule at `prefix` has no git folder any more and is still in the index, as after `git submodule deinit`.
pub async fn is_deinitialised(work: &Work, start: &Description, prefix: &[u8]) -> Result<bool> {
    let Some(folder) = prefix.strip_suffix(b"/") else { return Ok(false) };
    if work.versions.entry(work.account, &work.workspace, work.to, &[prefix, b".git"].concat()).await?.is_some() {
        return Ok(false);
    }
    let mut absent = HashSet::from([folder.to_vec()]);
    index::remove_added(work, start, work.to, &mut absent).await?;
    Ok(absent.is_empty())
}

/// Drops the deletions in such submodules, which are no work.
pub async fn drop_deinitialised(work: &Work, changes: &mut Vec<Change>) -> Result<()> {
    if changes.iter().all(|change| change.new.is_some()) {
        return Ok(());
    }
    let start = work.description().await?;
    for prefix in start.repositories.iter().filter(|it| it.is_tracked).map(|it| &it.prefix) {
        let is_deleted = |change: &Change| change.new.is_none() && change.path.starts_with(prefix);
        if changes.iter().any(is_deleted) && is_deinitialised(work, &start, prefix).await? {
            changes.retain(|change| !is_deleted(change));
        }
    }
    Ok(())
}
