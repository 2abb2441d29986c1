//! What the store would hold, and the rules that must be true of it after every commit.

use std::collections::{BTreeMap, HashMap, HashSet};

use towline_harness::Entry;
use towline_model::Part as ReplyPart;
use towline_store::{Commit, HistoryEntry, StoredRow};
use towline_wire::api::{Cursor, Fate, Part, Role, RowId, TextState, ToolState};

use crate::ledger::{AgentState, Ledger};

#[derive(Default)]
pub(super) struct Disk {
    pub state: Option<AgentState>,
    pub active: bool,
    cursor: Cursor,
    pub rows: BTreeMap<u64, StoredRow>,
    pub keys: HashMap<String, RowId>,
    pub history: Vec<Entry>,
    /// Every message that the model was ever given, in order.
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
        for change in commit.rows {
            assert!(change.revision > self.cursor.revision);
            self.cursor.revision = change.revision;
            let old = self.rows.remove(&change.sequence).map(|held| held.row);
            if let Some(old) = old.as_ref().filter(|old| old.role == Role::User) {
                let settled = old.metadata.position.is_some() || old.metadata.fate == Some(Fate::Withdrawn);
                assert!(!settled && old.id == change.head.id, "a final fate changed: {old:?}");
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
            if held.row.role == Role::User && held.row.metadata.position.is_some() {
                entered.push(held.clone());
            }
            self.rows.insert(held.sequence, held);
        }
        let mut said = Vec::new();
        for HistoryEntry { place, parent, row, json } in commit.history {
            assert_eq!((place, parent), (self.history.len() as u64, place.checked_sub(1)), "the history only grows");
            let entry: Entry = serde_json::from_str(&json).unwrap();
            match &entry {
                Entry::Message { .. } => said.push((row.unwrap(), entry.text())),
                Entry::Reply { .. } | Entry::Result { .. } => {
                    assert_eq!(self.rows[&row.unwrap()].row.role, Role::Assistant)
                }
                _ => {}
            }
            self.history.push(entry);
        }
        let shown = entered.iter().map(|held| (held.sequence, held.row.text()));
        assert!(said.iter().cloned().eq(shown), "taken, but not word for word");
        self.heard.extend(said.into_iter().map(|(_, text)| text));
        let before = self.state.replace(serde_json::from_str(&commit.state).unwrap());
        self.cursor = commit.cursor;
        self.active = commit.active;
        self.check_order(before.as_ref(), &entered);
        self.check_rest();
    }

    fn check_order(&self, before: Option<&AgentState>, entered: &[StoredRow]) {
        let now = self.state.as_ref().unwrap();
        let opener = before.and_then(|before| before.opener);
        let first_steer = self.messages().find(|held| waits(held) && held.envelope.steer);
        if now.opener.is_some() && now.opener != opener {
            let first = first_steer.or(self.messages().find(|held| waits(held)));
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
        assert_eq!((state.status.is_active(), self.active), (due, due), "idle with work, or busy with none");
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
        for entry in &self.history {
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
