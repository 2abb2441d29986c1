//! When a checkpoint is due, and what it records.
//!
//! The ledger begins one at the moment that it stands for. It stays pending until the actor has had the files captured,
//! which happens while the model is called. No tool starts meanwhile, so a crash only delays it.

use serde::{Deserialize, Serialize};
use towline_store::CheckpointRecord;
use towline_versions::Synced;
use towline_wire::api::{Changes, Checkpoint, CheckpointKind, Status};

use super::Ledger;
use super::state::{Moment, PendingCheckpoint, Phase, WorkCount};

const LABEL_CHARS_MAX: usize = 100;

/// A checkpoint as it is stored. A change of shape needs a migration.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredCheckpoint {
    pub shown: Checkpoint,
    /// Of the agent's workspace.
    pub version: u64,
    pub moment: Moment,
    /// The checkpoint before it in its conversation.
    pub previous: Option<u64>,
    /// From the last sync that its files have had.
    pub synced: Option<Synced>,
    /// The size of its work, if that was counted anyway, as at a turn's end.
    pub changes: Option<Changes>,
    /// The store keeps this apart from the JSON, as it does `shown.in_conversation`.
    #[serde(skip)]
    pub is_thinned: bool,
}

impl StoredCheckpoint {
    pub(super) fn to_record(&self) -> CheckpointRecord {
        CheckpointRecord {
            number: self.shown.number,
            last_row: self.shown.row_id,
            in_conversation: self.shown.in_conversation,
            is_thinned: self.is_thinned,
            json: serde_json::to_string(self).expect("a checkpoint has string keys"),
        }
    }
}

impl TryFrom<CheckpointRecord> for StoredCheckpoint {
    type Error = towline_store::Error;

    fn try_from(record: CheckpointRecord) -> Result<Self, Self::Error> {
        let mut checkpoint: Self = serde_json::from_str(&record.json)?;
        checkpoint.shown.in_conversation = record.in_conversation;
        checkpoint.is_thinned = record.is_thinned;
        Ok(checkpoint)
    }
}

/// The workspace's files, safely stored.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Capture {
    pub version: u64,
    /// The version in which the agent was ready for its task.
    pub base: u64,
    /// Since the version that [`super::state::Checkpoints::counted_to`] names.
    pub changed_files: u64,
    pub left_out_bytes: u64,
    /// In epoch milliseconds.
    pub taken_at: u64,
    /// Only between turns, and if the files are not those that were last counted.
    pub work: Option<WorkCount>,
}

/// The first line of `text`, cut to a label's length.
pub(super) fn label(text: &str) -> String {
    let text = text.trim();
    let line: String = text.chars().take_while(|letter| !matches!(letter, '\r' | '\n')).take(LABEL_CHARS_MAX).collect();
    let more = if line.len() < text.len() { "…" } else { "" };
    line.replace(char::is_control, " ") + more
}

impl Ledger {
    /// The conversation as it is now, less what a model call in progress has streamed.
    pub(super) fn moment(&mut self) -> Moment {
        self.note_last_row();
        let state = &self.state;
        let turn = state.turn.as_ref();
        let streaming_from = turn.filter(|turn| turn.row.is_some()).and_then(|turn| turn.attempt_from);
        let has_completed = turn.is_none() && state.last.as_ref().is_some_and(|last| last.status == Status::Completed);
        Moment {
            history: state.history(),
            branch: state.checkpoints.branch,
            position: state.position,
            last_row: state.last_row.map(|(id, parts)| (id, streaming_from.map_or(parts, |from| from as u64))),
            turn: turn.map(|turn| turn.id).or(state.last.as_ref().and_then(|last| last.turn)),
            guest_can_resume: has_completed && !state.needs_new_session,
            check_passed: state.check_passed,
        }
    }

    pub(super) fn note_last_row(&mut self) {
        if let Some(row) = self.rows.at_position(self.state.position).filter(|row| !row.parts.is_empty()) {
            self.state.last_row = Some((row.id, row.parts.len() as u64));
        }
    }

    /// Gives its number.
    pub fn begin_checkpoint(&mut self, kind: CheckpointKind, label: String) -> u64 {
        self.number_pending_checkpoints();
        // No conversation can go on from a call with no result, so such a step is left out.
        let moment = match self.before_open_calls.filter(|_| self.has_open_call()) {
            _ if kind == CheckpointKind::Start => Moment::default(),
            Some(moment) => moment,
            None => self.moment(),
        };
        let checkpoints = &mut self.state.checkpoints;
        let number = checkpoints.take_number();
        checkpoints.pending.push(PendingCheckpoint { number: Some(number), kind, label, moment, messages: Vec::new() });
        number
    }

    /// Begins checkpoint 0, if it is due. An agent from release 0.1.0 also gets one of its present state.
    pub(super) fn begin_first_checkpoint(&mut self) {
        if self.state.phase == Phase::Ready && self.state.checkpoints.next == 0 && !self.state.retired {
            self.begin_checkpoint(CheckpointKind::Start, "Ready for its task".into());
            if self.state.position > 0 {
                self.begin_checkpoint(CheckpointKind::Outside, "As it was when checkpoints began".into());
            }
        }
    }

    /// It is kept only if the files have changed, so it has no number yet.
    pub fn begin_checkpoint_between_turns(&mut self) {
        self.begin_first_checkpoint();
        if let Some(label) = self.state.checkpoints.due.take() {
            self.begin_checkpoint(CheckpointKind::Outside, label);
        } else if self.state.checkpoints.pending.is_empty() {
            let moment = self.moment();
            let label = "Changes between turns".into();
            let pending =
                PendingCheckpoint { number: None, kind: CheckpointKind::Outside, label, moment, messages: Vec::new() };
            self.state.checkpoints.pending.push(pending);
        }
    }

    /// The checkpoint to rewind to in order to undo the message with this sequence, which is entering now.
    pub(super) fn checkpoint_before(&mut self, message: u64) -> Option<u64> {
        let checkpoints = &mut self.state.checkpoints;
        match checkpoints.pending.last_mut() {
            Some(PendingCheckpoint { number: Some(number), .. }) => Some(*number),
            Some(unnumbered) => {
                unnumbered.messages.push(message);
                checkpoints.in_conversation
            }
            None => checkpoints.in_conversation,
        }
    }

    fn number_pending_checkpoints(&mut self) {
        let Some(index) = self.state.checkpoints.pending.iter().position(|pending| pending.number.is_none()) else {
            return;
        };
        let number = Some(self.state.checkpoints.take_number());
        let pending = &mut self.state.checkpoints.pending[index];
        pending.number = number;
        for message in std::mem::take(&mut pending.messages) {
            self.rows.metadata(message).checkpoint = number;
        }
    }

    pub fn pending_checkpoints(&self) -> usize {
        self.state.checkpoints.pending.len()
    }

    /// Completes the first `count` pending checkpoints: those that had begun when the capture did.
    pub fn complete_checkpoints(&mut self, count: usize, mut capture: Capture) {
        if let Some(work) = capture.work {
            self.state.work = work;
        }
        if capture.changed_files > 0 {
            self.number_pending_checkpoints();
        }
        let count = count.min(self.pending_checkpoints());
        for pending in self.state.checkpoints.pending.drain(..count).collect::<Vec<_>>() {
            if pending.kind == CheckpointKind::Start {
                self.add_checkpoint(
                    pending,
                    Capture { version: capture.base, taken_at: capture.taken_at, ..Capture::default() },
                );
            } else if pending.number.is_some() {
                self.add_checkpoint(pending, capture);
                capture = Capture { changed_files: 0, left_out_bytes: 0, ..capture };
            }
        }
    }

    fn add_checkpoint(&mut self, pending: PendingCheckpoint, capture: Capture) {
        let PendingCheckpoint { number: Some(number), kind, label, moment, .. } = pending else { return };
        let checkpoints = &mut self.state.checkpoints;
        let mut shown = Checkpoint::default();
        shown.number = number;
        shown.label = label;
        shown.kind = kind;
        shown.changed_files = capture.changed_files;
        shown.left_out_bytes = Some(capture.left_out_bytes).filter(|bytes| *bytes > 0);
        shown.created_at = capture.taken_at;
        shown.row_id = moment.last_row.map(|(id, _)| id);
        shown.parts = moment.last_row.map(|(_, parts)| parts);
        shown.turn_id = moment.turn;
        shown.parent = checkpoints.of_files;
        // What was found after a crash is only kept, and nothing goes on from it.
        shown.in_conversation = kind != CheckpointKind::Recovered;
        let stored = StoredCheckpoint {
            shown,
            version: capture.version,
            moment,
            previous: checkpoints.in_conversation,
            synced: checkpoints.synced,
            changes: self.state.work.changes.filter(|_| self.state.work.version == Some(capture.version)),
            is_thinned: false,
        };
        if stored.shown.in_conversation {
            checkpoints.in_conversation = Some(number);
            checkpoints.of_files = Some(number);
        }
        checkpoints.newest = checkpoints.newest.max(Some(number));
        checkpoints.counted_to = checkpoints.counted_to.max(capture.version);
        self.checkpoints.added.push(stored.to_record());
    }

    /// Gives up the pending checkpoints. Their numbers stay unused, except 0, which is tried again.
    pub fn abandon_checkpoints(&mut self) {
        let checkpoints = &mut self.state.checkpoints;
        checkpoints.pending.clear();
        if checkpoints.newest.is_none() {
            checkpoints.next = 0;
        }
    }

    /// The files could not be captured. The turn goes on, and its transcript says so once.
    pub fn checkpoints_failed(&mut self, cause: &str) {
        self.abandon_checkpoints();
        if self.state.turn.as_mut().is_some_and(|turn| !std::mem::replace(&mut turn.lacks_checkpoints, true)) {
            self.notice(
                "checkpoint",
                format!("A checkpoint could not be made, so this step cannot be rewound to: {cause}"),
            );
        }
    }

    /// The workspace was restored at the time `at`, after a crash that may have cost it writes. `found` is how it was
    /// found. The same recovery may be reported again and again.
    pub fn note_recovery(&mut self, at: u64, found: Capture) {
        if self.state.recovered_at.replace(at) == Some(at) {
            return;
        }
        let newest = self.state.checkpoints.newest.unwrap_or_default();
        self.tell_model(format!(
            "The sandbox crashed or lost power, and its processes have ended. Its files have been put back as they were \
             last saved. What you did after checkpoint {newest} may be gone, which means the changes of your last step: \
             check them before you rely on them."
        ));
        self.state.leftovers_in = None;
        if found.changed_files > 0 {
            self.number_pending_checkpoints();
            let moment = self.moment();
            let number = Some(self.state.checkpoints.take_number());
            let label = "The files as they were found after a crash".into();
            self.add_checkpoint(
                PendingCheckpoint { number, kind: CheckpointKind::Recovered, label, moment, messages: Vec::new() },
                found,
            );
        }
    }

    /// Before its next call.
    pub(super) fn tell_model(&mut self, note: String) {
        if !self.state.notes.contains(&note) {
            self.state.notes.push(note);
        }
    }
}
