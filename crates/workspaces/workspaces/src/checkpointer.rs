//! Captures and restores the files of one live sandbox, and keeps its workspace's record true.

mod prepared;
mod uploads;

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, watch};
use towline_link::{End, Link};
use towline_store::now_millis;
use towline_versions::work::Work;
use towline_versions::{Error, Mark, Reading, Recorder, Restored, Root, Synced, Version, Versions, WorkspaceRecord};
use towline_wire::api::AccountId;

const GIT_WAIT_MAX: Duration = Duration::from_secs(300);

/// Makes the working tree that of the commit at which HEAD's log begins.
const CHECK_OUT_FIRST_COMMIT: &str = "test ! -e /.towline/start && test -d .git || exit 1
    first=$(head -c 65 .git/logs/HEAD | cut -d ' ' -f 1); git cat-file -e \"$first^{commit}\" || first=HEAD
    export GIT_INDEX_FILE=.git/towline-index; git add -A && git read-tree -u --reset $first";

pub struct Checkpointer {
    versions: Versions,
    recorder: Recorder,
    link: Link,
    account: AccountId,
    workspace: String,
    /// The git branch that is this workspace's own, if its versions may have another's checked out.
    branch: Option<String>,
    /// As the store has it, but for `latest`. Holding it also makes the methods take turns.
    record: Arc<Mutex<WorkspaceRecord>>,
    /// The version whose files are still being written into a new workspace.
    filling: watch::Sender<Option<Version>>,
}

/// Where the files that a workspace started with are found, when no version is marked as its base yet.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Baseline {
    /// Nothing has worked on it yet.
    Present,
    /// Release 0.1.0 recorded them in the sandbox.
    #[default]
    StartFile,
    /// Its versions were lost with the store. Unless it has a start file, the commit that it started on stands in.
    FirstCommit,
}

/// The workspace was restored after a crash.
#[derive(Debug, Clone, Copy)]
pub struct Recovery {
    /// In epoch milliseconds.
    pub at: u64,
    /// The files as they were found.
    pub found: Version,
}

impl Checkpointer {
    pub(crate) fn new(versions: &Versions, request: &crate::OpenRequest, link: &Link, record: WorkspaceRecord) -> Self {
        let workspace = request.id.to_string();
        let account = request.caller.id;
        Self {
            recorder: versions.recorder(account, &workspace, request.fence, link.clone(), request.container.disk),
            versions: versions.clone(),
            link: link.clone(),
            account,
            workspace,
            branch: request.branch.clone(),
            record: Arc::new(record.into()),
            filling: watch::Sender::new(None),
        }
    }

    /// See [`Recorder::raise_fence`].
    pub fn raise_fence(&self, fence: u64) {
        self.recorder.raise_fence(fence);
    }

    async fn mark(&self, mark: Mark) -> Result<(), Error> {
        self.versions.mark(self.account, &self.workspace, mark).await
    }

    /// Stores the files as they are now. Once this returns, they survive a power cut.
    pub async fn capture(&self) -> Result<Version, Error> {
        self.capture_with(&mut *self.record.lock().await).await
    }

    async fn capture_with(&self, record: &mut WorkspaceRecord) -> Result<Version, Error> {
        let captured = self.recorder.capture(Reading::Changed).await;
        // A sandbox that has died is no reason to distrust its last version.
        let is_behind = captured.is_err() && (record.is_behind || !self.link.is_closed());
        if is_behind != record.is_behind && self.mark(Mark::Behind(is_behind)).await.is_ok() {
            record.is_behind = is_behind;
        }
        captured
    }

    /// Records the files as the project's own, before a set-up command adds to them.
    pub async fn mark_unpacked(&self) -> Result<(), Error> {
        let mut record = self.record.lock().await;
        if record.unpacked.is_none() {
            let version = self.capture_with(&mut record).await?;
            self.mark(Mark::Unpacked(version)).await?;
            record.unpacked = Some(version);
        }
        Ok(())
    }

    /// The version that the work is compared with.
    pub async fn base(&self, baseline: Baseline) -> Result<Version, Error> {
        let mut record = self.record.lock().await;
        if let Some(base) = record.base {
            return Ok(base);
        }
        let version = self.capture_with(&mut record).await?;
        let base = match baseline {
            Baseline::Present => Some(version),
            Baseline::StartFile => None,
            Baseline::FirstCommit => self.capture_first_commit(version).await?,
        };
        if let Some(base) = base {
            self.mark(Mark::Unpacked(base)).await?;
            self.mark(Mark::Base(base)).await?;
        } else {
            let latest = self.capture_with(&mut record).await?;
            let fence = self.recorder.fence();
            self.versions.adopt_first_release(self.account, &self.workspace, fence, &self.link, latest).await?;
        }
        *record = self.versions.record(&self.workspace).await?.ok_or(Error::Removed)?;
        record.base.ok_or(Error::NoVersion)
    }

    /// The agent's work, with the files as they are now. `synced` is from its last sync.
    pub(crate) async fn work(&self, synced: Option<Synced>) -> Result<Work, Error> {
        let now = self.capture().await?;
        let record = self.record.lock().await.clone();
        let from = synced.map(|synced| synced.base).or(record.base).or(record.unpacked).unwrap_or(now);
        Ok(self.versions.work(self.account, &self.workspace, from, now, Vec::new()).after(synced))
    }

    /// Notes that all of this work has left the sandbox.
    pub(crate) async fn mark_delivered(&self, work: Work) -> Result<(), Error> {
        self.mark(Mark::Pushed(work.digest().await?)).await
    }

    /// Says whether the script succeeded.
    async fn run(&self, script: &str) -> bool {
        let outcome = async { self.link.exec(script, GIT_WAIT_MAX).await?.wait().await };
        outcome.await.is_ok_and(|outcome| outcome.end == End::Exited(0))
    }

    /// Stores the working tree of the first commit as a version, and puts the `present` files back.
    async fn capture_first_commit(&self, present: Version) -> Result<Option<Version>, Error> {
        self.mark(Mark::Restoring(Some(present))).await?;
        let first = async {
            let is_checked_out = self.run(CHECK_OUT_FIRST_COMMIT).await;
            let first = self.recorder.capture(Reading::Changed).await?;
            if matches!(self.recorder.restore(&self.workspace, present, Root::Kept).await?, Restored::NeedsFreshRoot) {
                return Err(Error::Damaged("the image's files changed while the first commit was read".into()));
            }
            self.mark(Mark::Restoring(None)).await.map(|()| is_checked_out.then_some(first))
        };
        // After a failure the next sandbox puts them back.
        first.await.inspect_err(|_| self.link.close())
    }

    pub(crate) async fn copy_of(&self, workspace: &str, version: Version) -> Result<(), Error> {
        self.recorder.restore(workspace, version, Root::Fresh).await.map(drop)
    }

    /// Makes the files those of `version`, which the store must have as the restore that is due. No process may run.
    /// False, with nothing changed, if that takes a sandbox with a fresh root.
    pub async fn restore(&self, version: Version, root: Root) -> Result<bool, Error> {
        let _turn = self.record.lock().await;
        if matches!(self.recorder.restore(&self.workspace, version, root).await?, Restored::NeedsFreshRoot) {
            return Ok(false);
        }
        if let Some(own) = &self.branch {
            let rename = format!(
                "case $(git symbolic-ref -q HEAD) in refs/heads/{own}) ;; refs/heads/towline/????????) git branch -M {own};; \
                 *) git branch {own};; esac"
            );
            // With no git in the image, or no repository, there is no branch to make. One that exists stays as it is.
            self.run(&rename).await;
        }
        self.mark(Mark::Restoring(None)).await.map(|()| true)
    }

    /// Brings the files of a sandbox that has just started to what the store says that they are. `last_loss` is the
    /// runtime's. False if that takes a sandbox with a fresh root.
    pub(crate) async fn settle(&self, root: Root, last_loss: Option<u64>) -> Result<bool, Error> {
        let record = self.record.lock().await.clone();
        let mut due = record.restoring;
        let may_have_lost_writes = record.last_loss != last_loss && record.latest > 0 && matches!(root, Root::Kept);
        if may_have_lost_writes {
            // If the last capture failed, the files were synced instead, and are newer than any version.
            let target = due.or((!record.is_behind).then_some(record.latest));
            // First, so that another crash does not make what was found the newest version to go back to.
            self.mark(Mark::Restoring(target)).await?;
            let found = self.recorder.capture(Reading::Everything).await;
            if due.is_none() && !record.is_current {
                self.mark(Mark::Recovered { at: now_millis(), found: *found.as_ref().unwrap_or(&record.latest) })
                    .await?;
            }
            // Files that could not be stored are not overwritten.
            due = due.or(target.filter(|_| found.is_ok()));
            if due.is_none() {
                self.mark(Mark::Restoring(None)).await?;
            }
        }
        if record.is_current {
            self.mark(Mark::Current(false)).await?;
        }
        if let Some(version) = due
            && !self.restore(version, root).await?
        {
            return Ok(false);
        }
        if record.last_loss != last_loss {
            self.mark(Mark::LastLoss(last_loss)).await?;
        }
        if may_have_lost_writes {
            *self.record.lock().await = self.versions.record(&self.workspace).await?.ok_or(Error::Removed)?;
        }
        Ok(true)
    }

    pub(crate) async fn last_recovery(&self) -> Option<Recovery> {
        self.record.lock().await.recovered.map(|(at, found)| Recovery { at, found })
    }

    /// Before parking. If nothing runs that could change the files, they are then read from the store while parked.
    pub(crate) async fn capture_last(&self) -> Result<(), Error> {
        if self.record.lock().await.base.is_some() {
            let is_quiet = matches!(self.link.process_count().await, Ok(0));
            self.capture().await?;
            if is_quiet {
                self.mark(Mark::Current(true)).await?;
            }
        }
        Ok(())
    }
}
