//! The files that a commit of the work gets, where a change is counted from another version than the user's: from what
//! `setup` made of it, or from what a stash left. They are the user's version with only the agent's edits.

use std::collections::BTreeMap;

use super::file::{Change, File, Mode, Readers};
use super::hunks::Differ;
use super::{WORKSPACE, Work, compute};
use crate::Result;

/// By path. A file that is no text has no lines to tell apart, and is taken whole.
pub async fn onto_users(work: &Work, changes: &[Change]) -> Result<BTreeMap<Vec<u8>, File>> {
    let in_version = |change: &Change| [WORKSPACE, &change.path].concat();
    let paths = changes.iter().filter(|change| change.old.is_some() && change.new.is_some()).map(in_version).collect();
    let mut found = work.versions.lookup(work.account, &work.workspace, work.unpacked().await?, paths).await?;
    let Readers { old: mut reader, .. } = work.readers();
    let mut differ = Differ::default();
    let mut replayed = BTreeMap::new();
    for change in changes {
        let users = found.remove(&in_version(change)).and_then(File::of);
        let (Some(users), Some(old), Some(new)) = (&users, &change.old, &change.new) else { continue };
        if [users, old, new].iter().any(|file| file.mode == Mode::Symlink) {
            continue;
        }
        let mode = if old.mode == new.mode { users.mode } else { new.mode };
        let mut file = File { mode, ..if old.content == new.content { users.clone() } else { new.clone() } };
        if users.content != old.content
            && old.content != new.content
            && let Some(users) = users.text(&mut reader).await?
            && let Some(old) = old.text(&mut reader).await?
            && let Some(new) = new.text(&mut reader).await?
        {
            let text;
            (text, differ) = compute(move |_| (differ.merge(&old, &users, &new), differ)).await;
            file = File::held(mode, text.into());
        }
        if file.mode != new.mode || file.content != new.content {
            replayed.insert(change.path.clone(), file);
        }
    }
    Ok(replayed)
}
