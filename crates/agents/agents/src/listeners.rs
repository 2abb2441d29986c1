//! The channel protocol's `run` and `enqueue` on a ledger, and their answers, which follow what has been committed.

use std::collections::HashMap;

use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};
use towline_harness::Record;
use towline_refusal::Result;
use towline_store::Envelope;
use towline_wire::api::{self, Row, RowId, Status, TurnId};
use towline_wire::channel::Fate;
use towline_wire::{Chunk, Failure};

use crate::ledger::{AgentState, Ledger};

/// A durable agent does not wait for a reader. One that is this far behind is let go.
pub(crate) const UNSENT_CHUNKS_MAX: usize = 4096;

pub(crate) type ChunkSender = mpsc::Sender<std::result::Result<Bytes, Failure>>;
pub(crate) type FateSender = oneshot::Sender<Fate>;

#[derive(Default)]
pub(crate) struct Listeners {
    running: Option<Loop>,
    fates: HashMap<RowId, FateSender>,
}

struct Loop {
    prompt: RowId,
    /// Known once the prompt has been taken.
    turn: Option<TurnId>,
    /// The position of the last message that entered the turn. A row can change again after that.
    position: Option<u64>,
    chunks: ChunkSender,
}

impl Listeners {
    /// Opens a turn, whose chunks go to `chunks`.
    pub fn run_loop(&mut self, ledger: &mut Ledger, text: String, chunks: ChunkSender) -> Result<()> {
        if ledger.state().status == Status::Running {
            chunks.try_send(Err(towline_harness::busy())).ok();
        } else {
            let prompt = ledger.send(text, Envelope::default(), None)?;
            self.running = Some(Loop { prompt, turn: None, position: None, chunks });
        }
        Ok(())
    }

    /// Adds a message to the running turn. With none running, it is missed.
    pub fn enqueue(&mut self, ledger: &mut Ledger, text: String, fate: FateSender) -> Result<()> {
        if ledger.state().status == Status::Running {
            self.fates.insert(ledger.send(text, Envelope { steer: true, by_channel: true }, None)?, fate);
        } else {
            ledger.check_ready()?;
            fate.send(Fate::Missed).ok();
        }
        Ok(())
    }

    /// `changed` are the sequences of the commit's rows.
    pub fn committed(&mut self, ledger: &Ledger, changed: impl Iterator<Item = u64>) {
        changed.for_each(|sequence| self.changed(ledger.row(sequence)));
        self.end_if_over(ledger.state());
    }

    /// Ends the loop's channel with no failure, when its container's end will be reported instead.
    pub fn end_loop(&mut self) {
        self.running = None;
    }

    /// Whether a channel is sent each record.
    pub fn has_loop(&self) -> bool {
        self.running.is_some()
    }

    pub fn recorded(&mut self, record: &Record) {
        if self.running.is_some() {
            record.chunks().iter().for_each(|chunk| self.send(chunk));
        }
    }

    fn changed(&mut self, row: &Row) {
        let fate = match row.metadata.fate {
            _ if row.role != api::Role::User || row.metadata.delivery.is_some() => return,
            None => Fate::Delivered,
            Some(api::Fate::Withdrawn) => Fate::Dequeued,
            Some(api::Fate::Missed | api::Fate::Rewound) => Fate::Missed,
        };
        match &mut self.running {
            Some(running) if running.prompt == row.id && fate == Fate::Dequeued => {
                self.fail(Failure::new("cancelled", "the loop's prompt was withdrawn"));
            }
            Some(running) if running.prompt == row.id => running.turn = row.metadata.turn_id,
            Some(running) if row.metadata.position > running.position => {
                running.position = row.metadata.position;
                self.send(&Chunk::User { prompt: row.text() });
            }
            _ => {}
        }
        if let Some(waiting) = self.fates.remove(&row.id) {
            waiting.send(fate).ok();
        }
    }

    /// Ends the loop's channel if its turn is over.
    fn end_if_over(&mut self, state: &AgentState) {
        let Some(running) = &self.running else { return };
        let goes_on = match running.turn {
            Some(turn) => state.turn.as_ref().is_some_and(|open| open.id == turn),
            None => state.status.is_active(),
        };
        match &state.last {
            _ if goes_on => {}
            Some(last) if last.status == Status::Completed => self.running = None,
            last => self.fail(match last.as_ref().and_then(|last| last.failure.as_ref()) {
                Some(failure) => Failure::new(&failure.reason.to_string(), &failure.message),
                None => Failure::new("cancelled", "the turn was stopped"),
            }),
        }
    }

    fn send(&mut self, chunk: &Chunk) {
        let Some(running) = &self.running else { return };
        // The last place is kept for an error.
        if running.chunks.capacity() <= 1 || running.chunks.try_send(Ok(chunk.encode())).is_err() {
            self.fail(Failure::new(
                "too-slow",
                "this reader fell behind: the turn goes on, and its transcript is whole",
            ));
        }
    }

    fn fail(&mut self, failure: Failure) {
        if let Some(running) = self.running.take() {
            running.chunks.try_send(Err(failure)).ok();
        }
    }
}

impl Drop for Listeners {
    fn drop(&mut self) {
        self.fail(Failure::new("unavailable", "the turn was interrupted: its transcript tells how it goes on"));
    }
}
