//! Renders a changing transcript as append-only text. No I/O and no clock.

mod numbers;
mod printed;

use std::collections::HashSet;
use std::mem;

use towline_client::wire::api::{
    Agent, Checkpoint, Fate, Metadata, Notice, Part, Role, Row, RowId, TextState, ToolPart, ToolState,
};
use towline_client::{Event, Transcript};

use self::numbers::StepNumbers;
use self::printed::{Compare, Printed, PrintedRows, matching, prose};
use super::buffer::Buffer;
use super::tool::{self, Detail};
use crate::print::{Line, Tone, text, units};

/// How much of the first thing that a rewind took back is quoted.
const REWOUND_COLUMNS_MAX: usize = 80;

#[derive(Default)]
pub struct Renderer {
    pub buffer: Buffer,
    detail: Detail,
    /// False until a stream's first status. Before it, rows arrive in creation order, not in conversation order.
    caught_up: bool,
    rows: PrintedRows,
    /// The first thing that a rewind has taken back, until that is said.
    rewound: Option<String>,
    numbers: StepNumbers,
    last: Block,
    missed: HashSet<RowId>,
    /// The newest failure that has been printed.
    failure: Option<String>,
    /// The output of `prepare` and `setup` that has been printed since any other notice.
    setup_output: String,
}

/// What the text so far ends in.
#[derive(Default, PartialEq)]
enum Block {
    /// The part with this index in the open row.
    Part(usize),
    OneLineCall,
    #[default]
    Other,
}

impl Renderer {
    pub fn new(detail: Detail) -> Self {
        Self { detail, ..Self::default() }
    }

    pub fn disconnected(&mut self) {
        self.caught_up = false;
    }

    /// Has each step's checkpoint number printed under its last call.
    pub fn learn(&mut self, checkpoints: &[Checkpoint]) {
        self.numbers.learn(checkpoints);
        // In the middle of prose it waits for the end of that.
        if self.buffer.ends_in_line() {
            self.print_number();
        }
    }

    pub fn apply(&mut self, transcript: &mut Transcript, event: Event) {
        let whole = matches!(event, Event::Status(_));
        let compared = if matches!(event, Event::Delta(_)) { Compare::Ends } else { Compare::Whole };
        // A message that is put back can be missed again.
        if let Event::Row(Row { id, metadata: Metadata { fate: None, .. }, .. }) = &event {
            self.missed.remove(id);
        }
        if let Event::Row(new) = &event
            && let Some(old) = transcript.row(new.id)
            && let Some(gone) = self.rows.rewind(old, new, transcript.agent().is_some_and(|it| it.status.is_active()))
        {
            // A rewind changes many rows, and they are in order again only at the status that follows it.
            self.rewound = Some(gone);
            self.caught_up = false;
        }
        transcript.apply(event);
        self.caught_up |= whole;
        let Some(agent) = transcript.agent().filter(|_| self.caught_up) else { return };
        // With the model `shell`, the output is all that the user came for.
        self.detail.full |= agent.model.as_deref() == Some("shell");

        if let Some(gone) = self.rewound.take() {
            self.numbers.give_up();
            self.enter(Block::Other);
            let label = if gone.is_empty() { "↶ Rewound" } else { "↶ Rewound to before: " };
            let line = Line::of(Tone::Warning, label).and(Tone::Dim, text::one_line(&gone));
            self.buffer.line(line.clipped(REWOUND_COLUMNS_MAX));
        }
        let open = self.rows.open().and_then(|open| transcript.row(open.id));
        let mut settled = open.is_none_or(|row| self.continue_row(row, compared));
        for row in transcript.conversation(self.rows.next_position()) {
            let position = row.metadata.position.unwrap_or_default();
            // The rows of one commit come one by one: an earlier row, or the end of one, may be still to come.
            if !whole && (!settled || position != self.rows.next_position()) {
                break;
            }
            self.rows.push(row, position);
            settled = self.begin(row);
        }
        if whole {
            self.render_status(transcript, agent);
        }
    }

    /// Starts printing a row. True if none of its parts is still in progress.
    fn begin(&mut self, row: &Row) -> bool {
        self.last = Block::Other;
        if row.role == Role::Assistant {
            return self.continue_row(row, Compare::Whole);
        }
        self.print_number();
        self.numbers.give_up();
        self.buffer.gap();
        for (index, line) in row.text().lines().enumerate() {
            self.buffer.line(Line::of(Tone::Accent, if index == 0 { "› " } else { "  " }).and(Tone::Accent, line));
        }
        for attachment in row.attachments() {
            let size = units::size(attachment.bytes);
            self.buffer.line(Line::of(Tone::Dim, format!("  attached: {} ({size})", attachment.filename)));
        }
        true
    }

    /// Prints what is new in the open row. True if none of its parts is still in progress.
    fn continue_row(&mut self, row: &Row, compared: Compare) -> bool {
        let mut printed = self.rows.open().map(|open| mem::take(&mut open.parts)).unwrap_or_default();
        let kept = matching(&printed, &row.parts, compared);
        if printed.drain(kept..).any(|printed| matches!(printed, Printed::Prose(Tone::Plain, text) if !text.is_empty()))
        {
            self.buffer.line(Line::of(Tone::Dim, "(That answer was cut off, and does not count.)"));
        }
        if matches!(self.last, Block::Part(index) if index >= kept) {
            self.last = Block::Other;
        }
        let mut settled = true;
        for (index, part) in row.parts.iter().enumerate() {
            if index == printed.len() {
                printed.push(self.start_part(index, part));
            }
            self.add(row, index, &mut printed[index]);
            settled = !is_in_progress(part);
            // Calls run one after another, so the later ones have not started.
            if !settled && matches!(part, Part::Tool(_)) {
                break;
            }
        }
        if let Some(open) = self.rows.open() {
            open.parts = printed;
        }
        settled
    }

    fn start_part(&mut self, index: usize, part: &Part) -> Printed {
        match part {
            Part::Tool(call) => {
                self.print_number();
                self.numbers.give_up();
                for line in tool::opening(call, self.detail.full) {
                    self.enter(Block::Part(index));
                    self.buffer.line(line);
                }
                Printed::Call { id: call.tool_call_id.clone(), ended: false }
            }
            Part::DataNotice { data } => {
                self.notice(data);
                Printed::Notice
            }
            _ => prose(part).map_or(Printed::Nothing, |(tone, _)| Printed::Prose(tone, String::new())),
        }
    }

    fn add(&mut self, row: &Row, index: usize, printed: &mut Printed) {
        let part = &row.parts[index];
        match (printed, part, prose(part)) {
            (Printed::Prose(tone, said), _, Some((_, text))) if text.len() > said.len() => {
                let new = &text[said.len()..];
                self.enter(Block::Part(index));
                if said.is_empty() {
                    self.buffer.new_text(*tone);
                }
                self.buffer.prose(*tone, new);
                said.push_str(new);
            }
            (Printed::Call { ended: ended @ false, .. }, Part::Tool(call), _) if !is_in_progress(part) => {
                *ended = true;
                self.end_call(index, call);
                self.numbers.call_ended(row, index);
                self.print_number();
            }
            _ => {}
        }
    }

    fn end_call(&mut self, index: usize, call: &ToolPart) {
        let lines = tool::outcome(call, self.detail);
        let opened = self.last == Block::Part(index);
        self.enter(if lines.len() == 1 && !opened { Block::OneLineCall } else { Block::Part(index) });
        lines.into_iter().for_each(|line| self.buffer.line(line));
    }

    fn print_number(&mut self) {
        if let Some(number) = self.numbers.take() {
            self.buffer.line(Line::of(Tone::Dim, format!("  checkpoint {number}")));
        }
    }

    fn enter(&mut self, block: Block) {
        if self.last != block || block == Block::Other {
            self.buffer.gap();
        }
        self.last = block;
    }

    fn notice(&mut self, Notice { kind, message }: &Notice) {
        let (tone, label) = match kind.as_str() {
            "failure" => (Tone::Bad, "✗ Failed: "),
            "stopped" => (Tone::Warning, "■ "),
            "retry" | "restart" => (Tone::Warning, "↻ "),
            "checkout" | "model" => (Tone::Warning, "! "),
            _ => (Tone::Dim, "· "),
        };
        self.failure = (kind == "failure").then(|| message.clone());
        if kind == "setup" {
            self.setup_output.push_str(message);
            // It comes in pieces, which read as one.
            return message
                .lines()
                .for_each(|line| self.buffer.line(Line::of(tone, "  ").and(tone, text::settled(line))));
        }
        // A failed set-up's message quotes the end of its output, which may stand just above.
        let above = mem::take(&mut self.setup_output);
        let is_above = |end: &str| above.trim_end().ends_with(end.trim_start_matches('…'));
        let message = match message.split_once('\n') {
            Some((cause, end)) if kind == "failure" && is_above(end) => cause,
            _ => message.as_str(),
        };
        self.enter(Block::Other);
        for (index, line) in message.lines().enumerate() {
            self.buffer.line(Line::of(tone, if index == 0 { label } else { "  " }).and(tone, text::settled(line)));
        }
    }

    /// Prints what no row shows: a failure outside any turn, and missed messages.
    fn render_status(&mut self, transcript: &Transcript, agent: &Agent) {
        if agent.status.is_active() {
            return;
        }
        self.buffer.end_line();
        self.print_number();
        if let Some(failure) = agent.failure.as_ref().filter(|it| self.failure.as_ref() != Some(&it.message)) {
            self.notice(&Notice { kind: "failure".into(), message: failure.message.clone() });
        }
        for row in transcript.rows().iter().filter(|row| row.metadata.fate == Some(Fate::Missed)) {
            if self.missed.insert(row.id) {
                self.buffer
                    .line(Line::of(Tone::Warning, "Not delivered: ").and(Tone::Plain, text::one_line(&row.text())));
            }
        }
    }
}

pub fn is_in_progress(part: &Part) -> bool {
    match part {
        Part::Text { state, .. } | Part::Reasoning { state, .. } => *state == Some(TextState::Streaming),
        Part::Tool(call) => call.state == ToolState::InputAvailable,
        _ => false,
    }
}

#[cfg(test)]
mod tests;
