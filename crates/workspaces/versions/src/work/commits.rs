//! What a fetch needs of each repository: its refs and objects, and the files that differ from the commit it started at.

use std::collections::{BTreeMap, BTreeSet};

use towline_checkout::fetch::is_git_data;

use super::file::{Change, Content, File, Mode};
use super::git_folder::GitFolder;
use super::index::Tracked;
use super::output::Output;
use super::{WORKSPACE, Work, replay, untracked};
use crate::{Reader, Result};

/// A header without its NUL, and the content that follows it.
type Record = (Vec<u8>, Option<File>);

pub async fn plan(work: &Work, changes: &[Change], is_whole: bool) -> Result<Vec<Record>> {
    let Work { versions, account, workspace, .. } = work;
    let start = work.start().await?;
    let unpacked = work.unpacked().await?;
    let in_version = |path: &[u8]| [WORKSPACE, path].concat();
    let uncommitted = BTreeSet::from_iter(start.uncommitted.iter().map(|path| in_version(path)));
    let mut found = versions.lookup(*account, workspace, unpacked, uncommitted).await?;
    let mut files = BTreeMap::new();
    for path in &start.uncommitted {
        let file = found.remove(&in_version(path)).and_then(File::of);
        files.insert(path.clone(), file);
    }
    files.extend(changes.iter().map(|change| (change.path.clone(), change.new.clone())));
    files.extend(replay::onto_users(work, changes).await?.into_iter().map(|(path, file)| (path, Some(file))));
    files.extend(untracked::files(work, &start).await?.into_iter().map(|path| (path, None)));

    // Innermost first, so that each takes its own files.
    let mut repositories: Vec<_> = start.repositories.iter().filter(|it| it.is_tracked).collect();
    repositories.sort_by(|a, b| b.prefix.cmp(&a.prefix));
    let prefixes: Vec<_> = repositories.iter().map(|repository| repository.prefix.clone()).collect();
    let git_folders = GitFolder::open_all(work, work.to, &prefixes).await?;
    let mut parts = Vec::new();
    for (repository, mut git) in repositories.into_iter().zip(git_folders) {
        let prefix = &repository.prefix;
        let mut own: Vec<_> = files.extract_if(prefix.clone().., |path, _| path.starts_with(prefix)).collect();
        take_staged_modes(&mut git, &mut own).await?;
        let folder = prefix.strip_suffix(b"/").unwrap_or_default();
        let git_folder = in_version(&[prefix, &b".git/"[..]].concat());
        let git_files = versions.beneath(*account, workspace, work.to, &git_folder).await?;
        if git_files.is_empty() && !prefix.is_empty() {
            let left = versions.beneath(*account, workspace, work.to, &in_version(prefix)).await?;
            if left.into_values().all(|stored| File::of(stored).is_none()) {
                if !untracked::is_deinitialised(work, &start, prefix).await? {
                    // The agent has removed the submodule.
                    files.entry(folder.into()).or_insert(None);
                }
                continue;
            }
        }
        let first = if is_whole {
            BTreeMap::new()
        } else {
            versions.beneath(*account, workspace, unpacked, &git_folder).await?
        };
        let commit = repository.commit.as_deref().unwrap_or("-");
        let mut records = vec![([format!("repository {commit} ").as_bytes(), folder].concat(), None)];
        for (path, stored) in git_files {
            let name = &path[git_folder.len()..];
            let is_known = (name.starts_with(b"objects/") || name.starts_with(b"lfs/")) && first.contains_key(&path);
            let file = File::of(stored).filter(|file| matches!(file.content, Content::Stored(_)));
            if let Some(file) = file.filter(|_| is_git_data(name) && !is_known) {
                records.push(([format!("git {} ", file.size).as_bytes(), name].concat(), Some(file)));
            }
        }
        for (path, file) in own {
            let head = file.as_ref().map_or("gone ".into(), |file| format!("new {} {} ", file.mode.octal(), file.size));
            records.push(([head.as_bytes(), &path[prefix.len()..]].concat(), file));
        }
        parts.push(records);
    }
    Ok(parts.into_iter().rev().flatten().collect())
}

/// With `core.fileMode` off, git commits a regular file with the mode that the index has, whatever the disk says.
async fn take_staged_modes(git: &mut GitFolder<'_>, files: &mut [(Vec<u8>, Option<File>)]) -> Result<()> {
    if files.is_empty() || !git.ignores_modes().await? {
        return Ok(());
    }
    let Some(index) = git.index().await? else { return Ok(()) };
    for (path, file) in files {
        if let Some(file) = file.as_mut().filter(|file| file.mode != Mode::Symlink) {
            let staged = index.get(path).and_then(Tracked::file_mode);
            file.mode = staged.filter(|mode| *mode != Mode::Symlink).unwrap_or(Mode::Plain);
        }
    }
    Ok(())
}

pub async fn write(out: &mut Output, reader: &mut Reader, records: Vec<Record>) -> Result<()> {
    for (header, file) in records {
        out.write(&header).await;
        out.write(b"\0").await;
        let Some(file) = file else { continue };
        let mut input = file.open(reader);
        let mut left = file.size;
        while left > 0 {
            let piece = input.more(left).await?;
            left -= piece.len() as u64;
            out.write(&piece).await;
        }
    }
    Ok(())
}
