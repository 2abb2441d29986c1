//! An agent's work: what differs between two versions in the files of `/workspace` that git would track.
//!
//! It is made from stored versions alone, with no sandbox and no git. The agent's git folder is read only for what the
//! working files cannot say, such as what is stashed. The contents are untrusted. Reads are async, and whatever takes
//! processor time runs on a blocking thread in bounded steps.

mod binary;
mod changes;
mod commits;
mod file;
mod first_release;
mod git_folder;
mod history;
mod hunks;
mod ignored;
mod index;
mod input;
mod objects;
mod output;
mod patch;
mod pathspec;
mod renames;
mod replay;
mod similarity;
mod size;
mod staged;
mod stat;
mod uncommitted;
mod untracked;
mod whole;

#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use tokio_util::sync::CancellationToken;
use towline_checkout::description::Description;
use towline_wire::api::AccountId;

use self::changes::Note;
use self::file::{Change, Readers};
use self::output::Output;
pub(crate) use self::pathspec::Pathspec;
pub use self::stat::FileStat;
use crate::{Error, Result, Synced, Version, Versions};

/// The prefix of the working files' paths in a version.
pub(crate) const WORKSPACE: &[u8] = b"workspace/";
/// For finding the changed files, and for the whole of an answer that is not streamed.
const COMPARE_TIME_MAX: Duration = Duration::from_secs(120);

/// The difference between two versions of a workspace. Nothing is read until a method is called.
#[derive(Clone)]
pub struct Work {
    versions: Versions,
    account: AccountId,
    workspace: String,
    from: Version,
    to: Version,
    paths: Vec<Vec<u8>>,
    synced: Option<Synced>,
}

/// The changed files by name, from `/workspace`, and what they are changes to.
pub struct Outline {
    pub present: Vec<Vec<u8>>,
    pub gone: Vec<Vec<u8>>,
    /// Those of the present files that a commit must not take from the disk.
    pub replaced: Vec<Replaced>,
    /// It has at least the outermost repository.
    pub start: Description,
}

pub struct Replaced {
    pub path: Vec<u8>,
    /// As git writes it.
    pub mode: &'static str,
    pub content: Vec<u8>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Summary {
    pub changed_files: u64,
    /// Names the files, if the new contents are too large to be handed over.
    pub too_large: Option<String>,
}

impl Versions {
    /// `paths` are files, folders or globs, as in git's pathspecs. With none, all files are compared.
    pub fn work(&self, account: AccountId, workspace: &str, from: Version, to: Version, paths: Vec<Vec<u8>>) -> Work {
        Work { versions: self.clone(), account, workspace: workspace.into(), from, to, paths, synced: None }
    }
}

impl Work {
    /// For versions that follow a sync, which has changed what counts as tracked.
    pub fn after(self, synced: Option<Synced>) -> Self {
        Self { synced, ..self }
    }

    /// A patch for `git apply`. No change gives no pieces. Dropping the stream stops the work.
    ///
    /// Changes that are too large are refused here, since a part of a patch would pass for the whole.
    pub async fn patch(self, renames: bool) -> Result<BoxStream<'static, Result<Bytes>>> {
        let mut readers = self.readers();
        let changes = in_time(self.stored_changes(&mut readers, renames)).await?;
        if let Some(complaint) = size::complaint(&changes, Change::bytes) {
            return Err(Error::TooLarge(complaint));
        }
        Ok(Output::stream(|out| patch::write(out, readers, changes)))
    }

    /// The lines that each file gains and loses in the patch with renames.
    pub async fn stat(self) -> Result<Vec<FileStat>> {
        let mut readers = self.readers();
        in_time(async {
            let changes = self.stored_changes(&mut readers, true).await?;
            stat::count(&mut readers, changes).await
        })
        .await
    }

    /// Both versions of each changed file, in the format that docs/http.md describes.
    pub async fn versions(self) -> Result<BoxStream<'static, Result<Bytes>>> {
        let mut readers = self.readers();
        let (changes, notes) = in_time(changes::find_with_notes(&self, &mut readers)).await?;
        let history = in_time(history::ids(&self, &mut readers.old)).await?;
        Ok(Output::stream(|mut out| async move {
            out.write(&history::record(&history)).await;
            if let Some(synced) = self.synced {
                out.write(format!("sync {}\0", synced.unpacked).as_bytes()).await;
            }
            for (note, path) in notes {
                let word: &[u8] = match note {
                    Note::Stashed => b"stashed ",
                    Note::Discarded => b"discarded ",
                    Note::Sparse => b"sparse ",
                    Note::OnlyInGit => continue,
                };
                out.write(&[word, &path, b"\0"].concat()).await;
            }
            let digest = whole::write(&mut out, &mut readers, &changes).await?;
            out.write(format!("end {digest}\0").as_bytes()).await;
            out.flush().await;
            Ok(())
        }))
    }

    /// What a repository needs to make a branch of the work, in the format that docs/http.md describes. It has the git
    /// objects that are new since the start, or with `is_whole` all of them.
    pub async fn commits(self, is_whole: bool) -> Result<BoxStream<'static, Result<Bytes>>> {
        let mut readers = self.readers();
        let changes = in_time(self.stored_changes(&mut readers, false)).await?;
        if let Some(complaint) = size::complaint(&changes, Change::bytes) {
            return Err(Error::TooLarge(complaint));
        }
        let history = in_time(history::ids(&self, &mut readers.old)).await?;
        let records = in_time(commits::plan(&self, &changes, is_whole)).await?;
        Ok(Output::stream(|mut out| async move {
            out.write(&history::record(&history)).await;
            commits::write(&mut out, &mut readers.new, records).await?;
            let digest = whole::write(&mut Output::sink(), &mut readers, &changes).await?;
            out.write(format!("end {digest}\0").as_bytes()).await;
            out.flush().await;
            Ok(())
        }))
    }

    /// Refuses changes that are too large to be handed over.
    pub async fn outline(self) -> Result<Outline> {
        let mut readers = self.readers();
        let (changes, notes) = in_time(changes::find_with_notes(&self, &mut readers)).await?;
        if let Some(complaint) = size::complaint(&changes, Change::new_bytes) {
            return Err(Error::TooLarge(complaint));
        }
        let mut files = in_time(replay::onto_users(&self, &changes)).await?;
        let only_in_git: HashSet<_> = notes.into_iter().filter(|it| it.0 == Note::OnlyInGit).map(|it| it.1).collect();
        for change in &changes {
            if let Some(new) = change.new.as_ref().filter(|_| only_in_git.contains(&change.path)) {
                check_stored(change)?;
                files.entry(change.path.clone()).or_insert_with(|| new.clone());
            }
        }
        let start = self.start().await?;
        let mut gone = in_time(untracked::files(&self, &start)).await?;
        gone.extend(changes.iter().filter(|change| change.new.is_none()).map(|change| change.path.clone()));
        let present = changes.into_iter().map(|change| change.path).filter(|path| !gone.contains(path)).collect();
        files.retain(|path, _| !gone.contains(path));
        let mut replaced = Vec::new();
        for (path, file) in files {
            let content = file.open(&mut readers.new).read(file.size).await?;
            replaced.push(Replaced { path, mode: file.mode.octal(), content });
        }
        Ok(Outline { present, gone: gone.into_iter().collect(), replaced, start })
    }

    /// The files whose uncommitted changes from the start the agent has stashed, and not brought back.
    pub async fn stashed(&self) -> Result<Vec<Vec<u8>>> {
        let (_, notes) = in_time(changes::find_with_notes(self, &mut self.readers())).await?;
        Ok(notes.into_iter().filter(|(note, _)| *note == Note::Stashed).map(|(_, path)| path).collect())
    }

    /// Names what git has begun in the agent's repository and not finished, if anything.
    pub async fn unfinished_operation(&self) -> Result<Option<&'static str>> {
        let operations = [
            ("MERGE_HEAD", "merge"),
            ("rebase-merge", "rebase"),
            ("rebase-apply", "rebase"),
            ("CHERRY_PICK_HEAD", "cherry-pick"),
            ("REVERT_HEAD", "revert"),
        ];
        let path = |file: &str| [WORKSPACE, b".git/", file.as_bytes()].concat();
        let paths = operations.iter().map(|(file, _)| path(file)).collect();
        let found = self.versions.lookup(self.account, &self.workspace, self.to, paths).await?;
        Ok(operations.into_iter().find(|(file, _)| found.contains_key(&path(file))).map(|(_, name)| name))
    }

    /// The repositories that the agent started with, or was last synced to. It has at least the outermost.
    pub async fn start(&self) -> Result<Description> {
        let mut description = self.description().await?;
        if description.repositories.first().is_none_or(|first| !first.prefix.is_empty()) {
            let commit = history::ids(self, &mut self.readers().old).await?.into_iter().next();
            let outermost =
                towline_checkout::description::Repository { is_tracked: true, commit, ..Default::default() };
            description.repositories.insert(0, outermost);
        }
        Ok(description)
    }

    /// The digest that ends [`Self::versions`].
    pub async fn digest(self) -> Result<String> {
        let mut readers = self.readers();
        in_time(async {
            let changes = changes::find(&self, &mut readers).await?;
            whole::write(&mut Output::sink(), &mut readers, &changes).await
        })
        .await
    }

    /// Those of the changed files, from the workspace.
    pub async fn paths(self) -> Result<Vec<Vec<u8>>> {
        let changes = in_time(changes::find(&self, &mut self.readers())).await?;
        Ok(changes.into_iter().map(|change| change.path).collect())
    }

    pub async fn summary(self) -> Result<Summary> {
        let changes = in_time(changes::find(&self, &mut self.readers())).await?;
        Ok(Summary { changed_files: changes.len() as u64, too_large: size::complaint(&changes, Change::new_bytes) })
    }

    fn readers(&self) -> Readers {
        Readers { old: self.versions.reader(self.account), new: self.versions.reader(self.account) }
    }

    fn pathspec(&self) -> Result<Pathspec> {
        Pathspec::parse(&self.paths)
    }

    /// The version whose files count as tracked: the checkout as it was unpacked, or 0 if there was none.
    async fn unpacked(&self) -> Result<Version> {
        match self.synced {
            Some(synced) => Ok(synced.unpacked),
            None => Ok(self.versions.record(&self.workspace).await?.and_then(|record| record.unpacked).unwrap_or(0)),
        }
    }

    async fn description(&self) -> Result<Description> {
        self.versions.description(self.account, &self.workspace, self.unpacked().await?).await
    }

    /// The changes, unless the content of one was not stored.
    async fn stored_changes(&self, readers: &mut Readers, renames: bool) -> Result<Vec<Change>> {
        let changes = changes::find(self, readers).await?;
        changes.iter().try_for_each(check_stored)?;
        if renames { renames::find(readers, changes).await } else { Ok(changes) }
    }
}

fn check_stored(change: &Change) -> Result<()> {
    if !change.is_left_out() {
        return Ok(());
    }
    Err(Error::TooLarge(format!(
        "{} was not stored, since it is in an ignored folder and its step wrote too much, or is too large to be read \
         from git: name the other paths, or have the agent untrack it",
        String::from_utf8_lossy(&change.path)
    )))
}

async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(COMPARE_TIME_MAX, work).await.map_err(|_| {
        let seconds = COMPARE_TIME_MAX.as_secs();
        Error::TooLarge(format!("comparing the files took more than {seconds} s: name fewer paths"))
    })?
}

/// Runs `job` on a blocking thread. Its token is cancelled if this future is dropped, and a long job then returns
/// early with anything, since nobody sees the result.
async fn compute<T: Send + 'static>(job: impl FnOnce(&CancellationToken) -> T + Send + 'static) -> T {
    let cancel = CancellationToken::new();
    let _cancel_on_drop = cancel.clone().drop_guard();
    match tokio::task::spawn_blocking(move || job(&cancel)).await {
        Ok(result) => result,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and is about to drop this task.
        Err(_) => std::future::pending().await,
    }
}

fn names(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> + Clone {
    path.split(|&byte| byte == b'/')
}

/// The path from `/workspace`, unless it is elsewhere or in a `.git` folder. Git refuses that name in any letter case.
pub(crate) fn working_path(path: &[u8]) -> Option<&[u8]> {
    path.strip_prefix(WORKSPACE).filter(|path| !names(path).any(|name| name.eq_ignore_ascii_case(b".git")))
}
