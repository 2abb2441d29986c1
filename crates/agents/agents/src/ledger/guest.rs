//! A guest's turn. Its steers are handed over while they still wait, and enter the conversation at its receipt.

use std::collections::BTreeSet;

use towline_harness::{Entry, GuestCommand, GuestEvent, Record};
use towline_model::Part;
use towline_store::Envelope;
use towline_wire::api::{RowId, Status};

use super::state::{CallState, Turn};
use super::{Ledger, RunningCall};

/// Not stored: a guest does not outlive the server, and neither does what it holds.
#[derive(Default)]
pub(super) struct Handover {
    listening: bool,
    pub has_output: bool,
    /// The sequences of the waiting messages that the guest holds.
    pub handed: BTreeSet<u64>,
}

impl Ledger {
    /// The steers that the guest does not hold yet.
    pub fn hand_over(&mut self) -> Vec<GuestCommand> {
        let Handover { listening, handed, .. } = &self.handover;
        let due = self.waiting_where(|held| *listening && held.envelope.steer && !handed.contains(&held.sequence));
        self.handover.handed.extend(&due);
        let steers = due.iter().map(|sequence| self.rows.get(*sequence));
        steers
            .map(|held| GuestCommand::Steer {
                message: held.row.id,
                text: held.row.text(),
                attachments: held.row.attachments().cloned().collect(),
                cuts: !held.envelope.by_channel,
            })
            .collect()
    }

    /// Whether the guest holds this message, or with `None`, any that was enqueued by channel.
    pub fn is_handed(&self, message: Option<RowId>) -> bool {
        let mut handed = self.handover.handed.iter().map(|sequence| self.rows.get(*sequence));
        handed.any(|held| message.map_or(held.envelope.by_channel, |message| held.row.id == message))
    }

    fn take_back(&mut self, message: RowId) -> Option<u64> {
        let sequence = self.rows.find(message)?.sequence;
        self.handover.handed.take(&sequence)
    }

    pub(super) fn guest_event(&mut self, guest_event: &GuestEvent) {
        match guest_event {
            GuestEvent::Listening(listening) => self.handover.listening = *listening,
            GuestEvent::Acknowledged => self.acknowledge(""),
            GuestEvent::Output(parts) => {
                self.reply(parts, CallState::RunningInGuest);
                self.turn().interruptions = 0;
                self.handover.has_output = true;
                self.state.needs_new_session = false;
            }
            GuestEvent::Result { id, result } => self.show_result(id, result),
            GuestEvent::Receipt { message, text, acknowledged } => {
                let sequence = message.and_then(|message| self.take_back(message)).unwrap_or_else(|| {
                    self.accept(text.clone(), Envelope::default(), None);
                    self.rows.cursor.sequence
                });
                self.enter(sequence, false);
                if *acknowledged {
                    self.acknowledge("");
                }
            }
            GuestEvent::Returned(message) => drop(self.take_back(*message)),
            GuestEvent::Notice(text) => self.notice("agent", text.clone()),
            GuestEvent::Ended { answer } => {
                self.answer_calls(RunningCall::Unknown, "the agent gave no result");
                self.acknowledge(answer);
                self.state.leftovers_in = None;
                self.state.needs_new_session = false;
                // A note is a failed check, with which the guest is prompted again.
                match self.turn().note {
                    Some(_) => self.handover = Handover::default(),
                    None => self.close_turn(Status::Completed, None),
                }
            }
            GuestEvent::Context(context) => self.state.context = Some(*context),
            GuestEvent::Recalled | GuestEvent::Usage(_) | GuestEvent::Estimated(_) => {}
        }
    }

    /// Output that has come after its turn gets a row of its own in that turn, even if the next has opened meanwhile.
    pub fn record_late(&mut self, records: &[Record]) {
        let Some(id) = self.state.last.as_ref().and_then(|last| last.turn) else { return };
        let open = self.state.turn.replace(Turn::new(id));
        for record in records {
            self.record(record);
        }
        self.answer_calls(RunningCall::Unknown, "the agent gave no result");
        self.state.turn = open;
    }

    /// Records that the guest has every message so far.
    fn acknowledge(&mut self, answer: &str) {
        let parts = Vec::from_iter((!answer.is_empty()).then(|| Part::Text { text: answer.into() }));
        let row = self.turn().row;
        self.remember(&Entry::reply(parts), row);
    }
}
