//! Keeps what a `prepare` command has written in a sandbox, and gives that to another.

use towline_link::snapshot::Kind;
use towline_versions::{Error, LEAVE_OUT_OVER_BYTES, Mark, Version};

use super::Checkpointer;

impl Checkpointer {
    /// See [`towline_versions::Versions::describe_inputs`].
    pub async fn describe_inputs(&self, inputs: &[String]) -> Result<Vec<u8>, Error> {
        self.versions.describe_inputs(self.account, &self.workspace, self.capture().await?, inputs).await
    }

    /// The present version, unless a file has changed since the workspace was unpacked.
    pub async fn untouched_version(&self) -> Result<Option<Version>, Error> {
        let now = self.capture().await?;
        let unpacked = self.record.lock().await.unpacked.ok_or(Error::NoVersion)?;
        let changes = self.versions.compare(self.account, &self.workspace, unpacked, now, |_| true).await?;
        let mut entries = changes.iter().flat_map(|(_, old, new)| old.iter().chain(new));
        Ok(entries.all(|stored| stored.entry.kind == Kind::Folder).then_some(now))
    }

    /// Stores all that has changed since `before` as `result`, however large it is, and gives its size.
    pub async fn keep_prepared(&self, before: Version, result: &str) -> Result<u64, Error> {
        let mut record = self.record.lock().await;
        self.recorder.leave_out_over(u64::MAX).await;
        let after = self.capture_with(&mut record).await;
        self.recorder.leave_out_over(LEAVE_OUT_OVER_BYTES).await;
        self.versions.keep_prepared(self.account, &self.workspace, [before, after?], result).await
    }

    /// If the writing fails the sandbox ends, and the next one finishes it.
    pub async fn take_prepared(&self, result: &str) -> Result<(), Error> {
        let mut record = self.record.lock().await;
        let latest = self.capture_with(&mut record).await?;
        let fence = self.recorder.fence();
        let version = self.versions.append_prepared(self.account, &self.workspace, fence, latest, result).await?;
        self.mark(Mark::Restoring(Some(version))).await?;
        self.write(version).await.inspect_err(|_| self.link.close())?;
        self.mark(Mark::Restoring(None)).await
    }
}
