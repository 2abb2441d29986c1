//! A sync, which the actor does so that no turn begins meanwhile. One that a crash cuts short has not happened.

use towline_refusal::{Result, unavailable};
use towline_wire::api::CheckpointKind;

use super::capture::Counting;
use super::{Actor, Syncing, capture};

impl Actor {
    /// The outer error is the store's, after which the actor must be restored.
    pub(super) async fn sync(
        &mut self,
        Syncing { upload, digest, merged }: Syncing,
    ) -> std::result::Result<Result<()>, towline_store::Error> {
        if let Err(refusal) = self.ledger.state().check_idle() {
            return Ok(Err(refusal));
        }
        let has_ended_processes =
            match self.keep_present_files(CheckpointKind::BeforeSync, "Before a sync".into(), Counting::Due).await? {
                Ok(has_ended_processes) => has_ended_processes,
                Err(cause) => return Ok(Err(unavailable(format!("nothing was synced, because {cause}")))),
            };
        let launcher = self.actors.launcher.clone();
        let guard = match launcher.wake(self.id, self.account).await {
            Ok(guard) => guard,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let checkpoints = &self.ledger.state().checkpoints;
        let made = async {
            let (merge, git_failure) = guard.checkpointer().sync(upload, checkpoints.synced, &digest).await?;
            let counted = capture::count(&launcher, self.id, 0, checkpoints.counted_to, merge.version).await;
            Ok((merge, git_failure, counted.map_err(|error| unavailable(error.cause))?))
        };
        let (merge, git_failure, capture) = match made.await {
            Ok(made) => made,
            Err(refusal) => {
                // The next sandbox puts back whatever has been changed.
                guard.end().await;
                return Ok(Err(refusal));
            }
        };
        // The work is now counted from another version, so the sync's checkpoint must not take the last count.
        self.ledger.set_work(Default::default());
        self.ledger.sync(&merge, capture, git_failure, has_ended_processes);
        self.ledger.set_work(self.count_work(merge.version, None).await);
        if let Err(error) = self.commit().await {
            guard.end().await;
            return Err(error);
        }
        self.restore_files(merge.version).await;
        merged.send(merge).ok();
        Ok(Ok(()))
    }
}
