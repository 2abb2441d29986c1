//! Writes what the loop records into assistant rows and into the history.

use std::collections::BTreeSet;

use serde_json::Value;
use towline_harness::{Fragment, Record, ToolResult};
use towline_model::Part as ReplyPart;
use towline_store::{Envelope, HistoryChange};
use towline_wire::api::{Delta, Metadata, Notice, Part, Role, Row, RowId, TextState, ToolOutput, ToolPart, ToolState};

use super::state::Turn;
use super::{Ledger, RunningCall};

/// An assistant row ends after this many steps, which keeps rows small.
const ROW_STEPS_MAX: usize = 20;

/// Or once it is this large, since its readers get it whole at each change. A part counts as at least `PART_BYTES_MIN`.
const ROW_BYTES_MAX: usize = 512 << 10;
const PART_BYTES_MIN: usize = 2 << 10;

/// Arguments that nest deeper are shown as text: inside a page they would pass what JSON readers take.
const INPUT_DEPTH_MAX: usize = 64;

impl Ledger {
    /// Gives a delta when all that happened is that the streaming part grew.
    pub fn record(&mut self, record: &Record) -> Option<Delta> {
        self.state.turn.as_mut()?.spent.add(record);
        if let Some(usage) = record.usage() {
            let total = &mut self.state.usage;
            total.prompt_tokens = total.prompt_tokens.saturating_add(usage.prompt_tokens);
            total.completion_tokens = total.completion_tokens.saturating_add(usage.completion_tokens);
            total.total_tokens = total.prompt_tokens.saturating_add(total.completion_tokens);
        }
        match record {
            Record::Fragment(kind, text) => return self.stream(*kind, text),
            Record::Retry { cause, discard: _ } => {
                self.discard_attempt();
                if let Some((error, wait)) = cause {
                    self.notice("retry", format!("{error} (trying again in {:.1} s)", wait.as_secs_f64()));
                }
            }
            Record::Reply { parts, .. } => self.reply(parts),
            Record::Unfinished { parts, shortfall, .. } => {
                self.reply(parts);
                self.notice("retry", shortfall.notice());
            }
            Record::Appended(_) => {}
            Record::Result { id, result } => self.show_result(id, result),
            Record::Guest(guest_event) => self.guest_event(guest_event),
            Record::Shortened { history, usage } => {
                (self.history, self.state.history_len) = (HistoryChange::default(), 0);
                history.iter().for_each(|entry| self.remember(entry));
                if usage.is_some() {
                    self.notice("summary", "Older steps were summarised, to make room in the model's context.".into());
                }
            }
        }
        for entry in record.entries() {
            let turn = self.turn();
            turn.answered = entry.is_answer();
            if matches!(record, Record::Reply { .. } | Record::Unfinished { .. }) {
                turn.interruptions = 0;
            }
            self.remember(&entry);
        }
        None
    }

    pub(super) fn turn(&mut self) -> &mut Turn {
        self.state.turn.as_mut().expect("output is written only while a turn is open")
    }

    fn open_parts(&self) -> &[Part] {
        self.state.turn.as_ref().and_then(|turn| turn.row).map_or(&[], |row| &self.row(row).parts)
    }

    /// The caller gives a new row its first part.
    fn open_row(&mut self) -> u64 {
        if let Some(row) = self.turn().row {
            return row;
        }
        let mut metadata = Metadata::default();
        (metadata.position, metadata.turn_id) = (Some(self.next_position()), Some(self.turn().id));
        let row = Row { id: RowId(self.new_id()), role: Role::Assistant, metadata, parts: Vec::new() };
        let sequence = self.rows.add(row, Envelope::default(), None);
        *self.turn().row.insert(sequence)
    }

    fn is_row_full(&self) -> bool {
        let bytes = |part| serde_json::to_vec(part).map_or(0, |json| json.len()).max(PART_BYTES_MIN);
        self.open_parts().iter().map(bytes).sum::<usize>() >= ROW_BYTES_MAX
    }

    /// Later output goes to a new row.
    pub(super) fn leave_row(&mut self) {
        let unsettled = self.open_calls().map(|(row, ..)| row).collect::<BTreeSet<_>>();
        let turn = self.turn();
        (turn.row, turn.unsettled) = (None, unsettled.into_iter().collect());
    }

    /// The row that this model call's parts go to. A call that is made again keeps the start of its step.
    fn begin_attempt(&mut self) -> u64 {
        if self.turn().attempt_from.is_none() {
            let parts = self.open_parts();
            if parts.iter().rfind(|part| !matches!(part, Part::DataNotice { .. })) != Some(&Part::StepStart) {
                if parts.iter().filter(|part| **part == Part::StepStart).count() >= ROW_STEPS_MAX || self.is_row_full()
                {
                    self.leave_row();
                }
                let row = self.open_row();
                self.rows.push(row, Part::StepStart);
            }
            self.turn().attempt_from = Some(self.open_parts().len());
        }
        self.open_row()
    }

    pub(super) fn discard_attempt(&mut self) {
        if let Some(Turn { row: Some(row), attempt_from, .. }) = &mut self.state.turn
            && let Some(place) = attempt_from.take()
        {
            self.rows.cut(*row, place);
        }
    }

    fn stream(&mut self, kind: Fragment, more: &str) -> Option<Delta> {
        let row = self.begin_attempt();
        let units = more.encode_utf16().count();
        let place = self.open_parts().len() - 1;
        let reasoning = kind == Fragment::Reasoning;
        let state = Some(TextState::Streaming);
        let goes_on = match &self.open_parts()[place] {
            Part::Text { state: last, .. } => !reasoning && *last == state,
            Part::Reasoning { state: last, .. } => reasoning && *last == state,
            _ => false,
        };
        if goes_on {
            self.rows.grow(row, place, more);
            let offset = self.streamed_units;
            self.streamed_units += units;
            return Some(Delta { row_id: self.row(row).id, part: place, offset, text: more.to_owned() });
        }
        self.end_streaming();
        let text = more.to_owned();
        self.rows.push(row, if reasoning { Part::Reasoning { text, state } } else { Part::Text { text, state } });
        self.streamed_units = units;
        None
    }

    fn end_streaming(&mut self) {
        let streaming = Some(TextState::Streaming);
        let parts = self.open_parts();
        if matches!(parts.last(), Some(Part::Text { state, .. } | Part::Reasoning { state, .. }) if *state == streaming)
        {
            let place = parts.len() - 1;
            let row = self.open_row();
            if let Part::Text { state, .. } | Part::Reasoning { state, .. } = self.rows.part(row, place) {
                *state = Some(TextState::Done);
            }
        }
    }

    /// The reply's own parts take the place of what was streamed.
    pub(super) fn reply(&mut self, parts: &[ReplyPart]) {
        self.discard_attempt();
        for part in parts.iter().filter_map(shown) {
            let row = self.begin_attempt();
            self.rows.push(row, part);
        }
        self.turn().attempt_from = None;
    }

    /// The row and the place of each call that has no result, oldest first.
    fn open_calls(&self) -> impl Iterator<Item = (u64, usize, &ToolPart)> {
        self.state.turn.iter().flat_map(Turn::rows).flat_map(|row| {
            self.row(row).parts.iter().enumerate().filter_map(move |(place, part)| match part {
                Part::Tool(call) if call.state == ToolState::InputAvailable => Some((row, place, call)),
                _ => None,
            })
        })
    }

    pub fn has_open_call(&self) -> bool {
        self.open_calls().next().is_some()
    }

    pub(super) fn show_result(&mut self, id: &str, result: &ToolResult) {
        let Some((row, place, _)) = self.open_calls().find(|(.., call)| call.tool_call_id == id) else { return };
        let Part::Tool(call) = self.rows.part(row, place) else { return };
        let ToolResult { text, exit_code, is_error, milliseconds } = result.clone();
        if is_error {
            (call.state, call.error_text) = (ToolState::OutputError, Some(text));
        } else {
            call.state = ToolState::OutputAvailable;
            call.output = Some(ToolOutput { exit_code, text, milliseconds: Some(milliseconds) });
        }
    }

    /// Gives every call its one result, when the loop cannot.
    pub(super) fn answer_calls(&mut self, mut running: RunningCall, because: &str) {
        let ids: Vec<_> = self.open_calls().map(|(.., call)| call.tool_call_id.clone()).collect();
        for id in ids {
            if self.turn().side_by_side {
                self.show_result(&id, &ToolResult::outcome_unknown(because));
                continue;
            }
            let result = match std::mem::replace(&mut running, RunningCall::NeverStarted) {
                RunningCall::NeverStarted => ToolResult::never_started(because),
                RunningCall::Came(result) => result,
                RunningCall::Unknown => ToolResult::outcome_unknown(because),
            };
            self.record(&Record::Result { id, result });
        }
    }

    /// What was streamed before it stays. With no turn open there is no row to put it in.
    pub(super) fn notice(&mut self, kind: &str, message: String) {
        if self.state.turn.is_some() {
            self.end_streaming();
            if self.turn().attempt_from.is_none() && self.is_row_full() {
                self.leave_row();
            }
            let row = self.open_row();
            self.rows.push(row, Part::DataNotice { data: Notice { kind: kind.into(), message } });
        }
    }
}

fn shown(part: &ReplyPart) -> Option<Part> {
    let state = Some(TextState::Done);
    Some(match part.clone() {
        ReplyPart::Text { text } | ReplyPart::Refusal { text } | ReplyPart::Reasoning { text, .. }
            if text.is_empty() =>
        {
            return None;
        }
        ReplyPart::Text { text } | ReplyPart::Refusal { text } => Part::Text { text, state },
        ReplyPart::Reasoning { text, .. } => Part::Reasoning { text, state },
        ReplyPart::ToolCall(call) => {
            let input = serde_json::from_str(&call.arguments).ok().filter(|input| depth(input) <= INPUT_DEPTH_MAX);
            Part::Tool(ToolPart {
                kind: format!("tool-{}", call.name),
                tool_call_id: call.id,
                state: ToolState::InputAvailable,
                input: input.unwrap_or(Value::String(call.arguments)),
                output: None,
                error_text: None,
            })
        }
    })
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}
