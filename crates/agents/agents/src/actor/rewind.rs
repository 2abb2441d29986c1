//! Rewinds and forks, which the actor does so that nothing else changes the agent meanwhile.

use towline_refusal::{Result, unavailable};
use towline_store::NewAgent;
use towline_versions::{Root, Version};
use towline_wire::api::{Attachment, CheckpointKind, Rewind, RewindOnly};

use super::Actor;
use super::capture::Counting;
use crate::agent_spec::workspace_of;
use crate::checkpoint_lookup::{all_checkpoints, find_checkpoint};
use crate::ledger::{Rewinding, StoredCheckpoint, Transcript, WorkCount};

impl Actor {
    /// The outer error is the store's, after which the actor must be restored.
    pub(super) async fn rewind(
        &mut self,
        Rewind { checkpoint, only, .. }: Rewind,
    ) -> std::result::Result<Result<()>, towline_store::Error> {
        let state = self.ledger.state();
        let is_pending = state.checkpoints.pending.iter().any(|pending| pending.number == Some(checkpoint));
        if let Err(refusal) = state.check_not_retired() {
            return Ok(Err(refusal));
        }
        self.commit().await?;
        if !is_pending && let Err(refusal) = find_checkpoint(&self.actors.store, self.id, checkpoint).await {
            return Ok(Err(refusal));
        }

        let has_stopped_turn = self.ledger.state().status.is_active();
        let running = self.halt().await;
        self.ledger.stop(running);
        let label = format!("Before the rewind to {checkpoint}");
        let counting = if only == Some(RewindOnly::Conversation) { Counting::Due } else { Counting::Needless };
        let has_ended_processes = match self.keep_present_files(CheckpointKind::BeforeRewind, label, counting).await? {
            Ok(has_ended_processes) => has_ended_processes,
            Err(cause) => return Ok(Err(unavailable(format!("nothing was rewound, because {cause}")))),
        };

        let (target, all, transcript) = match self.read_checkpoint(checkpoint).await {
            Ok(read) => read,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let differing = if only.is_some() { self.files_changed_since(&target).await } else { Vec::new() };
        self.ledger.rewind(
            &target,
            &all,
            transcript,
            Rewinding { only, has_stopped_turn, has_ended_processes, differing },
        );
        if only != Some(RewindOnly::Conversation) {
            self.ledger.set_work(self.count_work(target.version, target.changes).await);
        }
        self.commit_with(false).await?;

        if only != Some(RewindOnly::Conversation) {
            self.restore_files(target.version).await;
        }
        Ok(Ok(()))
    }

    /// Ends the idle agent's processes, and makes a checkpoint. Says whether there were any, or why none could be made.
    pub(super) async fn keep_present_files(
        &mut self,
        kind: CheckpointKind,
        label: String,
        counting: Counting,
    ) -> std::result::Result<std::result::Result<bool, String>, towline_store::Error> {
        let has_ended_processes = self.actors.workspaces.end_processes(workspace_of(self.id)).await;
        self.capturing = None;
        self.ledger.begin_checkpoint(kind, label);
        self.start_capture(counting);
        let failure = self.await_capture().await?.map(|cause| format!("the present files could not be kept: {cause}"));
        Ok(failure.map_or(Ok(has_ended_processes), Err))
    }

    /// Carries out the restore that has just been committed. A parked workspace is restored when it is next opened, and
    /// so is one for which this fails.
    pub(super) async fn restore_files(&self, version: Version) {
        let workspace = workspace_of(self.id);
        let is_restored = match self.actors.workspaces.if_live(workspace) {
            Some(guard) => matches!(guard.checkpointer().restore(version, Root::Kept).await, Ok(true)),
            None => false,
        };
        if !is_restored {
            self.actors.workspaces.end(workspace).await;
        }
    }

    /// The model is warned in any case, so a list that cannot be had is no reason to refuse the rewind.
    async fn files_changed_since(&self, target: &StoredCheckpoint) -> Vec<String> {
        let now = self.ledger.state().checkpoints.counted_to;
        let workspace = workspace_of(self.id).to_string();
        let work = self.actors.workspaces.versions.work(self.account, &workspace, target.version, now, Vec::new());
        work.after(self.ledger.state().checkpoints.synced)
            .paths()
            .await
            .iter()
            .flatten()
            .map(|path| String::from_utf8_lossy(path).into_owned())
            .collect()
    }

    /// Stores `new` as a copy of this agent at the checkpoint. Nothing is made if its account has used its key.
    pub(super) async fn fork(
        &mut self,
        checkpoint: u64,
        mut new: NewAgent,
        task: Option<(String, Vec<Attachment>)>,
        work: WorkCount,
    ) -> Result<()> {
        let (target, all, transcript) = self.read_checkpoint(checkpoint).await?;
        let (mut ledger, source) = self.ledger.fork(self.id, fastrand::u64(..), &target, &all, transcript);
        if let Some((text, attachments)) = task {
            ledger.send(text, Default::default(), None)?;
            ledger.attach(attachments);
        }
        ledger.set_work(work);
        new.fork = Some(source);
        let first = ledger.seal_first();
        if self.actors.store.create_agent(&new, &first).await? {
            self.actors.account_feeds.announce(new.account, new.id);
            if first.active {
                drop(self.actors.ask(new.id, super::Ask::Wake));
            }
        }
        Ok(())
    }

    /// All that the ledger needs to go back to the checkpoint. Nothing may be uncommitted.
    async fn read_checkpoint(&mut self, number: u64) -> Result<(StoredCheckpoint, Vec<StoredCheckpoint>, Transcript)> {
        let store = &self.actors.store;
        let target = find_checkpoint(store, self.id, number).await?;
        let branches = store.branches(self.id, target.moment.branch).await?;
        let branches: Vec<_> =
            branches.iter().map(|json| serde_json::from_str(json).map_err(unavailable)).collect::<Result<_>>()?;
        let transcript = Transcript::new(store.row_heads(self.id).await?, &target.moment, &branches);
        if let Some(sequence) = transcript.overgrown()
            && let Some(row) = store.row_at(self.id, sequence).await?
        {
            self.ledger.hold(row);
        }
        Ok((target, all_checkpoints(store, self.id).await?, transcript))
    }
}
