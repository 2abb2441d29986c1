//! Gives a sandbox the files of an upload that went into the store: at its start, or by a sync.

use std::sync::Arc;
use std::time::Duration;

use towline_checkout::description::{self, Description};
use towline_link::snapshot::Kind;
use towline_refusal::{Result, unavailable};
use towline_versions::{Error, Mark, Merge, Restored, Root, Synced, Upload, Version};

use super::Checkpointer;
use crate::sync;

/// It has the name of each tag and of each uncommitted file.
const BRIEFING_BYTES_MAX: usize = 16 << 20;
const NOTES_BYTES_MAX: usize = 32 << 10;
/// The agent takes no other request meanwhile, and its git runs what the agent has configured.
const MOVE_REFS_TIME_MAX: Duration = Duration::from_secs(60);

impl Checkpointer {
    /// Returns once the files are stored. They are written into the sandbox in the background, so that the model can be
    /// called meanwhile, and every other method waits for that. If it fails the sandbox ends, and the next one restores them.
    pub async fn fill(self: &Arc<Self>, upload: Upload) -> Result<()> {
        let mut record = self.record.clone().lock_owned().await;
        let version = upload.append(self.capture_with(&mut record).await?).await?;
        self.mark(Mark::Restoring(Some(version))).await?;
        self.filling.send_replace(Some(version));
        let filling = self.clone();
        tokio::spawn(async move {
            let filled = async {
                filling.write(version).await?;
                filling.mark(Mark::Restoring(None)).await
            };
            if let Err(error) = filled.await {
                tracing::warn!(
                    workspace = filling.workspace,
                    "its files are written again by its next sandbox: {error}"
                );
                filling.link.close();
            }
            filling.filling.send_replace(None);
            drop(record);
        });
        Ok(())
    }

    /// Returns when the sandbox has all of its first files.
    pub async fn filled(&self) {
        self.filling.subscribe().wait_for(Option::is_none).await.ok();
    }

    /// The beginning of a file in `/workspace`, without waiting for the others. `None` if it cannot be read.
    pub async fn read_text(&self, path: &str, bytes_max: usize) -> Option<String> {
        match self.stored_head(path, bytes_max).await.map(|head| head.map(String::from_utf8)) {
            Some(None) => return None,
            Some(Some(Ok(text))) if !text.contains(['\0', '\u{feff}']) => return Some(text),
            // The sandbox follows symlinks, and knows other encodings.
            _ => self.filled().await,
        }
        self.link.read_text(path, bytes_max).await.ok()?
    }

    /// False if nothing is at `path`, from `/workspace`. Otherwise it waits until the sandbox has all of its first files.
    pub async fn may_have(&self, path: &str) -> bool {
        let is_absent = matches!(self.stored_head(path, 0).await, Some(None));
        if !is_absent {
            self.filled().await;
        }
        !is_absent
    }

    /// The description of the sandbox's first files.
    pub async fn briefing(&self) -> Description {
        let from_sandbox = async {
            let path = format!("/workspace/{}", description::PATH);
            let mut pieces = self.link.read(&path.as_str().into()).await.ok()?;
            let mut head = Vec::new();
            while head.len() < BRIEFING_BYTES_MAX
                && let Some(piece) = pieces.next().await
            {
                head.extend_from_slice(&piece.ok()?);
            }
            Some(head)
        };
        let head = match self.stored_head(description::PATH, BRIEFING_BYTES_MAX).await {
            Some(head) => head,
            None => from_sandbox.await,
        };
        let mut description = Description::decode(&head.unwrap_or_default());
        // Any client can have written them, and they are kept in the agent's state.
        let mut bytes = 0;
        let mut fits = |text: &String| {
            bytes += text.len() + 1;
            bytes <= NOTES_BYTES_MAX
        };
        if !fits(&description.folder) {
            description.folder.clear();
        }
        description.notes.retain(&mut fits);
        description.remarks.retain(&mut fits);
        description
    }

    /// While the sandbox is being filled: the beginning of a regular file, or `Some(None)` if nothing is at `path`.
    async fn stored_head(&self, path: &str, bytes_max: usize) -> Option<Option<Vec<u8>>> {
        let version = (*self.filling.borrow())?;
        let stored = self.versions.entry(self.account, &self.workspace, version, path.as_bytes()).await.ok()?;
        let Some(stored) = stored else { return Some(None) };
        let head = self.versions.head(self.account, &stored, bytes_max as u64).await;
        head.ok().filter(|_| stored.entry.kind == Kind::File).map(Some)
    }

    /// Merges an upload into the agent's files, in which no process may run. `digest` is that of the work which its
    /// merges were made from. The second value says why the agent's git was not brought along, if it was not.
    ///
    /// The workspace is left marked for a restore of the files as they were. The caller must replace that mark, in the
    /// commit that keeps the result, or else end the sandbox.
    pub async fn sync(&self, upload: Upload, synced: Option<Synced>, digest: &str) -> Result<(Merge, Option<String>)> {
        let mut record = self.record.lock().await;
        let now = self.capture_with(&mut record).await?;
        let first = || Some(Synced { unpacked: record.unpacked?, base: record.base? });
        let start = synced.or_else(first).ok_or(Error::NoVersion)?;
        let work = self.versions.work(self.account, &self.workspace, start.base, now, Vec::new()).after(synced);
        sync::check_unchanged(work.clone(), digest).await?;
        let old = work.start().await?;
        self.mark(Mark::Restoring(Some(now))).await?;
        let (mut merge, new) = upload.merge(now, start).await?;
        self.write(merge.version).await?;
        let conflicts: Vec<_> = merge.conflicts.iter().map(|(path, _)| &path[..]).collect();
        let moved = tokio::time::timeout(MOVE_REFS_TIME_MAX, sync::move_refs(&self.link, &old, &new, &conflicts)).await;
        let moved = moved.unwrap_or_else(|_| Err(unavailable("git took too long")));
        merge.version = self.capture_with(&mut record).await?;
        Ok((merge, moved.err().map(|refusal| refusal.message)))
    }

    /// For a version that differs from the sandbox's files only in what was written, and not in the image's.
    pub(super) async fn write(&self, version: Version) -> std::result::Result<(), Error> {
        match self.recorder.restore(&self.workspace, version, Root::Kept).await? {
            Restored::Done(_) => Ok(()),
            Restored::NeedsFreshRoot => Err(Error::Damaged("the image's files changed meanwhile".into())),
        }
    }
}
