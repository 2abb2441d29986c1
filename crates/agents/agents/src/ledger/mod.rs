//! Decides what becomes of an agent's messages and turns. No I/O and no clock; ids come from a seed.
//!
//! The actor calls a method, commits what [`Ledger::seal`] gives, and only then answers or acts. If a commit fails, the
//! ledger is thrown away and restored from the store, exactly as after a crash.

mod attention;
mod branches;
mod calls;
mod check;
mod checkpoints;
mod guest;
mod inbox;
mod jobs;
mod output;
mod record;
mod rewind;
mod rows;
#[cfg(test)]
mod simulation;
mod state;
mod sync;
mod turn;
mod usage;

use std::collections::HashSet;

use towline_harness::Entry;
use towline_store::{CheckpointChanges, Commit, Envelope, HistoryEntry, HistoryRange, StoredRow};
use towline_wire::api::{Cursor, Row, Status};
use uuid::Uuid;

pub(crate) use self::branches::Transcript;
pub(crate) use self::calls::RunningCall;
pub(crate) use self::checkpoints::{Capture, StoredCheckpoint};
use self::guest::Handover;
pub(crate) use self::record::{repository_key, show, state_of, unreadable};
pub(crate) use self::rewind::Rewinding;
use self::rows::Rows;
pub(crate) use self::state::{AgentState, AgentSummary, Briefing, Ending, InstanceId, Phase, WorkCount};
use self::state::{Moment, Turn};

pub(crate) struct Ledger {
    /// The agent's fence when this ledger was restored. Every commit checks it.
    pub fence: u64,
    state: AgentState,
    /// The state as last sealed.
    sealed: Option<AgentState>,
    rows: Rows,
    /// Entries that are not sealed yet.
    history: Vec<HistoryEntry>,
    checkpoints: CheckpointChanges,
    /// The conversation just before the reply whose calls are open.
    before_open_calls: Option<Moment>,
    handover: Handover,
    /// Those of turns, since the last stamp.
    endings: Vec<Ending>,
    /// The length of the streaming part, in UTF-16 units.
    streamed_units: usize,
    ids: fastrand::Rng,
}

impl Ledger {
    pub fn new(seed: u64, phase: Phase, task: String) -> Self {
        let mut ledger = Self::restore(seed, AgentState::new(phase), Cursor::default(), Vec::new());
        ledger.accept(task, Envelope::default(), None);
        ledger
    }

    /// For an agent that has its files, and has had no message yet.
    pub fn idle(seed: u64) -> Self {
        let mut ledger = Self::restore(seed, AgentState::new(Phase::Ready), Cursor::default(), Vec::new());
        ledger.close_turn(Status::Completed, None);
        ledger
    }

    /// `rows` are those that wait, and those that [`Self::needed_rows`] names.
    pub fn restore(seed: u64, state: AgentState, cursor: Cursor, rows: Vec<StoredRow>) -> Self {
        let mut ledger = Self {
            fence: 0,
            history: Vec::new(),
            checkpoints: CheckpointChanges::default(),
            before_open_calls: None,
            sealed: Some(state.clone()),
            state,
            rows: Rows::default(),
            handover: Handover::default(),
            endings: Vec::new(),
            streamed_units: 0,
            ids: fastrand::Rng::with_seed(seed),
        };
        ledger.rows.cursor = cursor;
        rows.into_iter().for_each(|row| ledger.hold(row));
        ledger.find_calls_of_first_release();
        ledger
    }

    pub fn needed_rows(state: &AgentState) -> impl Iterator<Item = u64> {
        let unnumbered = state.checkpoints.pending.iter().flat_map(|pending| pending.messages.iter().copied());
        state.resumable.iter().copied().chain(state.turn.iter().flat_map(Turn::rows)).chain(unnumbered)
    }

    /// Lends the ledger an older row, until the next [`Self::tidy`].
    pub fn hold(&mut self, row: StoredRow) {
        self.rows.hold(row);
    }

    pub fn state(&self) -> &AgentState {
        &self.state
    }

    pub fn cursor(&self) -> Cursor {
        self.rows.cursor
    }

    pub fn row(&self, sequence: u64) -> &Row {
        &self.rows.get(sequence).row
    }

    /// Whether a first start or a turn should be running.
    pub fn has_work(&self) -> bool {
        self.status().is_active() && self.state.phase != Phase::AwaitingUpload
    }

    /// Whether the other attempts can be forked from this agent now.
    pub fn are_attempts_due(&self) -> bool {
        self.state.attempts_due && self.state.checkpoints.newest.is_some()
    }

    pub fn set_attempts_due(&mut self, due: bool) {
        self.state.attempts_due = due;
    }

    fn status(&self) -> Status {
        let due = self.state.turn.is_some() || self.rows.waiting().next().is_some();
        match self.state.phase {
            Phase::Ready if due => Status::Running,
            _ if due => Status::Starting,
            // With no ending, the task was withdrawn.
            _ => self.state.last.as_ref().map_or(Status::Cancelled, |last| last.status),
        }
    }

    /// Whether more has changed than listeners can learn from deltas.
    pub fn is_reshaped(&self) -> bool {
        self.rows.is_reshaped() || self.sealed.as_ref() != Some(&self.state)
    }

    /// All that has changed since the last time, if anything has. Each commit has a revision higher than the last.
    pub fn seal(&mut self) -> Option<Commit> {
        self.endings.clear();
        self.choose_opener();
        self.note_last_row();
        self.state.status = self.status();
        if !self.rows.is_changed() && self.history.is_empty() && !self.is_reshaped() {
            return None;
        }
        let rows = self.rows.seal();
        self.rows.cursor.revision += u64::from(rows.is_empty());
        let before = self.sealed.replace(self.state.clone());
        // This also has its words indexed again. Those of an agent at work always are.
        let is_relisted = before.is_none_or(|before| before.listed() != self.state.listed())
            || !(rows.is_empty() || self.state.status.is_active());
        Some(Commit {
            fence: self.fence,
            state: serde_json::to_string(&self.state).expect("a state has string keys"),
            active: self.has_work() || self.pending_checkpoints() > 0 || self.are_attempts_due(),
            cursor: self.rows.cursor,
            rows,
            history: std::mem::take(&mut self.history),
            checkpoints: std::mem::take(&mut self.checkpoints),
            listed: is_relisted.then(|| self.state.listed()),
            notifications: Vec::new(),
        })
    }

    /// The commit with which a new agent is stored.
    pub fn seal_first(&mut self) -> Commit {
        self.force_commit();
        self.seal().expect("a commit is forced")
    }

    /// Forgets the rows that are settled. Call it after a seal.
    pub fn tidy(&mut self) {
        let needed: HashSet<_> = Self::needed_rows(&self.state).collect();
        self.rows.retain(|held| held.row.metadata.delivery.is_some() || needed.contains(&held.sequence));
    }

    /// Adds an entry to the history. `row` is the transcript row that shows it.
    fn remember(&mut self, entry: &Entry, row: Option<u64>) {
        if *entry == Entry::Retraction {
            self.state.retracted = self.state.turn.as_ref().map(|turn| turn.id);
        }
        let HistoryRange { start, end } = self.state.history();
        let place = self.state.history_len;
        let json = serde_json::to_string(entry).expect("an entry has string keys");
        self.history.push(HistoryEntry { place, parent: end.checked_sub(1), row, json });
        self.state.history_len += 1;
        self.state.conversation =
            Some(HistoryRange { start: if entry.is_summary() { place } else { start }, end: place + 1 });
    }

    fn new_id(&mut self) -> Uuid {
        uuid::Builder::from_random_bytes(self.ids.u128(..).to_le_bytes()).into_uuid()
    }

    fn next_position(&mut self) -> u64 {
        self.state.position += 1;
        self.state.position
    }
}
