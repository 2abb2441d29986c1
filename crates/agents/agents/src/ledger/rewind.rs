//! Going back to a checkpoint, in this agent or in a new one.

use std::collections::{BTreeSet, HashSet};

use towline_store::{Envelope, ForkSource};
use towline_wire::api::{AgentId, CheckpointKind, Fate, RewindOnly, Row, RowId, Status};

use super::branches::{Branch, Split, Transcript};
use super::checkpoints::label;
use super::state::{AgentState, Checkpoints, Ending, InstanceId, Phase};
use super::{Ledger, StoredCheckpoint};

const FILES_REWOUND: &str = "The user has put the sandbox's files back as they were at an earlier step, and its processes \
have ended. Your conversation was kept, so the files may lack changes that you remember making. Look before you edit.";
const CONVERSATION_REWOUND: &str = "The user has taken this conversation back to an earlier step, but kept the sandbox's \
files as they were, and its processes have ended. So the files may have changes that you do not remember. Look before you edit.";

/// The numbers of the checkpoints in `target`'s conversation. `all` is in the order of numbers.
fn ancestry(target: &StoredCheckpoint, all: &[StoredCheckpoint]) -> BTreeSet<u64> {
    let find = |number| Some(&all[all.binary_search_by_key(&number, |other| other.shown.number).ok()?]);
    std::iter::successors(Some(target), |later| find(later.previous?))
        .map(|checkpoint| checkpoint.shown.number)
        .collect()
}

/// How many of the files that differ the model is told of by name.
const NAMED_FILES_MAX: usize = 30;

/// A rewind, and what the actor has found and done on the way to it.
#[derive(Default)]
pub(crate) struct Rewinding {
    pub only: Option<RewindOnly>,
    pub has_stopped_turn: bool,
    pub has_ended_processes: bool,
    /// With `only`, the project's files that differ between the checkpoint and now.
    pub differing: Vec<String>,
}

fn list_differing(paths: &[String]) -> String {
    let named = paths.iter().take(NAMED_FILES_MAX).map(|path| format!("\n- {:?}", label(path)));
    let named: String = named.collect();
    match paths.len() {
        0 => String::new(),
        1..=NAMED_FILES_MAX => format!(" These files of the project differ:{named}"),
        count => format!(" {count} files of the project differ, among them:{named}"),
    }
}

impl Ledger {
    /// The agent must be idle, with no checkpoint pending, and hold the row that [`Transcript::overgrown`] names.
    pub fn rewind(
        &mut self,
        target: &StoredCheckpoint,
        all: &[StoredCheckpoint],
        transcript: Transcript,
        Rewinding { only, has_stopped_turn, has_ended_processes, differing }: Rewinding,
    ) {
        let number = target.shown.number;
        self.state.unseen_since = None;
        if only != Some(RewindOnly::Conversation) {
            self.checkpoints.restore = Some(target.version);
            self.state.checkpoints.of_files = Some(number);
            self.state.checkpoints.synced = target.synced;
            self.state.check_passed = target.moment.check_passed;
        }
        if only != Some(RewindOnly::Files) {
            let split = self.split_last_row(&transcript, all);
            self.go_back(target, transcript, split);
            if has_stopped_turn {
                // Whoever waits for that turn must not take it for done. A resume goes on from the step.
                let turn = target.moment.turn.filter(|_| target.shown.kind == CheckpointKind::Step);
                self.state.last = Some(Ending { turn, status: Status::Cancelled, failure: None });
            }
            let ancestry = ancestry(target, all);
            let changed =
                all.iter().filter(|other| other.shown.in_conversation != ancestry.contains(&other.shown.number));
            self.checkpoints.in_conversation =
                changed.map(|other| (other.shown.number, !other.shown.in_conversation)).collect();
        }
        self.state.needs_new_session = only.is_some() || !target.moment.guest_can_resume;
        self.state.leftovers_in =
            (has_ended_processes && only.is_none() && number > 0).then_some(InstanceId(uuid::Uuid::nil()));
        self.state.checkpoints.due = only.map(|only| {
            let (note, what) = match only {
                RewindOnly::Files => (FILES_REWOUND, "files"),
                RewindOnly::Conversation => (CONVERSATION_REWOUND, "conversation"),
            };
            self.tell_model(format!("{note}{}", list_differing(&differing)));
            format!("With the {what} of checkpoint {number}")
        });
    }

    /// Moves the parts that came after the moment into a row of their own, outside the conversation. The checkpoints
    /// that follow those parts move with them.
    fn split_last_row(&mut self, transcript: &Transcript, all: &[StoredCheckpoint]) -> Option<Split> {
        let row = transcript.overgrown()?;
        let at = transcript.then.last()?.1;
        let Row { id, role, mut metadata, mut parts } = self.row(row).clone();
        metadata.position = None;
        metadata.fate = Some(Fate::Rewound);
        let tail = Row { id: RowId(self.new_id()), role, metadata, parts: parts.split_off(at as usize) };
        self.rows.cut(row, at as usize);
        for later in all.iter().filter(|other| other.shown.row_id == Some(id) && other.shown.parts > Some(at)) {
            let mut moved = later.clone();
            moved.shown.row_id = Some(tail.id);
            moved.shown.parts = later.shown.parts.map(|parts| parts - at);
            self.checkpoints.moved.push(moved.to_record());
        }
        Some(Split { row, at, tail: self.rows.add(tail, Envelope::default(), None) })
    }

    fn go_back(
        &mut self,
        target: &StoredCheckpoint,
        Transcript { mut heads, now, then }: Transcript,
        split: Option<Split>,
    ) {
        let kept: HashSet<_> = then.iter().map(|(row, _)| *row).collect();
        let common = now.iter().zip(&then).take_while(|(now, then)| now.0 == then.0).count();
        let leaving = now.iter().filter(|(row, _)| !kept.contains(row)).map(|(row, _)| (*row, None));
        let entering = then.iter().zip(1..).skip(common).map(|((row, _), position)| (*row, Some(position)));
        self.state.last_row = then.last().map(|(row, parts)| (heads[row].0.row.id, *parts));
        for (row, position) in leaving.chain(entering) {
            // A fork has only the rows that it keeps.
            let Some((head, _)) = heads.remove(&row) else { continue };
            self.hold(head);
            let metadata = self.rows.metadata(row);
            metadata.position = position;
            metadata.fate = position.is_none().then_some(Fate::Rewound);
        }
        self.rows.seal_by_position();

        let closed = serde_json::to_string(&Branch { rows: now, split }).expect("a branch has string keys");
        let state = &mut self.state;
        self.checkpoints.branch = Some((state.checkpoints.branch, closed));
        state.checkpoints.branch += 1;
        state.checkpoints.in_conversation = Some(target.shown.number);
        state.position = then.len() as u64;
        state.conversation = Some(target.moment.history);
        state.notes.clear();
        state.context = None;
        state.question = None;
        state.last = Some(Ending { turn: None, status: Status::Completed, failure: None });
    }

    /// The ledger of a new, idle agent that is this one as it was at `target`, and what the store must copy for it.
    /// This ledger must hold the row that [`Transcript::overgrown`] names.
    pub fn fork(
        &self,
        parent: AgentId,
        seed: u64,
        target: &StoredCheckpoint,
        all: &[StoredCheckpoint],
        mut transcript: Transcript,
    ) -> (Self, ForkSource) {
        let number = target.shown.number;
        let ancestry = ancestry(target, all);
        let copied = || all.iter().filter(|other| ancestry.contains(&other.shown.number));
        let versions_end =
            copied().filter(|other| !other.is_thinned).map(|other| other.version).fold(target.version, u64::max);
        let mut state = AgentState::new(Phase::Ready);
        state.briefing = self.state.briefing.clone();
        state.history_len = target.moment.history.end;
        state.check_passed = target.moment.check_passed;
        state.needs_new_session = !target.moment.guest_can_resume;
        state.checkpoints = Checkpoints {
            next: number + 1,
            newest: Some(number),
            of_files: Some(number),
            counted_to: versions_end,
            synced: target.synced,
            branch: self.state.checkpoints.branch,
            due: Some(format!("Forked from {:.8}", parent.to_string())),
            ..Checkpoints::default()
        };
        let rows: BTreeSet<_> = transcript.then.iter().map(|(row, _)| *row).collect();
        let mut fork = Self::restore(seed, state, self.rows.cursor, Vec::new());
        if let Some((row, (_, parts))) = transcript.overgrown().zip(transcript.then.last()) {
            fork.hold(self.rows.get(row).clone());
            fork.rows.cut(row, *parts as usize);
        }
        transcript.heads.retain(|row, _| rows.contains(row));
        fork.go_back(target, transcript, None);
        fork.checkpoints.in_conversation =
            copied().filter(|other| !other.shown.in_conversation).map(|other| (other.shown.number, true)).collect();
        let source = ForkSource {
            parent,
            rows: rows.into_iter().collect(),
            history_end: target.moment.history.end,
            checkpoints: ancestry.iter().copied().collect(),
            versions_end,
            version: target.version,
        };
        (fork, source)
    }
}
