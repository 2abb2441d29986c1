//! What each request does to the ledger.

use towline_store::Envelope;
use towline_wire::api::{RowId, Slug, Status};
use towline_wire::channel::Fate;

use super::{Ask, Owner};
use crate::ledger::Phase;
use crate::{Result, unavailable};

impl Owner {
    /// Changes nothing when it refuses. Gives the message that the request concerns.
    pub(super) async fn apply(&mut self, ask: Ask) -> Result<Option<RowId>> {
        let status = self.ledger.standing().status;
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
                drop(chunks.try_send(Err(towline_agent::busy())))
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
                self.ledger.standing().check_not_retired()?;
                if self.ledger.standing().phase != Phase::AwaitingUpload {
                    return Err(Slug::InvalidRequest.because("this agent has its files already"));
                }
                self.ledger.advance(Phase::Filled);
            }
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
