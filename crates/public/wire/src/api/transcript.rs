//! The transcript, whose rows are the AI SDK's `UIMessage`s.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Attachment, AttachmentId, Delivery, Refusal, RowId, Slug, Status, TurnId};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Row {
    pub id: RowId,
    pub role: Role,
    pub metadata: Metadata,
    pub parts: Vec<Part>,
}

impl Row {
    /// Its text parts, joined.
    pub fn text(&self) -> String {
        self.parts
            .iter()
            .filter_map(|part| if let Part::Text { text, .. } = part { Some(&**text) } else { None })
            .collect()
    }

    pub fn attachments(&self) -> impl Iterator<Item = &Attachment> {
        self.parts.iter().filter_map(|part| if let Part::File(attachment) = part { Some(attachment) } else { None })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    User,
    Assistant,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Metadata {
    /// Given when the row enters the conversation. Sorted by it, rows read as the model saw them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub position: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn_id: Option<TurnId>,
    /// Present while the message waits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delivery: Option<Delivery>,
    /// Present when the message will not be delivered, or a rewind has taken the row out of the conversation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fate: Option<Fate>,
    /// On a user's row: the checkpoint just before it entered the conversation. A rewind to that undoes the message.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<u64>,
    /// On a user's row: the `clientKey` with which it was sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_key: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Fate {
    Withdrawn,
    /// Its turn was stopped or failed, or the agent was retired.
    Missed,
    /// A rewind took it out of the conversation. Rewinding to a later checkpoint brings it back.
    Rewound,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Part {
    StepStart,
    Text {
        text: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        state: Option<TextState>,
    },
    Reasoning {
        text: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        state: Option<TextState>,
    },
    /// In a user's row, after its text.
    File(Attachment),
    /// Something that Towline says, not the model.
    DataNotice {
        data: Notice,
    },
    #[serde(untagged)]
    Tool(ToolPart),
    /// A kind of part that this release does not know.
    #[serde(untagged)]
    #[schemars(skip)]
    Other(Value),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum TextState {
    Streaming,
    Done,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Notice {
    /// `retry`, `summary`, `restart`, `stopped`, `failure`, `checkpoint`, `check`, `checkout`, `environment`, `model`,
    /// `job` for a background job that has ended,
    /// `setup` for the output of `prepare` and `setup`, or `agent` for what a program or an ACP agent notifies.
    pub kind: String,
    pub message: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ToolPart {
    /// `tool-`, then the tool's name.
    #[serde(rename = "type")]
    #[schemars(pattern("^tool-"))]
    pub kind: String,
    pub tool_call_id: String,
    pub state: ToolState,
    pub input: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<ToolOutput>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_text: Option<String>,
    /// While a command runs: the end of what it has printed so far.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<String>,
}

impl ToolPart {
    pub fn name(&self) -> &str {
        self.kind.strip_prefix("tool-").unwrap_or(&self.kind)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ToolState {
    /// Recorded, with no result yet.
    InputAvailable,
    OutputAvailable,
    OutputError,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ToolOutput {
    /// Of a command that ran to its end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    pub text: String,
    /// How long the call took.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub milliseconds: Option<u64>,
    /// The pictures that the model was shown.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pictures: Vec<AttachmentId>,
}

/// How much of a transcript a reader has: every row up to `sequence`, as it stood at `revision`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Cursor {
    pub sequence: u64,
    pub revision: u64,
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.sequence, self.revision)
    }
}

impl FromStr for Cursor {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        let number = |digits: &str| digits.parse().ok().filter(|_| !digits.starts_with('+'));
        text.split_once(':')
            .and_then(|(sequence, revision)| Some(Self { sequence: number(sequence)?, revision: number(revision)? }))
            .ok_or_else(|| Slug::InvalidRequest.because("a cursor is two numbers, such as 3:7: pass the last one read"))
    }
}

impl From<Cursor> for String {
    fn from(cursor: Cursor) -> Self {
        cursor.to_string()
    }
}

impl TryFrom<String> for Cursor {
    type Error = Refusal;

    fn try_from(text: String) -> Result<Self, Refusal> {
        text.parse()
    }
}

/// The rows that are new or changed since a cursor, from one snapshot together with the status.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Page {
    pub messages: Vec<Row>,
    #[schemars(with = "String", pattern(r"^\d+:\d+$"))]
    pub cursor: Cursor,
    pub status: Status,
    /// Read again at once.
    pub has_more: bool,
}

/// A transcript read from its end.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Tail {
    /// The rows that changed last, oldest change first. With no `before`, then the messages that wait or were
    /// missed, in the order sent.
    pub messages: Vec<Row>,
    /// Follow from the one that the first read gave.
    #[schemars(with = "String", pattern(r"^\d+:\d+$"))]
    pub cursor: Cursor,
    /// Pass it as `before` for the rows before these.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
}

/// Text to add to a streaming part. It is sent before it is committed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Delta {
    pub row_id: RowId,
    /// The part's index in the row.
    pub part: usize,
    /// The part's length before this text, in UTF-16 units.
    pub offset: usize,
    pub text: String,
}
