//! Merges an agent's work into a working tree, three ways and all or nothing.
//!
//! [`Versions`] holds what the agent started from and what it has now, wherever those came from. They are not trusted.

mod blobs;
mod discarded;
mod legacy;
mod merge;
mod plan;
mod record;
mod step;
mod stream;
pub mod sync;
mod tree;
mod versions;
mod write;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

pub use self::blobs::Mode;
use self::record::Record;
pub use self::step::{Action, Conflict};
use self::tree::Tree;
pub use self::versions::{Lineage, Versions};
use crate::Checkout;
use crate::git;
use crate::repository::Repository;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "this repository shares no history with the agent's, so nothing was done: run this in the one that the \
         agent was started from, or fetch the commit that it started at"
    )]
    Unrelated,
    #[error("the agent has changed nothing at {}, so nothing was applied", .0.display())]
    NoChangeAt(PathBuf),
    #[error("the changes conflict with this working tree, so nothing was applied")]
    Conflicts(Vec<Conflict>),
    #[error("cannot {verb} {}, so nothing was applied: {cause}", path.display())]
    File { verb: &'static str, path: PathBuf, cause: io::Error },
    #[error("a write failed ({cause}), and {} could not be put back: its old content is in {}", path.display(), kept.display())]
    NotUndone { cause: io::Error, path: PathBuf, kept: PathBuf },
    #[error("{} cannot be merged, since {}, so nothing was synced: move or remove it on one side", .0.path.display(), .0.reason)]
    Obstructed(Conflict),
    #[error("{} was saved while it was being read, so nothing was synced: try again", .0.display())]
    SavedMeanwhile(PathBuf),
    #[error(transparent)]
    Git(#[from] crate::Error),
}

fn cannot<'a, E: Into<io::Error>>(verb: &'static str, path: &'a Path) -> impl Fn(E) -> Error + 'a {
    move |cause| Error::File { verb, path: path.into(), cause: cause.into() }
}

#[derive(Debug, Default)]
pub struct Options {
    /// The files and folders to take, from the root of the tree. None means all.
    pub paths: Vec<PathBuf>,
    /// Write conflicts into the tree, instead of writing nothing.
    pub conflicts: bool,
}

#[derive(Debug)]
pub struct Applied {
    /// The files that were changed with no conflict.
    pub written: Vec<(PathBuf, Action)>,
    pub conflicts: Vec<Conflict>,
    /// Whether all of the agent's work has now been applied here, by this call or by earlier ones.
    pub is_complete: bool,
    /// Files that Towline 0.1 applied and the agent has since put back, whose starting content is not known here.
    pub not_restored: Vec<PathBuf>,
    /// Files whose uncommitted changes stay, though the agent has stashed them.
    pub stashed: Vec<PathBuf>,
    /// Files whose uncommitted changes the agent has thrown away, and this call with it.
    pub discarded: Vec<PathBuf>,
    /// The folder that has those files as they were.
    pub copies: PathBuf,
}

impl Checkout {
    /// Merges `versions` into the working files. What was applied is recorded in the git folder, under the agent's id.
    ///
    /// After an error the working files are as they were. If the process is killed, each is old or new, and the same
    /// call completes the rest.
    pub fn apply(&self, agent: &str, versions: &Versions, options: &Options) -> Result<Applied, Error> {
        let (tree, records) = self.open_for(versions)?;
        let _lock = lock(&records).map_err(cannot("write in", &records))?;
        let staging = write::Staging::new(self.root(), &records)?;

        let mut record = Record::open(&records, agent, versions)?;
        let old_patch = records.join(format!("{agent}.patch"));
        let not_restored = legacy::import(&old_patch, &tree, versions, &mut record)?;
        let mut steps = plan::plan(&tree, versions, &record, &options.paths)?;
        for step in steps.iter_mut().filter(|step| versions.sync.is_some() && step.action().is_some()) {
            if has_markers(versions, step.result.as_ref()) && !has_markers(versions, step.ours()) {
                step.set_conflict("the agent has left the conflict of a sync in it", None);
            }
        }
        let conflicts: Vec<_> = steps.iter().filter_map(|step| step.conflict.clone()).collect();
        if !conflicts.is_empty() && !options.conflicts {
            return Err(Error::Conflicts(conflicts));
        }

        let copies = record::folder_of(&records.join("discarded"), agent, versions);
        let discarded = discarded::keep(&copies, versions, &steps)?;
        // Recorded first, so that the run after a crash can tell which files were written.
        steps.iter().for_each(|step| record.expect(step));
        record.save(versions.blobs())?;
        let _ = fs::remove_file(old_patch);
        staging.write(&tree, versions.blobs(), &steps)?;
        steps.iter().for_each(|step| record.confirm(step, versions.lineage.checkpoint));
        // The first save is enough for the next run, unless the user edits the files before it.
        let is_saved = record.save(versions.blobs()).is_ok();

        let written = steps.iter().filter_map(|step| Some((step.path.clone(), step.action()?))).collect();
        let is_complete = is_saved && record.holds(versions);
        let stashed = versions.stashed.iter().cloned().collect();
        Ok(Applied { written, conflicts, is_complete, not_restored, stashed, discarded, copies })
    }

    /// The working tree, if the work belongs to it, and the folder of what has been applied there.
    fn open_for(&self, versions: &Versions) -> Result<(Tree, PathBuf), Error> {
        let repository = self.repository(b"")?;
        if !shares_history(&repository, versions.history())? {
            return Err(Error::Unrelated);
        }
        let real = |folder: &Path| folder.canonicalize().map_err(cannot("find", folder));
        let git_dir = real(&repository.git_dir)?;
        Ok((Tree::open(self.root(), &[&git_dir, &real(&repository.common)?])?, git_dir.join("towline")))
    }
}

fn has_markers(versions: &Versions, version: Option<&blobs::Version>) -> bool {
    version.is_some_and(|it| it.is_text && has_sync_markers(&versions.blobs().path(it)))
}

/// Whether `path` is a regular file with the markers that a sync writes.
pub(crate) fn has_sync_markers(path: &Path) -> bool {
    let may_be_text = path.symlink_metadata().is_ok_and(|it| it.is_file() && it.len() <= blobs::TEXT_BYTES_MAX);
    let text = may_be_text.then(|| fs::read(path).ok()).flatten().unwrap_or_default();
    text.split(|&byte| byte == b'\n').any(|line| line.trim_ascii_end() == b"<<<<<<< user")
}

/// One apply at a time in a working tree.
fn lock(records: &Path) -> io::Result<File> {
    fs::create_dir_all(records)?;
    let file = File::create(records.join("lock"))?;
    file.lock()?;
    Ok(file)
}

/// An agent that started with no commits fits any repository.
pub(crate) fn shares_history(repository: &Repository, history: &[String]) -> Result<bool, crate::Error> {
    let has_commit = |ids: &[String]| {
        let ids = git::input(ids.join("\n").as_bytes())?;
        let kinds = git::read(repository.git("cat-file").arg("--batch-check=%(objecttype)").stdin(ids))?;
        Ok(kinds.split(|&byte| byte == b'\n').any(|kind| kind == b"commit"))
    };
    let Some((newest, older)) = history.split_at_checked(1) else { return Ok(true) };
    Ok(has_commit(newest)? || has_commit(older)?)
}
