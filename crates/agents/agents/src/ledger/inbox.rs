//! Messages that wait: sending, editing, withdrawing, missing and putting back.

use towline_refusal::still_starting;
use towline_store::{Envelope, StoredRow};
use towline_wire::api::{Attachment, Delivery, Edit, Fate, Metadata, Part, Refusal, Role, Row, RowId, Slug, Status};

use super::{Ledger, Phase};

const WAITING_MESSAGES_MAX: usize = 1_000;
/// A container of the channel protocol takes far longer messages than a hosted agent.
const WAITING_BYTES_MAX: usize = 16 << 20;

fn delivery(envelope: Envelope) -> Delivery {
    if envelope.steer { Delivery::Steer } else { Delivery::Queue }
}

impl Ledger {
    pub fn send(&mut self, text: String, envelope: Envelope, client_key: Option<String>) -> Result<RowId, Refusal> {
        self.check_ready()?;
        self.check_room(&text, envelope)?;
        Ok(self.accept(text, envelope, client_key))
    }

    /// For a message that was written while the agent was starting. If that start has been stopped or has failed, the
    /// message is missed as the task was. Otherwise it would begin the start again, and run without the task.
    pub fn send_after_task(
        &mut self,
        text: String,
        envelope: Envelope,
        client_key: Option<String>,
    ) -> Result<RowId, Refusal> {
        self.state.check_not_retired()?;
        self.check_room(&text, envelope)?;
        let is_task_missed =
            self.state.history_len == 0 && !self.status().is_active() && !self.state.resumable.is_empty();
        let id = self.accept(text, envelope, client_key);
        if is_task_missed {
            self.miss_waiting();
        }
        Ok(id)
    }

    fn check_room(&self, text: &str, envelope: Envelope) -> Result<(), Refusal> {
        let is_full = self.rows.waiting().count() >= WAITING_MESSAGES_MAX;
        let bytes = |held: &StoredRow| if let [Part::Text { text, .. }] = &held.row.parts[..] { text.len() } else { 0 };
        if envelope.by_channel
            && (is_full || self.rows.waiting().map(bytes).sum::<usize>() + text.len() > WAITING_BYTES_MAX)
        {
            return Err(Slug::TooMany.because("the loop's inbox is full: dequeue, or wait for it to be taken"));
        }
        if is_full {
            return Err(Slug::TooMany.because(format!(
                "{WAITING_MESSAGES_MAX} messages are waiting: withdraw some, or let the agent take them"
            )));
        }
        Ok(())
    }

    pub fn check_ready(&self) -> Result<(), Refusal> {
        self.state.check_not_retired()?;
        if self.status() == Status::Starting {
            return Err(still_starting());
        }
        Ok(())
    }

    pub(super) fn accept(&mut self, text: String, envelope: Envelope, client_key: Option<String>) -> RowId {
        let id = RowId(self.new_id());
        let mut metadata = Metadata::default();
        metadata.delivery = Some(delivery(envelope));
        metadata.client_key.clone_from(&client_key);
        let row = Row { id, role: Role::User, metadata, parts: vec![Part::Text { text, state: None }] };
        self.rows.add(row, envelope, client_key);
        id
    }

    /// Adds files to the newest row, which is a message that has just been accepted.
    pub fn attach(&mut self, attachments: Vec<Attachment>) {
        attachments
            .into_iter()
            .for_each(|attachment| self.rows.push(self.rows.cursor.sequence, Part::File(attachment)));
    }

    pub fn note_attendance(&mut self, attended: bool) {
        self.state.is_attended |= attended;
    }

    pub fn holds(&self, id: RowId) -> bool {
        self.rows.find(id).is_some()
    }

    fn message(&self, id: RowId) -> Result<&StoredRow, Refusal> {
        let message = self.rows.find(id).filter(|held| held.row.role == Role::User);
        let message = message.ok_or_else(|| Slug::NotFound.because("this agent has no such message"))?;
        // A later rewind can bring a rewound message back, as the model read it.
        let metadata = &message.row.metadata;
        if metadata.position.is_some() || metadata.fate == Some(Fate::Rewound) || self.is_handed(Some(id)) {
            return Err(Slug::MessageSettled.because("the agent has already taken this message: send another"));
        }
        Ok(message)
    }

    pub fn edit(&mut self, id: RowId, edit: Edit) -> Result<(), Refusal> {
        let message = self.message(id)?;
        let sequence = message.sequence;
        let fate = message.row.metadata.fate;
        if fate == Some(Fate::Withdrawn) {
            return Err(Slug::MessageSettled.because("this message was withdrawn: send another"));
        }
        if let Some(text) = edit.text {
            *self.rows.part(sequence, 0) = Part::Text { text, state: None };
        }
        if let Some(delivery) = edit.delivery {
            self.rows.envelope(sequence).steer = delivery == Delivery::Steer;
            self.rows.metadata(sequence).delivery = fate.is_none().then_some(delivery);
        }
        Ok(())
    }

    pub fn withdraw(&mut self, id: RowId) -> Result<(), Refusal> {
        let message = self.message(id)?;
        if message.row.metadata.fate != Some(Fate::Withdrawn) {
            let sequence = message.sequence;
            self.settle(sequence, Fate::Withdrawn);
            self.state.resumable.retain(|missed| *missed != sequence);
        }
        Ok(())
    }

    /// Withdraws what was enqueued by channel, and names the first of it.
    pub fn dequeue(&mut self) -> Option<RowId> {
        let enqueued =
            self.waiting_where(|held| held.envelope.by_channel && !self.handover.handed.contains(&held.sequence));
        enqueued.iter().for_each(|sequence| self.settle(*sequence, Fate::Withdrawn));
        enqueued.first().map(|sequence| self.row(*sequence).id)
    }

    /// Whether a steer waits that may cut a model call or a command short.
    pub fn is_steered(&self) -> bool {
        self.rows.waiting().any(|held| held.envelope.steer && !held.envelope.by_channel)
    }

    pub(super) fn waiting_where(&self, wanted: impl Fn(&StoredRow) -> bool) -> Vec<u64> {
        self.rows.waiting().filter(|held| wanted(held)).map(|held| held.sequence).collect()
    }

    pub(super) fn choose_opener(&mut self) {
        let chosen = self.state.opener;
        let rank = |held: &&StoredRow| (Some(held.sequence) != chosen, !held.envelope.steer);
        let opener = match self.state.phase {
            Phase::Ready if self.state.history_len > 0 => self.rows.waiting().min_by_key(rank),
            // No steer overtakes the task, also when a resume puts both back.
            _ => self.rows.waiting().next(),
        };
        self.state.opener = opener.map(|held| held.sequence).filter(|_| self.state.turn.is_none());
    }

    pub(super) fn miss_waiting(&mut self) {
        for sequence in self.waiting_where(|_| true) {
            self.settle(sequence, Fate::Missed);
            self.state.resumable.push(sequence);
        }
        self.state.resumable.sort_unstable();
    }

    /// Says whether there was any to put back.
    pub(super) fn put_back_missed(&mut self) -> bool {
        let missed = std::mem::take(&mut self.state.resumable);
        for &sequence in &missed {
            let delivery = delivery(self.rows.get(sequence).envelope);
            let metadata = self.rows.metadata(sequence);
            metadata.delivery = Some(delivery);
            metadata.fate = None;
        }
        !missed.is_empty()
    }

    fn settle(&mut self, sequence: u64, fate: Fate) {
        let metadata = self.rows.metadata(sequence);
        metadata.delivery = None;
        metadata.fate = Some(fate);
    }
}
