//! What has been printed of the conversation, and how much of it a rewind has taken back.

use towline_client::wire::api::{Part, Role, Row, RowId};

use crate::print::Tone;
use crate::view::tool;

/// How much of a text's end [`Compare::Ends`] looks at.
const END_BYTES: usize = 64;

/// How much of each text is checked against what was printed of it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Compare {
    Whole,
    /// For a delta, which only appends. To compare all for each would take quadratic time.
    Ends,
}

/// In the order in which they were printed.
#[derive(Default)]
pub struct PrintedRows(Vec<PrintedRow>);

pub struct PrintedRow {
    pub id: RowId,
    role: Role,
    position: u64,
    pub parts: Vec<Printed>,
}

pub enum Printed {
    Prose(Tone, String),
    Call { id: String, ended: bool },
    Notice,
    Nothing,
}

impl PrintedRows {
    pub fn push(&mut self, row: &Row, position: u64) {
        self.0.push(PrintedRow { id: row.id, role: row.role, position, parts: Vec::new() });
    }

    /// The position of the first row that has not been printed.
    pub fn next_position(&self) -> u64 {
        self.0.last().map_or(1, |row| row.position + 1)
    }

    /// The newest assistant row, which may still grow.
    pub fn open(&mut self) -> Option<&mut PrintedRow> {
        self.0.iter_mut().rfind(|row| row.role == Role::Assistant)
    }

    /// If the change from `old` to `new` is a rewind, forgets all that was printed from there on, and returns the first
    /// thing that is gone. `at_work` is whether the agent is.
    pub fn rewind(&mut self, old: &Row, new: &Row, at_work: bool) -> Option<String> {
        old.metadata.position?;
        let is_open = self.open().is_some_and(|row| row.id == old.id);
        let index = self.0.iter().rposition(|row| row.id == old.id)?;
        let row = &mut self.0[index];
        if new.metadata.position != Some(row.position) {
            self.0.truncate(index);
            return Some(preview(&old.parts));
        }
        let kept = matching(&row.parts, &new.parts, Compare::Whole);
        let gone = &row.parts[kept..];
        // A retry takes parts back too, but only from the open row, and never a call that has run.
        let is_retry = at_work && is_open && !gone.iter().any(|part| matches!(part, Printed::Call { ended: true, .. }));
        if gone.is_empty() || is_retry {
            return None;
        }
        row.parts.truncate(kept);
        self.0.truncate(index + 1);
        Some(preview(old.parts.get(kept..).unwrap_or_default()))
    }
}

/// How many of the printed parts still stand.
pub fn matching(printed: &[Printed], parts: &[Part], compared: Compare) -> usize {
    printed.iter().zip(parts).take_while(|(printed, part)| printed.matches(part, compared)).count()
}

fn preview(parts: &[Part]) -> String {
    let describe = |part: &Part| match part {
        Part::Text { text, .. } if !text.trim().is_empty() => Some(text.clone()),
        Part::Tool(call) => Some(tool::summary(call)),
        Part::DataNotice { data } => Some(data.message.clone()),
        _ => None,
    };
    parts.iter().find_map(describe).unwrap_or_default()
}

impl Printed {
    /// False when the part that was printed has been discarded.
    fn matches(&self, part: &Part, compared: Compare) -> bool {
        match (self, part, prose(part)) {
            // A server that was killed has lost the last of the text that it streamed.
            (Self::Prose(printed, said), _, Some((tone, text))) => {
                let end = said.len().min(text.len());
                let start = if compared == Compare::Ends { end.saturating_sub(END_BYTES) } else { 0 };
                *printed == tone && said.as_bytes()[start..end] == text.as_bytes()[start..end]
            }
            (Self::Call { id, .. }, Part::Tool(call), _) => *id == call.tool_call_id,
            (Self::Notice, Part::DataNotice { .. }, _) => true,
            (Self::Nothing, Part::Tool(_) | Part::DataNotice { .. }, _) => false,
            (printed, _, prose) => matches!((printed, prose), (Self::Nothing, None)),
        }
    }
}

pub fn prose(part: &Part) -> Option<(Tone, &str)> {
    match part {
        Part::Text { text, .. } => Some((Tone::Plain, text.trim_start())),
        Part::Reasoning { text, .. } => Some((Tone::Reasoning, text.trim_start())),
        _ => None,
    }
}
