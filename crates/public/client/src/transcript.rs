//! A copy of an agent's transcript, kept current by its events.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::mem;

use towline_wire::api::{Agent, Delta, Part, Row, RowId, TextState};

use crate::Event;

/// Applying a delta costs the same however long the transcript is.
#[derive(Debug, Clone, Default)]
pub struct Transcript {
    rows: Vec<Row>,
    by_id: HashMap<RowId, usize>,
    by_position: BTreeMap<u64, usize>,
    waiting: BTreeSet<usize>,
    /// The part that the last delta extended, so that its UTF-16 units are not counted again for each.
    measured: Option<Measured>,
    agent: Option<Agent>,
}

#[derive(Debug, Clone, Copy)]
struct Measured {
    row: RowId,
    part: usize,
    units: usize,
}

impl Transcript {
    pub fn apply(&mut self, event: Event) {
        match event {
            Event::Row(row) => self.replace(row),
            Event::Delta(delta) => self.extend(&delta),
            Event::Status(agent) => self.agent = Some(agent),
        }
    }

    /// As the newest status event gave it.
    pub fn agent(&self) -> Option<&Agent> {
        self.agent.as_ref()
    }

    /// In the order in which they were made.
    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    pub fn row(&self, id: RowId) -> Option<&Row> {
        self.by_id.get(&id).map(|&index| &self.rows[index])
    }

    /// The rows at `position` and later, in the order in which the model saw them.
    pub fn conversation(&self, position: u64) -> impl DoubleEndedIterator<Item = &Row> {
        self.by_position.range(position..).map(|(_, &index)| &self.rows[index])
    }

    /// The messages that no turn has taken yet, oldest first.
    pub fn waiting(&self) -> impl DoubleEndedIterator<Item = &Row> + ExactSizeIterator {
        self.waiting.iter().map(|&index| &self.rows[index])
    }

    pub(crate) fn into_rows(self) -> Vec<Row> {
        self.rows
    }

    fn replace(&mut self, mut row: Row) {
        self.measured.take_if(|measured| measured.row == row.id);
        let index = *self.by_id.entry(row.id).or_insert(self.rows.len());
        // A rewind takes a row's position away, and may already have given that position to another row.
        if let Some(old) = self.rows.get(index).and_then(|old| old.metadata.position)
            && self.by_position.get(&old) == Some(&index)
        {
            self.by_position.remove(&old);
        }
        if let Some(position) = row.metadata.position {
            self.by_position.insert(position, index);
        }
        match row.metadata.delivery {
            Some(_) => self.waiting.insert(index),
            None => self.waiting.remove(&index),
        };
        let Some(old) = self.rows.get_mut(index) else { return self.rows.push(row) };
        // Deltas run ahead of commits, so a row can hold less of a streaming part than is known already.
        for (new, old) in row.parts.iter_mut().zip(&mut old.parts) {
            if mem::discriminant(new) == mem::discriminant(old)
                && let (Some(new), Some(old)) = (streaming(new), streaming(old))
                && old.starts_with(new.as_str())
            {
                mem::swap(new, old);
            }
        }
        *old = row;
    }

    fn extend(&mut self, delta: &Delta) {
        let row = self.by_id.get(&delta.row_id).map(|&index| &mut self.rows[index]);
        let Some(text) = row.and_then(|row| row.parts.get_mut(delta.part)).and_then(streaming) else { return };
        let mut units = match self.measured {
            Some(Measured { row, part, units }) if (row, part) == (delta.row_id, delta.part) => units,
            _ => text.encode_utf16().count(),
        };
        // What lies past a gap comes again with the next whole row, and what overlaps is here already.
        let mut offset = delta.offset;
        for character in delta.text.chars() {
            if offset == units {
                text.push(character);
                units += character.len_utf16();
            }
            offset = offset.saturating_add(character.len_utf16());
        }
        self.measured = Some(Measured { row: delta.row_id, part: delta.part, units });
    }
}

fn streaming(part: &mut Part) -> Option<&mut String> {
    match part {
        Part::Text { text, state: Some(TextState::Streaming) }
        | Part::Reasoning { text, state: Some(TextState::Streaming) } => Some(text),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn id(number: u8) -> RowId {
        format!("{number:032x}").parse().unwrap()
    }

    fn row(number: u8, metadata: Value, text: &str, state: &str) -> Event {
        let parts = json!([{"type": "text", "text": text, "state": state}]);
        let row = json!({"id": id(number), "role": "assistant", "metadata": metadata, "parts": parts});
        Event::Row(serde_json::from_value(row).unwrap())
    }

    fn delta(offset: usize, text: &str) -> Event {
        Event::Delta(Delta { row_id: id(1), part: 0, offset, text: text.into() })
    }

    #[test]
    fn text_has_no_double_and_no_hole() {
        let mut transcript = Transcript::default();
        let mut check = |event, expected| {
            transcript.apply(event);
            assert_eq!(transcript.rows()[0].text(), expected);
        };
        check(row(1, json!({}), "a😀", "streaming"), "a😀");
        check(delta(1, "😀b"), "a😀b");
        check(delta(6, "late"), "a😀b");
        check(row(1, json!({}), "a", "streaming"), "a😀b");
        check(delta(4, "c"), "a😀bc");
        check(row(1, json!({}), "a", "done"), "a");
        check(delta(1, "x"), "a");
    }

    #[test]
    fn rewound_rows_leave_and_come_back_in_any_order() {
        let mut transcript = Transcript::default();
        let mut check = |number, metadata, expected: &[&str]| {
            transcript.apply(row(number, metadata, &number.to_string(), "done"));
            assert_eq!(transcript.conversation(0).map(Row::text).collect::<Vec<_>>(), expected);
        };
        check(1, json!({"position": 1}), &["1"]);
        check(2, json!({"position": 2}), &["1", "2"]);
        check(2, json!({"fate": "rewound"}), &["1"]);
        check(3, json!({"position": 2}), &["1", "3"]);
        check(2, json!({"position": 2}), &["1", "2"]);
        check(3, json!({"fate": "rewound"}), &["1", "2"]);
        check(2, json!({"position": 5}), &["1", "2"]);
    }

    #[test]
    fn a_message_moves_from_waiting_to_its_position() {
        let mut transcript = Transcript::default();
        transcript.apply(row(1, json!({"delivery": "queue"}), "queued", "done"));
        transcript.apply(row(2, json!({"position": 1}), "steer", "done"));
        assert_eq!(transcript.waiting().map(Row::text).collect::<Vec<_>>(), ["queued"]);
        transcript.apply(row(1, json!({"position": 2}), "queued", "done"));
        assert_eq!(transcript.waiting().len(), 0);
        assert_eq!(transcript.conversation(0).map(Row::text).collect::<Vec<_>>(), ["steer", "queued"]);
    }
}
