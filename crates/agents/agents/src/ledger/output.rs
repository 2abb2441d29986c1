//! Writes what the loop records into assistant rows and into the history.

use serde_json::Value;
use towline_harness::{Fragment, GuestEvent, Record};
use towline_model::Part as ReplyPart;
use towline_store::Envelope;
use towline_wire::api::{Delta, Metadata, Notice, Part, Role, Row, RowId, TextState, ToolPart, ToolState};

use super::Ledger;
use super::state::{CallState, Turn};

/// An assistant row ends after this many steps, which keeps rows small.
const ROW_STEPS_MAX: usize = 20;

/// Or once it is this large, since its readers get it whole at each change. A part counts as at least `PART_BYTES_MIN`.
const ROW_BYTES_MAX: usize = 512 << 10;
const PART_BYTES_MIN: usize = 2 << 10;

/// Arguments that nest deeper are shown as text: inside a page they would pass what JSON readers take.
const INPUT_DEPTH_MAX: usize = 64;

const SENT_BEFORE_QUESTION: &str = "The next message was sent before you asked your question, so it may not answer it.";

impl Ledger {
    /// Gives a delta when all that happened is that the streaming part grew.
    pub fn record(&mut self, record: &Record) -> Option<Delta> {
        self.state.turn.as_mut()?.spent.add(record);
        self.count_usage(record);
        if matches!(record, Record::Reply { .. } | Record::Unfinished { .. } | Record::Guest(GuestEvent::Ended { .. }))
        {
            self.state.steps += 1;
        }
        match record {
            Record::Fragment(kind, text) => return self.stream(*kind, text),
            Record::Retry { cause, discard: _ } => {
                self.discard_attempt();
                if let Some((error, wait)) = cause {
                    self.notice("retry", format!("{error} (trying again in {:.1} s)", wait.as_secs_f64()));
                }
            }
            Record::Reply { parts, context, .. } => {
                self.state.context = context.or(self.state.context);
                self.reply(parts, CallState::Queued);
            }
            Record::Unfinished { parts, shortfall, .. } => {
                self.reply(parts, CallState::Queued);
                self.notice("retry", shortfall.notice());
            }
            Record::Appended(_) => {}
            Record::Progress { id, tail } => self.show_progress(id, tail),
            Record::Asked(question) => {
                self.turn().question = Some(question.clone());
                if self.rows.waiting().next().is_some() {
                    self.tell_model(SENT_BEFORE_QUESTION.into());
                }
            }
            Record::Notice { kind, message } => self.notice(kind, message.clone()),
            Record::Result { id, result } => self.show_result(id, result),
            Record::Guest(guest_event) => self.guest_event(guest_event),
            Record::Summary { usage: None, .. } => {}
            Record::Summary { .. } => {
                self.notice("summary", "Older steps were summarised, to make room in the model's context.".into());
            }
        }
        for entry in record.entries() {
            let turn = self.turn();
            turn.answered = entry.is_answer() || (turn.question.is_some() && turn.calls.is_empty());
            let row = turn.row;
            if matches!(record, Record::Reply { .. } | Record::Unfinished { .. }) {
                turn.interruptions = 0;
            }
            self.remember(&entry, row);
        }
        self.show_ended_jobs();
        self.checkpoint_finished_step();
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
        metadata.position = Some(self.next_position());
        metadata.turn_id = Some(self.turn().id);
        let row = Row { id: RowId(self.new_id()), role: Role::Assistant, metadata, parts: Vec::new() };
        let sequence = self.rows.add(row, Envelope::default(), None);
        *self.turn().row.insert(sequence)
    }

    /// Shows output of a first start's commands, in a row that belongs to no turn. The model never sees it.
    pub fn show_setup(&mut self, output: String) {
        let mut metadata = Metadata::default();
        metadata.position = Some(self.next_position());
        let parts = vec![Part::DataNotice { data: Notice { kind: "setup".into(), message: output } }];
        let row = Row { id: RowId(self.new_id()), role: Role::Assistant, metadata, parts };
        self.rows.add(row, Envelope::default(), None);
    }

    fn is_row_full(&self) -> bool {
        let bytes = |part| serde_json::to_vec(part).map_or(0, |json| json.len()).max(PART_BYTES_MIN);
        self.open_parts().iter().map(bytes).sum::<usize>() >= ROW_BYTES_MAX
    }

    /// Later output goes to a new row.
    pub(super) fn leave_row(&mut self) {
        self.turn().row = None;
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

    /// The reply's own parts take the place of what was streamed. Its tool calls begin in `state`.
    pub(super) fn reply(&mut self, parts: &[ReplyPart], state: CallState) {
        self.discard_attempt();
        if !self.has_open_call() {
            self.before_open_calls = Some(self.moment());
        }
        for part in parts.iter().filter_map(shown) {
            let row = self.begin_attempt();
            if matches!(part, Part::Tool(_)) {
                self.open_call(row, self.row(row).parts.len(), state);
            }
            self.rows.push(row, part);
        }
        self.turn().attempt_from = None;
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
                progress: None,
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
