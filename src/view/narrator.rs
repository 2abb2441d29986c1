//! Tells a changing transcript as text that is only ever added to. No I/O and no clock.

use std::collections::HashSet;

use towline_client::wire::api::{
    Agent, Fate, Metadata, Notice, Part, Role, Row, RowId, TextState, ToolPart, ToolState,
};
use towline_client::{Event, Transcript};

use super::script::Script;
use super::tool;
use crate::print::{Line, Tone, text};

#[derive(Default)]
pub struct Narrator {
    pub script: Script,
    /// Whether all of each tool call's output is wanted.
    full: bool,
    /// Rows come in the order in which they were made, so their order here is known only at a status.
    caught_up: bool,
    /// Of the first row that has not been begun.
    position: u64,
    /// The newest assistant row that has been begun, and what has been told of each of its parts.
    open: Option<(RowId, Vec<Told>)>,
    last: Block,
    missed: HashSet<RowId>,
    /// The newest failure that has been told.
    failure: Option<String>,
}

enum Told {
    Prose(Tone, String),
    Call { id: String, ended: bool },
    Notice,
    Nothing,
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

impl Narrator {
    pub fn new(full: bool) -> Self {
        Self { full, ..Self::default() }
    }

    pub fn lose_touch(&mut self) {
        self.caught_up = false;
    }

    pub fn hear(&mut self, transcript: &mut Transcript, event: Event) {
        let whole = matches!(event, Event::Status(_));
        // A message that is put back can be missed again.
        if let Event::Row(Row { id, metadata: Metadata { fate: None, .. }, .. }) = &event {
            self.missed.remove(id);
        }
        transcript.apply(event);
        self.caught_up |= whole;
        let Some(agent) = transcript.agent().filter(|_| self.caught_up) else { return };
        // With the model `shell`, the output is all that the user came for.
        self.full |= agent.model.as_deref() == Some("shell");

        let mut settled = self.open.as_ref().and_then(|(id, _)| transcript.row(*id)).is_none_or(|row| self.go_on(row));
        for row in transcript.conversation(self.position) {
            let position = row.metadata.position.unwrap_or_default();
            // The rows of one commit come one by one: an earlier row, or the end of one, may be still to come.
            if !whole && (!settled || position != self.position.max(1)) {
                break;
            }
            (self.position, settled) = (position + 1, self.begin(row));
        }
        if whole {
            self.tell_standing(transcript, agent);
        }
    }

    /// Says whether nothing in the row is under way.
    fn begin(&mut self, row: &Row) -> bool {
        self.last = Block::Other;
        if row.role == Role::Assistant {
            self.open = Some((row.id, Vec::new()));
            return self.go_on(row);
        }
        self.script.gap();
        for (index, line) in row.text().lines().enumerate() {
            self.script.line(Line::of(Tone::Accent, if index == 0 { "› " } else { "  " }).and(Tone::Accent, line));
        }
        true
    }

    /// Tells what is new in the open row, and says whether nothing in it is under way.
    fn go_on(&mut self, row: &Row) -> bool {
        let mut told = self.open.take().map(|(_, told)| told).unwrap_or_default();
        let kept = told.iter().zip(&row.parts).take_while(|(told, part)| told.agrees_with(part)).count();
        if told.drain(kept..).any(|told| matches!(told, Told::Prose(Tone::Plain, text) if !text.is_empty())) {
            self.script.line(Line::of(Tone::Dim, "(That answer was cut off, and does not count.)"));
        }
        if matches!(self.last, Block::Part(index) if index >= kept) {
            self.last = Block::Other;
        }
        let mut settled = true;
        for (index, part) in row.parts.iter().enumerate() {
            if index == told.len() {
                told.push(self.introduce(index, part));
            }
            self.add(index, part, &mut told[index]);
            settled = !is_under_way(part);
            // Calls run one after another, so the later ones have not started.
            if !settled && matches!(part, Part::Tool(_)) {
                break;
            }
        }
        self.open = Some((row.id, told));
        settled
    }

    fn introduce(&mut self, index: usize, part: &Part) -> Told {
        match part {
            Part::Tool(call) => {
                for line in tool::opening(call, self.full) {
                    self.enter(Block::Part(index));
                    self.script.line(line);
                }
                Told::Call { id: call.tool_call_id.clone(), ended: false }
            }
            Part::DataNotice { data } => {
                self.notice(data);
                Told::Notice
            }
            _ => prose(part).map_or(Told::Nothing, |(tone, _)| Told::Prose(tone, String::new())),
        }
    }

    fn add(&mut self, index: usize, part: &Part, told: &mut Told) {
        match (told, part, prose(part)) {
            (Told::Prose(tone, said), _, Some((_, text))) if text.len() > said.len() => {
                let new = &text[said.len()..];
                self.enter(Block::Part(index));
                self.script.prose(*tone, new);
                said.push_str(new);
            }
            (Told::Call { ended: ended @ false, .. }, Part::Tool(call), _) if !is_under_way(part) => {
                *ended = true;
                self.end_call(index, call);
            }
            _ => {}
        }
    }

    fn end_call(&mut self, index: usize, call: &ToolPart) {
        let lines = tool::outcome(call, self.full);
        let opened = self.last == Block::Part(index);
        self.enter(if lines.len() == 1 && !opened { Block::OneLineCall } else { Block::Part(index) });
        lines.into_iter().for_each(|line| self.script.line(line));
    }

    fn enter(&mut self, block: Block) {
        if self.last != block || block == Block::Other {
            self.script.gap();
        }
        self.last = block;
    }

    fn notice(&mut self, Notice { kind, message }: &Notice) {
        let (tone, label) = match kind.as_str() {
            "failure" => (Tone::Bad, "✗ Failed: "),
            "stopped" => (Tone::Warning, "■ "),
            "retry" | "restart" => (Tone::Warning, "↻ "),
            _ => (Tone::Dim, "· "),
        };
        self.failure = (kind == "failure").then(|| message.clone());
        self.enter(Block::Other);
        for (index, line) in message.lines().enumerate() {
            self.script.line(Line::of(tone, if index == 0 { label } else { "  " }).and(tone, text::settled(line)));
        }
    }

    /// What no row of the conversation shows.
    fn tell_standing(&mut self, transcript: &Transcript, agent: &Agent) {
        if agent.status.is_active() {
            return;
        }
        self.script.end_line();
        if let Some(failure) = agent.failure.as_ref().filter(|it| self.failure.as_ref() != Some(&it.message)) {
            self.notice(&Notice { kind: "failure".into(), message: failure.message.clone() });
        }
        for row in transcript.rows().iter().filter(|row| row.metadata.fate == Some(Fate::Missed)) {
            if self.missed.insert(row.id) {
                self.script
                    .line(Line::of(Tone::Warning, "Not delivered: ").and(Tone::Plain, text::one_line(&row.text())));
            }
        }
    }
}

impl Told {
    /// False when the part that was told has been discarded.
    fn agrees_with(&self, part: &Part) -> bool {
        match (self, part, prose(part)) {
            // A server that was killed has lost the last of the text that it streamed.
            (Self::Prose(told, said), _, Some((tone, text))) => {
                *told == tone && (text.starts_with(said.as_str()) || said.starts_with(text))
            }
            (Self::Call { id, .. }, Part::Tool(call), _) => *id == call.tool_call_id,
            (Self::Notice, Part::DataNotice { .. }, _) => true,
            (Self::Nothing, Part::Tool(_) | Part::DataNotice { .. }, _) => false,
            (told, _, prose) => matches!((told, prose), (Self::Nothing, None)),
        }
    }
}

fn prose(part: &Part) -> Option<(Tone, &str)> {
    match part {
        Part::Text { text, .. } => Some((Tone::Plain, text.trim_start())),
        Part::Reasoning { text, .. } => Some((Tone::Reasoning, text.trim_start())),
        _ => None,
    }
}

pub fn is_under_way(part: &Part) -> bool {
    match part {
        Part::Text { state, .. } | Part::Reasoning { state, .. } => *state == Some(TextState::Streaming),
        Part::Tool(call) => call.state == ToolState::InputAvailable,
        _ => false,
    }
}

#[cfg(test)]
mod tests;
