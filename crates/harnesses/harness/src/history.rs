//! The conversation as the model sees it. The transcript that people read is kept apart from it.

use serde::{Deserialize, Serialize};
use towline_model::{Message, Part, ToolCall};

/// A rough size of a token, on the small side so that estimates err towards summarising early.
pub(crate) const BYTES_PER_TOKEN: usize = 3;

/// Hosted agents store these, so what is stored already must stay readable.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Entry {
    /// The user's own words.
    Message {
        text: String,
        opens_turn: bool,
    },
    /// Towline's words to the model: a summary, or news of a restart.
    Note {
        text: String,
    },
    /// `context_tokens` is the provider's count of the conversation up to and with this reply.
    Reply {
        parts: Vec<Part>,
        context_tokens: Option<u64>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        prompt: Option<PromptCount>,
    },
    Result {
        id: String,
        text: String,
        is_error: bool,
    },
    /// The turn before it was refused, and the model sees it no more: see [`append`].
    Retraction,
    /// A guest has worked on for some steps since the messages before this, so it has them, though it may summarise
    /// them away.
    Absorbed,
}

/// The provider's count of a whole request.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct PromptCount {
    pub tokens: u64,
    /// The size of the request's system prompt and tools, which may be another in the next turn.
    pub preamble_bytes: u64,
}

const RETRACTED: &str = "A request of the user's was refused or filtered. It has been removed from this conversation, \
with your work on it, but any changes to files remain. Do not take it up again unless the user asks for it anew.";

impl Entry {
    /// Marks the text as Towline's, so that the model does not take it for the user's.
    pub fn note(text: &str) -> Self {
        Self::Note { text: Self::note_text(text) }
    }

    pub(crate) fn note_text(text: &str) -> String {
        format!("<towline>\n{text}\n</towline>")
    }

    /// A reply that no provider has counted.
    pub fn reply(parts: Vec<Part>) -> Self {
        Self::Reply { parts, context_tokens: None, prompt: None }
    }

    pub(crate) fn prompt_count(&self) -> Option<PromptCount> {
        if let Self::Reply { prompt, .. } = self { *prompt } else { None }
    }

    /// Whether this is the note that stands for a refused turn.
    pub(crate) fn is_retraction_note(&self) -> bool {
        matches!(self, Self::Note { text } if text.contains(RETRACTED))
    }

    pub(crate) fn as_message(&self) -> Message<'_> {
        match self {
            Self::Retraction | Self::Absorbed => unreachable!("the view of the built-in agent holds no marks"),
            Self::Message { text, .. } | Self::Note { text } => Message::User(text),
            Self::Reply { parts, .. } => Message::Assistant(parts),
            Self::Result { id, text, is_error } => Message::ToolResult { id, text, is_error: *is_error },
        }
    }

    /// Whether this is a reply that asks for no tool, with which a turn can end.
    pub fn is_answer(&self) -> bool {
        matches!(self, Self::Reply { parts, .. } if calls(parts).next().is_none())
    }

    pub(crate) fn estimated_tokens(&self) -> u64 {
        let bytes = match self {
            Self::Message { text, .. } | Self::Note { text } | Self::Result { text, .. } => text.len(),
            Self::Reply { parts, .. } => parts.iter().map(part_bytes).sum(),
            Self::Retraction | Self::Absorbed => 0,
        };
        // Every message also has its framing.
        (bytes / BYTES_PER_TOKEN + 4) as u64
    }
}

/// Adds stored entries to the model's view of the conversation. A provider that has refused a turn refuses every request
/// that holds it, so a retraction takes that turn out of the view, and leaves a note.
pub(crate) fn append(view: &mut Vec<Entry>, entries: impl IntoIterator<Item = Entry>) {
    for entry in entries {
        // Earlier releases stored a refusal as a reply.
        let is_refusal = |part: &Part| matches!(part, Part::Refusal { .. });
        if entry == Entry::Retraction || matches!(&entry, Entry::Reply { parts, .. } if parts.iter().any(is_refusal)) {
            view.truncate(retracted_from(view));
            view.push(Entry::note(RETRACTED));
        } else {
            view.push(entry);
        }
    }
}

/// Where the last turn begins, or the earlier messages that the model has never answered. A summary stays.
fn retracted_from(view: &[Entry]) -> usize {
    let is_summary = matches!(view.first(), Some(Entry::Note { .. }));
    let earliest = view.iter().rposition(Entry::is_retraction_note).map_or(usize::from(is_summary), |note| note + 1);
    let opener = view.iter().rposition(|entry| matches!(entry, Entry::Message { opens_turn: true, .. })).unwrap_or(0);
    let last_step =
        view[..opener].iter().rposition(|entry| matches!(entry, Entry::Reply { .. } | Entry::Result { .. }));
    last_step.map_or(0, |step| step + 1).max(earliest)
}

fn part_bytes(part: &Part) -> usize {
    match part {
        Part::Text { text } | Part::Refusal { text } | Part::Reasoning { text, .. } => text.len(),
        Part::ToolCall(call) => call.name.len() + call.arguments.len(),
    }
}

pub(crate) fn calls(parts: &[Part]) -> impl Iterator<Item = &ToolCall> {
    parts.iter().filter_map(|part| if let Part::ToolCall(call) = part { Some(call) } else { None })
}

/// The size of the next request: the provider's last count, and an estimate of what came after it.
pub(crate) fn context_tokens(history: &[Entry], preamble_tokens: u64) -> u64 {
    let mut later = 0;
    for entry in history.iter().rev() {
        if let Entry::Reply { context_tokens: Some(counted), .. } = entry {
            return counted.saturating_add(later);
        }
        later += entry.estimated_tokens();
    }
    preamble_tokens + later
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A capital opens a turn, `.` is a reply, `?` a refusal, `!` a retraction and `s` a summary. In the view, `n` is any note.
    fn view(stored: &str) -> String {
        let entry = |letter| match letter {
            '.' => Entry::reply(Vec::new()),
            '!' => Entry::Retraction,
            '?' => Entry::reply(vec![Part::Refusal { text: "no".into() }]),
            's' => Entry::note("summary"),
            letter => Entry::Message { text: letter.into(), opens_turn: letter.is_uppercase() },
        };
        let mut view = Vec::new();
        append(&mut view, stored.chars().map(entry));
        let letter = |entry| match entry {
            Entry::Message { text, .. } => text,
            Entry::Reply { .. } => ".".into(),
            _ => "n".into(),
        };
        view.into_iter().map(letter).collect()
    }

    #[test]
    fn a_retraction_takes_its_own_turn_and_what_was_never_answered() {
        assert_eq!(view("A.B.b.!C"), "A.nC");
        assert_eq!(view("A.BC!"), "A.n");
        assert_eq!(view("A.B!.!"), "A.nn");
        assert_eq!(view("s.b.!"), "nn");
        assert_eq!(view("A!"), "n");
        assert_eq!(view("A.B?"), "A.n");
    }
}
