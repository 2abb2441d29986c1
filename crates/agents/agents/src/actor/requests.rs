//! What each request does to the ledger.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use towline_harness::{GuestCommand, GuestEvent, Record};
use towline_store::Envelope;
use towline_wire::api::{RowId, Slug, Status};
use towline_wire::channel::Fate;

use super::{Actor, Ask, Report};
use crate::ledger::Phase;
use crate::{Result, unavailable};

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
        while let Some(worker) = &mut self.worker
            && let Ok(report) = timeout_at(deadline, worker.reports.recv()).await
        {
            let is_last = matches!(report, Some(Report::Record { record: Record::Guest(GuestEvent::Recalled), .. }));
            self.hear(report).await?;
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
            Ask::Send { text, envelope, client_key } => {
                if let Some(key) = &client_key
                    && let Some(first) = self.shared.store.row_id_by_key(self.id, key).await.map_err(unavailable)?
                {
                    return Ok(Some(first));
                }
                return self.ledger.send(text, envelope, client_key).map(Some);
            }
            Ask::RunLoop { chunks, .. } if status == Status::Running => {
                drop(chunks.try_send(Err(towline_harness::busy())))
            }
            Ask::RunLoop { text, chunks } => {
                let prompt = self.ledger.send(text, Envelope::default(), None)?;
                self.listeners.follow(prompt, chunks);
            }
            Ask::Enqueue { text, fate } if status == Status::Running => {
                let message = self.ledger.send(text, Envelope { steer: true, by_channel: true }, None)?;
                self.listeners.fates.insert(message, fate);
            }
            Ask::Enqueue { fate, .. } => {
                self.ledger.check_ready()?;
                fate.send(Fate::Missed).ok();
            }
            Ask::Dequeue => return Ok(self.ledger.dequeue()),
            Ask::Edit(message, edit) => {
                self.fetch(message).await?;
                self.ledger.edit(message, edit)?;
            }
            Ask::Withdraw(message) => {
                self.fetch(message).await?;
                self.ledger.withdraw(message)?;
            }
            Ask::Stop if !status.is_active() => self.shared.fleet.end_processes(&self.id.to_string()).await,
            Ask::Stop => {
                let running = self.halt().await;
                self.ledger.stop(running);
            }
            Ask::Retire => {
                let running = self.halt().await;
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
            Ask::Wake | Ask::Leave => {}
        }
        Ok(None)
    }

    /// The ledger holds only the rows that are in play.
    async fn fetch(&mut self, id: RowId) -> Result<()> {
        if !self.ledger.holds(id)
            && let Some(row) = self.shared.store.row(self.id, id).await.map_err(unavailable)?
        {
            self.ledger.hold(row);
        }
        Ok(())
    }
}
