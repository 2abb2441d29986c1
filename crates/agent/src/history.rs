//! The conversation as the model sees it. The transcript that people read is kept apart from it.

use serde::{Deserialize, Serialize};
use towline_model::{Message, Part, ToolCall};

/// A rough size of a token, on the small side so that estimates err towards summarising early.
pub(crate) const BYTES_PER_TOKEN: usize = 3;

/// Hosted agents store these, so a change of shape needs a migration.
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
    },
    Result {
        id: String,
        text: String,
        is_error: bool,
    },
}

impl Entry {
    /// Marks the text as Towline's, so that the model does not take it for the user's.
    pub fn note(text: &str) -> Self {
        Self::Note { text: format!("<towline>\n{text}\n</towline>") }
    }

    pub(crate) fn as_message(&self) -> Message<'_> {
        match self {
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
        };
        // Every message also has its framing.
        (bytes / BYTES_PER_TOKEN + 4) as u64
    }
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
