//! Counts each file's added and removed lines, as `git diff --numstat` does.

use super::compute;
use super::file::{Change, Readers, is_text};
use super::hunks::Differ;
use crate::Result;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FileStat {
    /// From `/workspace`. It need not be UTF-8.
    pub path: Vec<u8>,
    /// Where a renamed file was.
    pub old_path: Option<Vec<u8>>,
    pub added: u64,
    pub removed: u64,
    /// No lines are counted for a binary file.
    pub is_binary: bool,
}

pub async fn count(readers: &mut Readers, changes: Vec<Change>) -> Result<Vec<FileStat>> {
    let mut differ = Differ::default();
    let mut stats = Vec::new();
    for change in changes {
        let mut lines = None;
        if let Some([old, new]) = change.load(readers).await? {
            let count = move |_: &_| ((is_text(&old) && is_text(&new)).then(|| differ.count(&old, &new)), differ);
            (lines, differ) = compute(count).await;
        }
        let (added, removed) = lines.unwrap_or_default();
        let old_path = change.rename.map(|rename| rename.from);
        stats.push(FileStat { path: change.path, old_path, added, removed, is_binary: lines.is_none() });
    }
    Ok(stats)
}
