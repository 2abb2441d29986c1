//! What each request does to the ledger.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use towline_harness::{GuestCommand, GuestEvent, Record};
use towline_refusal::Result;
use towline_wire::api::{CheckpointKind, RowId, Slug};

use super::{Actor, Ask, Report};
use crate::agent_spec::workspace_of;
use crate::ledger::Phase;

/// How long a request waits for a guest to give its steers back.
const RECALL_WAIT_MAX: Duration = Duration::from_secs(5);

impl Actor {
    /// Gets back from a guest the message that a request is about to change. One that the guest keeps counts as taken.
    /// Whatever else comes back is handed over again afterwards.
    pub(super) async fn recall(&mut self, ask: &Ask) -> std::result::Result<(), towline_store::Error> {
        let message = match ask {
            Ask::Edit(message, _) | Ask::Withdraw(message) => Some(*message),
            Ask::Dequeue => None,
            _ => return Ok(()),
        };
        let Some(worker) = self.worker.as_ref().filter(|_| self.ledger.is_handed(message)) else { return Ok(()) };
        worker.commands.send(GuestCommand::Recall).ok();
        let deadline = Instant::now() + RECALL_WAIT_MAX;
        while self.held.is_none()
            && let Some(worker) = &mut self.worker
            && let Ok(report) = timeout_at(deadline, worker.reports.recv()).await
        {
            let is_last = matches!(report, Some(Report::Record { record: Record::Guest(GuestEvent::Recalled), .. }));
            self.receive(report).await?;
            if is_last || Instant::now() >= deadline {
                break;
            }
        }
        Ok(())
    }

    /// Changes nothing when it refuses. Gives the message that the request concerns.
    pub(super) async fn apply(&mut self, ask: Ask) -> Result<Option<RowId>> {
        let status = self.ledger.state().status;
        match ask {
            Ask::Send { text, attachments, attended, follows_task, envelope, client_key } => {
                if let Some(key) = &client_key
                    && let Some(first) = self.actors.store.row_id_by_key(self.id, key).await?
                {
                    return Ok(Some(first));
                }
                let message = if follows_task {
                    self.ledger.send_after_task(text, envelope, client_key)?
                } else {
                    self.ledger.send(text, envelope, client_key)?
                };
                self.ledger.attach(attachments);
                self.ledger.note_attendance(attended);
                return Ok(Some(message));
            }
            Ask::RunLoop { text, chunks } => self.listeners.run_loop(&mut self.ledger, text, chunks)?,
            Ask::Enqueue { text, fate } => self.listeners.enqueue(&mut self.ledger, text, fate)?,
            Ask::Dequeue => return Ok(self.ledger.dequeue()),
            Ask::Edit(message, edit) => {
                self.fetch(message).await?;
                self.ledger.edit(message, edit)?;
            }
            Ask::Withdraw(message) => {
                self.fetch(message).await?;
                self.ledger.withdraw(message)?;
            }
            Ask::Stop if !status.is_active() => drop(self.actors.workspaces.end_processes(workspace_of(self.id)).await),
            Ask::Stop => {
                let running = self.halt().await;
                self.ledger.stop(running);
            }
            Ask::Retire => {
                let running = self.halt().await;
                self.capturing = None;
                self.ledger.retire(running);
            }
            Ask::Resume => self.ledger.resume()?,
            Ask::Filled => {
                self.ledger.state().check_not_retired()?;
                if self.ledger.state().phase != Phase::AwaitingUpload {
                    return Err(Slug::InvalidRequest.because("this agent has its files already"));
                }
                self.ledger.advance(Phase::Filled);
            }
            Ask::LateOutput(records) => self.ledger.record_late(&records),
            Ask::CheckpointForFork => {
                self.ledger.begin_checkpoint(CheckpointKind::BeforeFork, "Before a fork".into());
            }
            Ask::CheckpointIfChanged if status.is_active() || self.ledger.state().retired => {}
            Ask::CheckpointIfChanged => self.ledger.begin_checkpoint_between_turns(),
            Ask::Fork { checkpoint, new, task, work } => self.fork(checkpoint, *new, task, work).await?,
            Ask::AttemptsMade => self.ledger.set_attempts_due(false),
            Ask::JobEnded(job) => self.ledger.job_ended(&job),
            Ask::Wake
            | Ask::Leave
            | Ask::Change(..)
            | Ask::Delivered
            | Ask::Recount
            | Ask::Rewind(_)
            | Ask::Sync(_) => {}
        }
        Ok(None)
    }

    /// Loads an old row, which the ledger no longer holds.
    async fn fetch(&mut self, id: RowId) -> Result<()> {
        if !self.ledger.holds(id)
            && let Some(row) = self.actors.store.row(self.id, id).await?
        {
            self.ledger.hold(row);
        }
        Ok(())
    }
}
