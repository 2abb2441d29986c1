//! The conversation as the model sees it. The transcript that people read is kept apart from it.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use serde::{Deserialize, Deserializer, Serialize};
use towline_model::{Block, Message, Part, ToolCall};
use towline_wire::api::Attachment;

/// A rough size of a token, on the small side so that estimates err towards summarising early.
pub(crate) const BYTES_PER_TOKEN: usize = 3;

/// Likewise for a picture.
const PIXELS_PER_TOKEN: u64 = 750;

/// Hosted agents store these, so what is stored already must stay readable.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Entry {
    /// The user's own words.
    Message {
        #[serde(alias = "text", deserialize_with = "blocks_or_text")]
        content: Vec<Block>,
        opens_turn: bool,
        /// Their contents follow as briefings, once they have been put into the sandbox.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        attachments: Vec<Attachment>,
    },
    /// What Towline has told the model on some topics, each with a hash of what it said. A topic is told again only when
    /// that changes, or when a summary has taken it out of the view.
    Briefing {
        topics: BTreeMap<String, u64>,
        content: Vec<Block>,
        /// Whether it is part of the system prompt, and no message.
        in_system: bool,
    },
    /// Towline's own words to the model, such as news of a restart.
    Note {
        #[serde(alias = "text", deserialize_with = "blocks_or_text")]
        content: Vec<Block>,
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
        #[serde(alias = "text", deserialize_with = "blocks_or_text")]
        content: Vec<Block>,
        is_error: bool,
    },
    /// Stands for everything before it: the model sees `text` as a note, and then `kept`. `shell` writes no text.
    Summary { text: Option<String>, kept: Vec<Entry> },
    /// The turn before it was refused, and the model sees it no more: see [`append`].
    Retraction,
    /// A guest has worked for some steps since the messages before this. So they must not be sent again, even if it has
    /// summarised them away and no longer replays them.
    Absorbed,
}

/// Release 0.1.0 stored content as one string.
fn blocks_or_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Block>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "a list of content blocks, or a string")]
    enum Stored {
        Text(String),
        Blocks(Vec<Block>),
    }
    Ok(match Stored::deserialize(deserializer)? {
        Stored::Text(text) => vec![Block::text(text)],
        Stored::Blocks(blocks) => blocks,
    })
}

/// The provider's count of a whole request.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PromptCount {
    pub tokens: u64,
    /// The size of the request's system prompt and tools, which may be another in the next turn.
    pub preamble_bytes: u64,
    /// Whose tokens these are. A fork may go on with another model. Release 0.1.0 did not store this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// How many of the conversation's pictures the request has left out. Only counts that agree in this can be compared.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hidden_pictures: Option<NonZeroUsize>,
}

const RETRACTED: &str = "A request of the user's was refused or filtered. It has been removed from this conversation, \
with your work on it, but any changes to files remain. Do not take it up again unless the user asks for it anew.";

const SUMMARISED: &str = "The conversation so far, summarised to make room. Carry on from it.";

impl Entry {
    pub fn message(text: impl Into<String>, opens_turn: bool) -> Self {
        Self::Message { content: vec![Block::text(text)], opens_turn, attachments: Vec::new() }
    }

    pub fn result(id: impl Into<String>, text: impl Into<String>, is_error: bool) -> Self {
        Self::Result { id: id.into(), content: vec![Block::text(text)], is_error }
    }

    /// Marks the text as Towline's, so that the model does not take it for the user's.
    pub fn note(text: &str) -> Self {
        Self::Note { content: vec![Block::text(Self::note_text(text))] }
    }

    pub(crate) fn note_text(text: &str) -> String {
        format!("<towline>\n{text}\n</towline>")
    }

    /// A reply that no provider has counted.
    pub fn reply(parts: Vec<Part>) -> Self {
        Self::Reply { parts, context_tokens: None, prompt: None }
    }

    /// The entry's text, without a reply's reasoning and tool calls.
    pub fn text(&self) -> String {
        match self {
            Self::Message { .. } | Self::Note { .. } | Self::Briefing { .. } | Self::Result { .. } => {
                Block::join_text(self.blocks()).into()
            }
            Self::Reply { parts, .. } => reply_text(parts),
            Self::Summary { text, .. } => text.clone().unwrap_or_default(),
            Self::Retraction | Self::Absorbed => String::new(),
        }
    }

    fn blocks(&self) -> &[Block] {
        match self {
            Self::Message { content, .. }
            | Self::Note { content }
            | Self::Briefing { content, .. }
            | Self::Result { content, .. } => content,
            Self::Reply { .. } | Self::Summary { .. } | Self::Retraction | Self::Absorbed => &[],
        }
    }

    pub(crate) fn attachments(&self) -> &[Attachment] {
        if let Self::Message { attachments, .. } = self { attachments } else { &[] }
    }

    /// The hash of what it says on `topic`.
    pub(crate) fn told(&self, topic: &str) -> Option<u64> {
        if let Self::Briefing { topics, .. } = self { topics.get(topic).copied() } else { None }
    }

    pub(crate) fn is_in_system(&self) -> bool {
        matches!(self, Self::Briefing { in_system: true, .. })
    }

    /// Whether the model's view can be built from this entry on, without reading any earlier one.
    pub fn is_summary(&self) -> bool {
        matches!(self, Self::Summary { .. })
    }

    pub(crate) fn prompt_count(&self) -> Option<&PromptCount> {
        if let Self::Reply { prompt, .. } = self { prompt.as_ref() } else { None }
    }

    /// Whether this is the note that stands for a refused turn.
    pub(crate) fn is_retraction_note(&self) -> bool {
        matches!(self, Self::Note { content } if Block::join_text(content).contains(RETRACTED))
    }

    /// `None` for a part of the system prompt.
    pub(crate) fn as_message(&self) -> Option<Message<'_>> {
        Some(match self {
            Self::Summary { .. } | Self::Retraction | Self::Absorbed => {
                unreachable!("the model's view holds no markers")
            }
            Self::Briefing { in_system: true, .. } => return None,
            Self::Message { .. } | Self::Note { .. } | Self::Briefing { .. } => Message::User(self.blocks()),
            Self::Reply { parts, .. } => Message::Assistant(parts),
            Self::Result { id, content, is_error } => Message::ToolResult { id, content, is_error: *is_error },
        })
    }

    /// Whether this is a reply that asks for no tool, with which a turn can end.
    pub fn is_answer(&self) -> bool {
        matches!(self, Self::Reply { parts, .. } if calls(parts).next().is_none())
    }

    pub(crate) fn estimated_tokens(&self) -> u64 {
        let bytes = match self {
            Self::Briefing { in_system: true, .. } => return 0,
            Self::Reply { parts, .. } => parts.iter().map(part_bytes).sum(),
            _ => Block::join_text(self.blocks()).len(),
        };
        let pixels = self.blocks().iter().map(|block| match block {
            Block::Picture(picture) => u64::from(picture.width) * u64::from(picture.height),
            Block::Text { .. } => 0,
        });
        // Every message also has its framing.
        (bytes / BYTES_PER_TOKEN + 4) as u64 + pixels.sum::<u64>() / PIXELS_PER_TOKEN
    }
}

/// Adds stored entries to the model's view of the conversation. A summary restarts the view. A provider that has refused
/// a turn refuses every request that holds it, so a retraction takes that turn out of the view, and leaves a note.
pub(crate) fn append(view: &mut Vec<Entry>, entries: impl IntoIterator<Item = Entry>) {
    for entry in entries {
        // Earlier releases stored a refusal as a reply.
        let is_refusal = |part: &Part| matches!(part, Part::Refusal { .. });
        if entry == Entry::Retraction || matches!(&entry, Entry::Reply { parts, .. } if parts.iter().any(is_refusal)) {
            view.truncate(retracted_from(view));
            view.push(Entry::note(RETRACTED));
        } else if let Entry::Summary { text, kept } = entry {
            view.clear();
            view.extend(text.map(|text| Entry::note(&format!("{SUMMARISED}\n\n{text}"))));
            view.extend(kept);
        } else {
            view.push(entry);
        }
    }
}

/// Each model counts tokens in its own way. Another's higher count would make this one seem to drop part of a request.
pub(crate) fn forget_counts_of_other_models(view: &mut [Entry], model: &str) {
    for entry in view {
        if let Entry::Reply { context_tokens, prompt, .. } = entry
            && prompt.take_if(|count| count.model.as_ref().is_some_and(|counter| counter != model)).is_some()
        {
            *context_tokens = None;
        }
    }
}

/// Where the last turn begins, or the earlier messages that the model has never answered. A summary stays.
fn retracted_from(view: &[Entry]) -> usize {
    let introduction = view.iter().take_while(|entry| entry.is_in_system() || matches!(entry, Entry::Note { .. }));
    let earliest = view.iter().rposition(Entry::is_retraction_note).map_or(introduction.count(), |note| note + 1);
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

/// Cuts out the middle of a text that is longer than `bytes`, and marks the cut.
pub(crate) fn clip(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.to_owned();
    }
    let head = text.floor_char_boundary(bytes / 2);
    let tail = text.ceil_char_boundary(text.len() - bytes / 2);
    format!("{}[…]{}", &text[..head], &text[tail..])
}

pub(crate) fn reply_text(parts: &[Part]) -> String {
    parts.iter().filter_map(|part| if let Part::Text { text } = part { Some(&**text) } else { None }).collect()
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
            's' => Entry::Summary { text: Some("summary".into()), kept: Vec::new() },
            letter => Entry::message(letter, letter.is_uppercase()),
        };
        let mut view = Vec::new();
        append(&mut view, stored.chars().map(entry));
        let letter = |entry| match entry {
            Entry::Message { .. } => entry.text(),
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

    #[test]
    fn a_summary_restarts_the_view() {
        let kept = vec![Entry::message("kept", true)];
        let mut view = vec![Entry::message("old", true)];
        append(&mut view, [Entry::Summary { text: Some("Short.".into()), kept: kept.clone() }]);
        let note =
            "<towline>\nThe conversation so far, summarised to make room. Carry on from it.\n\nShort.\n</towline>";
        assert_eq!(view.iter().map(Entry::text).collect::<Vec<_>>(), [note, "kept"]);
        append(&mut view, [Entry::Summary { text: None, kept: kept.clone() }]);
        assert_eq!(view, kept);
    }

    #[test]
    fn entries_of_the_first_release_are_read() {
        let stored = r#"[
            {"type":"message","text":"task","opens_turn":true},
            {"type":"note","text":"<towline>\nnews\n</towline>"},
            {"type":"reply","parts":[{"type":"text","text":"hi"}],"context_tokens":null},
            {"type":"result","id":"c","text":"out","is_error":true},
            {"type":"retraction"},
            {"type":"absorbed"}
        ]"#;
        let entries = vec![
            Entry::message("task", true),
            Entry::note("news"),
            Entry::reply(vec![Part::Text { text: "hi".into() }]),
            Entry::result("c", "out", true),
            Entry::Retraction,
            Entry::Absorbed,
        ];
        assert_eq!(serde_json::from_str::<Vec<Entry>>(stored).unwrap(), entries);

        let summary = Entry::Summary { text: None, kept: entries };
        let stored = serde_json::to_string(&summary).unwrap();
        assert!(stored.contains(r#"{"type":"message","content":[{"type":"text","text":"task"}],"#), "{stored}");
        assert_eq!(serde_json::from_str::<Entry>(&stored).unwrap(), summary);
    }
}
