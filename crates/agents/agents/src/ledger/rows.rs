//! The rows that can still change, and what has changed in them since the last commit.

use std::collections::{BTreeMap, BTreeSet};

use towline_store::{Envelope, RowChange, StoredRow};
use towline_wire::api::{Cursor, Metadata, Part, Row, RowId};

#[derive(Default)]
pub(super) struct Rows {
    held: BTreeMap<u64, StoredRow>,
    changed: BTreeMap<u64, Change>,
    by_position: bool,
    pub cursor: Cursor,
}

#[derive(Default)]
struct Change {
    places: BTreeSet<usize>,
    cut_at: Option<usize>,
    client_key: Option<String>,
    /// False while all that has happened is that a streaming part grew.
    reshaped: bool,
}

impl Rows {
    pub fn hold(&mut self, row: StoredRow) {
        self.held.entry(row.sequence).or_insert(row);
    }

    /// Lets go of the rows that `keep` does not name. Call it only with nothing uncommitted.
    pub fn retain(&mut self, keep: impl Fn(&StoredRow) -> bool) {
        self.held.retain(|_, row| keep(row));
    }

    pub fn get(&self, sequence: u64) -> &StoredRow {
        &self.held[&sequence]
    }

    pub fn find(&self, id: RowId) -> Option<&StoredRow> {
        self.held.values().find(|held| held.row.id == id)
    }

    pub fn at_position(&self, position: u64) -> Option<&Row> {
        self.held.values().map(|held| &held.row).rfind(|row| row.metadata.position == Some(position))
    }

    /// The messages that wait, in the order sent.
    pub fn waiting(&self) -> impl Iterator<Item = &StoredRow> {
        self.held.values().filter(|held| held.row.metadata.delivery.is_some())
    }

    pub fn add(&mut self, row: Row, envelope: Envelope, client_key: Option<String>) -> u64 {
        self.cursor.sequence += 1;
        let sequence = self.cursor.sequence;
        let places = (0..row.parts.len()).collect();
        self.changed.insert(sequence, Change { places, cut_at: None, client_key, reshaped: true });
        self.held.insert(sequence, StoredRow { sequence, revision: 0, row, envelope });
        sequence
    }

    fn change(&mut self, sequence: u64, reshaped: bool) -> (&mut StoredRow, &mut Change) {
        let change = self.changed.entry(sequence).or_default();
        change.reshaped |= reshaped;
        (self.held.get_mut(&sequence).expect("only held rows are changed"), change)
    }

    pub fn metadata(&mut self, sequence: u64) -> &mut Metadata {
        &mut self.change(sequence, true).0.row.metadata
    }

    pub fn envelope(&mut self, sequence: u64) -> &mut Envelope {
        &mut self.change(sequence, true).0.envelope
    }

    pub fn part(&mut self, sequence: u64, place: usize) -> &mut Part {
        let (held, change) = self.change(sequence, true);
        change.places.insert(place);
        &mut held.row.parts[place]
    }

    /// Adds to the text of a streaming part, which listeners learn of by a delta.
    pub fn grow(&mut self, sequence: u64, place: usize, more: &str) {
        let (held, change) = self.change(sequence, false);
        change.places.insert(place);
        if let Part::Text { text, .. } | Part::Reasoning { text, .. } = &mut held.row.parts[place] {
            text.push_str(more);
        }
    }

    pub fn push(&mut self, sequence: u64, part: Part) {
        let (held, change) = self.change(sequence, true);
        change.places.insert(held.row.parts.len());
        held.row.parts.push(part);
    }

    pub fn cut(&mut self, sequence: u64, place: usize) {
        if place < self.get(sequence).row.parts.len() {
            let (held, change) = self.change(sequence, true);
            held.row.parts.truncate(place);
            change.places.retain(|changed| *changed < place);
            change.cut_at = Some(change.cut_at.map_or(place, |earlier| earlier.min(place)));
        }
    }

    pub fn is_changed(&self) -> bool {
        !self.changed.is_empty()
    }

    pub fn is_reshaped(&self) -> bool {
        self.changed.values().any(|change| change.reshaped)
    }

    /// Makes the next seal go by position. A transcript is read from its end by revision, so rows that return to the
    /// conversation must get theirs in its order.
    pub fn seal_by_position(&mut self) {
        self.by_position = true;
    }

    /// Gives each changed row a revision of its own, in the order of their sequences.
    pub fn seal(&mut self) -> Vec<RowChange> {
        let mut changed = Vec::from_iter(std::mem::take(&mut self.changed));
        if std::mem::take(&mut self.by_position) {
            changed.sort_by_key(|(sequence, _)| self.held[sequence].row.metadata.position);
        }
        let seal = |(sequence, Change { places, cut_at, client_key, .. })| {
            self.cursor.revision += 1;
            let StoredRow { row, envelope, .. } = &self.held[&sequence];
            let head = Row { id: row.id, role: row.role, metadata: row.metadata.clone(), parts: Vec::new() };
            let parts = places.into_iter().map(|place: usize| (place, row.parts[place].clone())).collect();
            RowChange { sequence, revision: self.cursor.revision, head, envelope: *envelope, client_key, parts, cut_at }
        };
        changed.into_iter().map(seal).collect()
    }
}
