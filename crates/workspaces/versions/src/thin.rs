//! Thinning a log: versions that nobody will ask for are merged into the next, which frees what only they had.

use std::collections::BTreeSet;

use towline_content::Collect;
use towline_wire::api::AccountId;

use crate::log::{self, Draft, Manifests};
use crate::{Result, Version, Versions};

/// Bounds the memory that thinning takes, and the time for which it holds up other writers.
const MERGES_PER_TRANSACTION: usize = 16;

impl Versions {
    /// Thins all versions but those in `keep`, those above its highest, and the marked ones.
    pub async fn thin(&self, account: AccountId, workspace: &str, keep: &BTreeSet<Version>) -> Result<()> {
        let mut attempts = 0;
        loop {
            match self.merge_some(account, workspace, keep).await {
                Ok(0) => return Ok(self.content.collect(account, Collect::Worthwhile).await?),
                Ok(_) => attempts = 0,
                Err(error) if log::may_retry(&error, &mut attempts) => self.content.refresh(account).await?,
                Err(error) => return Err(error),
            }
        }
    }

    /// Gives the number of merged versions that it has made.
    async fn merge_some(&self, account: AccountId, workspace: &str, keep: &BTreeSet<Version>) -> Result<usize> {
        let (Some(record), Some(&highest)) = (self.record(workspace).await?, keep.last()) else { return Ok(0) };
        let log = self.store.version_log(account, workspace, record.latest).await??;
        let marks = [record.unpacked, record.base, record.restoring];
        let is_kept = |number| number >= highest || keep.contains(&number) || marks.contains(&Some(number));

        let mut drafts = Vec::new();
        let mut merged = Vec::new();
        let mut start = 0;
        for run in log.manifests.split_inclusive(|(number, _)| is_kept(*number)) {
            if let [(first, _), .., (last, _)] = run
                && merged.len() < MERGES_PER_TRANSACTION
            {
                let mut draft = self.merge(account, &log.manifests[..start], run).await?;
                draft.tally = self.tally(workspace, first - 1, *last).await?;
                merged.push((*first, *last, draft.finish().await?));
                drafts.push(draft);
            }
            start += run.len();
        }
        if !merged.is_empty() {
            self.store.merge_versions(account, workspace, log.thinnings, &merged).await??;
        }
        for draft in drafts {
            draft.contents.committed().await;
        }
        Ok(merged.len())
    }

    /// One version with the effect of `run`, which follows `before`.
    async fn merge(&self, account: AccountId, before: &Manifests, run: &Manifests) -> Result<Draft> {
        let mut reader = self.reader(account);
        let changes = log::sum(&mut reader, run, |_, _| true, |_| true).await?;
        let old = log::find(&mut reader, before, &changes).await?;
        let mut draft = Draft::new(self.content.writer(account));
        for (path, new) in changes {
            // What came and went within the run leaves no trace.
            if new.as_ref() != old.get(&path) {
                draft.push(path, new).await?;
            }
        }
        Ok(draft)
    }
}
