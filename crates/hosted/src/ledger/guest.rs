//! A guest's turn. Its steers are handed over while they still wait, and enter the conversation at its receipt.

use std::collections::BTreeSet;

use towline_agent::{Deed, Entry, Order, Record};
use towline_model::Part;
use towline_store::Envelope;
use towline_wire::api::{RowId, Status};

use super::standing::Turn;
use super::{Ledger, RunningCall};

/// Not stored: a guest does not outlive the server, and neither does what it holds.
#[derive(Default)]
pub(super) struct Handover {
    listening: bool,
    /// The sequences of the waiting messages that the guest holds.
    pub handed: BTreeSet<u64>,
}

impl Ledger {
    /// The steers that the guest does not hold yet.
    pub fn hand_over(&mut self) -> Vec<Order> {
        let Handover { listening, handed } = &self.handover;
        let due = self.waiting_where(|held| *listening && held.envelope.steer && !handed.contains(&held.sequence));
        self.handover.handed.extend(&due);
        let steers = due.iter().map(|sequence| self.rows.get(*sequence));
        steers
            .map(|held| Order::Steer { message: held.row.id, text: held.row.text(), cuts: !held.envelope.by_channel })
            .collect()
    }

    /// With `None`, whether any message that was enqueued by channel is.
    pub fn is_handed(&self, message: Option<RowId>) -> bool {
        let mut handed = self.handover.handed.iter().map(|sequence| self.rows.get(*sequence));
        handed.any(|held| message.map_or(held.envelope.by_channel, |message| held.row.id == message))
    }

    fn take_back(&mut self, message: RowId) -> Option<u64> {
        let sequence = self.rows.find(message)?.sequence;
        self.handover.handed.take(&sequence)
    }

    pub(super) fn deed(&mut self, deed: &Deed) {
        match deed {
            Deed::Listening(listening) => self.handover.listening = *listening,
            Deed::Acknowledged => self.acknowledge(""),
            Deed::Output(parts) => {
                self.reply(parts);
                let turn = self.turn();
                (turn.interruptions, turn.side_by_side) = (0, true);
            }
            Deed::Result { id, result } => self.show_result(id, result),
            Deed::Receipt { message, text, acknowledged } => {
                let sequence = message.and_then(|message| self.take_back(message)).unwrap_or_else(|| {
                    self.accept(text.clone(), Envelope::default(), None);
                    self.rows.cursor.sequence
                });
                let entry = self.enter(sequence, false);
                self.remember(&entry);
                if *acknowledged {
                    self.acknowledge("");
                }
            }
            Deed::Returned(message) => drop(self.take_back(*message)),
            Deed::Notice(text) => self.notice("agent", text.clone()),
            Deed::Ended { answer } => {
                self.answer_calls(RunningCall::Unknown, "the agent gave no result");
                self.acknowledge(answer);
                self.standing.leftovers_in = None;
                self.close_turn(Status::Completed, None);
            }
            Deed::Recalled | Deed::Usage(_) | Deed::Estimated(_) => {}
        }
    }

    /// Output that has come after its turn gets a row of its own in that turn, even if the next has opened meanwhile.
    pub fn record_late(&mut self, records: &[Record]) {
        let Some(id) = self.standing.last.as_ref().and_then(|last| last.turn) else { return };
        let open = self.standing.turn.replace(Turn::new(id));
        for record in records {
            self.record(record);
        }
        self.answer_calls(RunningCall::Unknown, "the agent gave no result");
        self.standing.turn = open;
    }

    fn acknowledge(&mut self, answer: &str) {
        let parts = Vec::from_iter((!answer.is_empty()).then(|| Part::Text { text: answer.into() }));
        self.remember(&Entry::reply(parts));
    }
}
