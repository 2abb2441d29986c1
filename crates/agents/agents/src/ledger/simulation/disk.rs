//! What the store would hold, and the rules that must be true of it after every commit.

use std::collections::{BTreeMap, HashMap, HashSet};

use towline_harness::Entry;
use towline_model::Part as ReplyPart;
use towline_store::{Commit, ForkSource, HistoryEntry, StoredRow};
use towline_wire::api::{Cursor, Fate, Part, Role, RowId, TextState, ToolState};

use crate::ledger::{AgentState, Ledger, Phase, StoredCheckpoint, Transcript};

#[derive(Default)]
pub(super) struct Disk {
    pub state: Option<AgentState>,
    pub active: bool,
    cursor: Cursor,
    pub rows: BTreeMap<u64, StoredRow>,
    pub keys: HashMap<String, RowId>,
    /// Every entry, on all branches, and the place of the one that each follows.
    pub history: Vec<Entry>,
    parents: Vec<Option<u64>>,
    pub checkpoints: Vec<StoredCheckpoint>,
    pub branches: Vec<String>,
    /// The version that the workspace was last told to go back to.
    pub restore: Option<u64>,
    /// Every message that the model was ever given, in order. No rewind shortens it.
    pub heard: Vec<String>,
}

fn waits(held: &StoredRow) -> bool {
    held.row.metadata.delivery.is_some()
}

impl Disk {
    pub fn restore(&self, seed: u64) -> Ledger {
        let state = self.state.clone().unwrap();
        let needed: Vec<_> = Ledger::needed_rows(&state).collect();
        let rows = self.rows.values().filter(|held| waits(held) || needed.contains(&held.sequence));
        Ledger::restore(seed, state, self.cursor, rows.cloned().collect())
    }

    pub fn messages(&self) -> impl Iterator<Item = &StoredRow> {
        self.rows.values().filter(|held| held.row.role == Role::User)
    }

    pub fn write(&mut self, commit: Commit) {
        assert!(commit.cursor.revision > self.cursor.revision);
        let mut entered = Vec::new();
        let is_rewind = commit.checkpoints.branch.is_some();
        self.write_checkpoints(commit.checkpoints);
        for change in commit.rows {
            assert!(change.revision > self.cursor.revision);
            self.cursor.revision = change.revision;
            let old = self.rows.remove(&change.sequence).map(|held| held.row);
            let had_position = old.as_ref().is_some_and(|old| old.metadata.position.is_some());
            if let Some(old) = old.as_ref().filter(|old| old.role == Role::User && !is_rewind) {
                let mut metadata = old.metadata.clone();
                metadata.checkpoint = change.head.metadata.checkpoint;
                let only_names_its_checkpoint = metadata == change.head.metadata && change.parts.is_empty();
                let settled = old.metadata.position.is_some() || old.metadata.fate == Some(Fate::Withdrawn);
                assert!(
                    (!settled || only_names_its_checkpoint) && old.id == change.head.id,
                    "a final fate changed: {old:?}"
                );
            }
            let mut row = change.head;
            row.parts = old.map_or(Vec::new(), |old| old.parts);
            row.parts.truncate(change.cut_at.unwrap_or(usize::MAX));
            for (place, part) in change.parts {
                if place == row.parts.len() { row.parts.push(part) } else { row.parts[place] = part }
            }
            assert!(!row.parts.is_empty());
            self.keys.extend(change.client_key.map(|key| (key, row.id)));
            let held =
                StoredRow { sequence: change.sequence, revision: change.revision, row, envelope: change.envelope };
            if held.row.role == Role::User && held.row.metadata.position.is_some() && !had_position && !is_rewind {
                entered.push(held.clone());
            }
            self.rows.insert(held.sequence, held);
        }
        let mut said = Vec::new();
        let before = self.state.replace(serde_json::from_str(&commit.state).unwrap());
        for HistoryEntry { place, parent, row, json } in commit.history {
            assert_eq!(place, self.history.len() as u64, "the history only grows");
            let entry: Entry = serde_json::from_str(&json).unwrap();
            match &entry {
                Entry::Message { .. } => said.push((row.unwrap(), entry.text())),
                Entry::Reply { .. } | Entry::Result { .. } => {
                    assert_eq!(self.rows[&row.unwrap()].row.role, Role::Assistant)
                }
                _ => {}
            }
            self.history.push(entry);
            self.parents.push(parent);
        }
        let shown = entered.iter().map(|held| (held.sequence, held.row.text()));
        assert!(said.iter().cloned().eq(shown), "taken, but not word for word");
        self.heard.extend(said.into_iter().map(|(_, text)| text));
        self.cursor = commit.cursor;
        self.active = commit.active;
        self.check_order(before.as_ref(), &entered);
        self.check_rest();
        assert_eq!(self.words_of_the_transcript(), self.words_of_the_history(), "the two conversations differ");
    }

    fn write_checkpoints(&mut self, changes: towline_store::CheckpointChanges) {
        for record in changes.added {
            let place = self.checkpoints.binary_search_by_key(&record.number, |other| other.shown.number).unwrap_err();
            self.checkpoints.insert(place, record.try_into().unwrap());
        }
        for record in changes.moved {
            let place = self.checkpoints.binary_search_by_key(&record.number, |other| other.shown.number).unwrap();
            self.checkpoints[place] = record.try_into().unwrap();
        }
        for (number, is_in) in changes.in_conversation {
            self.checkpoints.iter_mut().find(|other| other.shown.number == number).unwrap().shown.in_conversation =
                is_in;
        }
        if let Some((number, json)) = changes.branch {
            assert_eq!(number, self.branches.len() as u64);
            self.branches.push(json);
        }
        self.restore = changes.restore.or(self.restore);
    }

    pub fn transcript(&self, target: &StoredCheckpoint) -> Transcript {
        let head = |mut held: StoredRow| {
            let parts = std::mem::take(&mut held.row.parts).len() as u64;
            (held, parts)
        };
        let branches =
            self.branches[target.moment.branch as usize..].iter().map(|json| serde_json::from_str(json).unwrap());
        Transcript::new(self.rows.values().cloned().map(head).collect(), &target.moment, &branches.collect::<Vec<_>>())
    }

    /// What the store copies for a fork, before the fork's first commit.
    pub fn copy(&self, source: &ForkSource) -> Self {
        let end = source.history_end as usize;
        let is_copied = |checkpoint: &&StoredCheckpoint| source.checkpoints.contains(&checkpoint.shown.number);
        Self {
            rows: source.rows.iter().map(|row| (*row, self.rows[row].clone())).collect(),
            history: self.history[..end].to_vec(),
            parents: self.parents[..end].to_vec(),
            checkpoints: self.checkpoints.iter().filter(is_copied).cloned().collect(),
            branches: self.branches.clone(),
            ..Self::default()
        }
    }

    /// The parts of the rows that have a position, in its order.
    pub fn conversation(&self) -> Vec<(Role, &Part)> {
        let mut rows: Vec<_> =
            self.rows.values().filter_map(|held| Some((held.row.metadata.position?, &held.row))).collect();
        rows.sort_by_key(|(position, _)| *position);
        assert!(
            rows.iter().map(|(position, _)| *position).eq(1..=rows.len() as u64),
            "positions are doubled or missing"
        );
        rows.into_iter().flat_map(|(_, row)| row.parts.iter().map(|part| (row.role, part))).collect()
    }

    /// The entries of the present conversation, with those that a summary stands for.
    pub fn entries(&self) -> Vec<&Entry> {
        let last = self.state.as_ref().unwrap().history().end.checked_sub(1);
        let places: Vec<_> = std::iter::successors(last, |place| self.parents[*place as usize]).collect();
        places.into_iter().rev().map(|place| &self.history[place as usize]).collect()
    }

    /// The messages and the ids of the calls.
    fn words_of_the_transcript(&self) -> Vec<String> {
        let word = |(role, part): (Role, &Part)| match part {
            Part::Text { text, .. } if role == Role::User => Some(text.clone()),
            Part::Tool(call) => Some(call.tool_call_id.clone()),
            _ => None,
        };
        self.conversation().into_iter().filter_map(word).collect()
    }

    fn words_of_the_history(&self) -> Vec<String> {
        let id = |part: &ReplyPart| if let ReplyPart::ToolCall(call) = part { Some(call.id.clone()) } else { None };
        let words = |entry: &Entry| match entry {
            Entry::Message { .. } => vec![entry.text()],
            Entry::Reply { parts, .. } => parts.iter().filter_map(id).collect(),
            _ => Vec::new(),
        };
        self.entries().into_iter().flat_map(words).collect()
    }

    fn check_order(&self, before: Option<&AgentState>, entered: &[StoredRow]) {
        let now = self.state.as_ref().unwrap();
        let opener = before.and_then(|before| before.opener);
        let first_steer = self.messages().find(|held| waits(held) && held.envelope.steer);
        if now.opener.is_some() && now.opener != opener {
            let first = first_steer
                .filter(|_| now.phase == Phase::Ready && now.history_len > 0)
                .or(self.messages().find(|held| waits(held)));
            assert_eq!(now.opener, first.map(|held| held.sequence), "the wrong message is to open the turn");
        }
        assert!(entered.is_empty() || first_steer.is_none(), "a steer was left behind");
        for held in entered.iter().filter(|held| !held.envelope.steer) {
            let alone = Some(held.sequence) == opener && before.is_some_and(|before| before.turn.is_none());
            assert!(alone, "a queued message joined a turn");
        }
    }

    fn check_rest(&self) {
        let state = self.state.as_ref().unwrap();
        let due = state.turn.is_some() || self.messages().any(waits);
        assert_eq!(
            (state.status.is_active(), self.active),
            (due, due || !state.checkpoints.pending.is_empty()),
            "idle with work, or busy with none"
        );
        assert!(!(state.retired && due));
        for metadata in self.messages().map(|held| &held.row.metadata) {
            let states = [metadata.delivery.is_some(), metadata.position.is_some(), metadata.fate.is_some()];
            assert_eq!(states.iter().filter(|state| **state).count(), 1, "{metadata:?}");
        }
        if state.turn.is_none() {
            self.check_calls_are_answered();
            let unfinished = self.rows.values().flat_map(|held| &held.row.parts).find(|part| match part {
                Part::Text { state, .. } | Part::Reasoning { state, .. } => *state == Some(TextState::Streaming),
                Part::Tool(call) => call.state == ToolState::InputAvailable,
                _ => false,
            });
            assert_eq!(unfinished, None);
        }
    }

    /// What a provider demands: each call has one result, directly after its reply.
    pub fn check_calls_are_answered(&self) {
        let mut open = HashSet::new();
        for entry in self.entries() {
            match entry {
                Entry::Result { id, .. } => assert!(open.remove(id), "{id} has a result too many"),
                _ => assert!(open.is_empty(), "{open:?} has no result"),
            }
            if let Entry::Reply { parts, .. } = entry {
                open.extend(
                    parts
                        .iter()
                        .filter_map(|part| if let ReplyPart::ToolCall(call) = part { Some(&call.id) } else { None }),
                );
            }
        }
        assert!(open.is_empty(), "{open:?} has no result");
    }
}
