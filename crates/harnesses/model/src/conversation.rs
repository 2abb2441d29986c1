//! What is said to a model and what it answers, in no provider's format.

use std::borrow::Cow;

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::Finish;

const TOOL_NAME_BYTES_MAX: usize = 64;

/// How hard the model thinks before it answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Effort {
    None,
    Low,
    Medium,
    High,
    Max,
}

/// One piece of a user's message or of a tool's result. Its serialized form is stored, so it may only be added to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Block {
    Text { text: String },
    Picture(Picture),
}

/// A PNG, JPEG, GIF or WebP picture that is within every provider's limits. Its bytes are stored apart from it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Picture {
    /// The attachment that has its bytes.
    pub id: String,
    pub media_type: String,
    pub width: u32,
    pub height: u32,
    /// Empty until it is loaded for a request. A request says in words that such a picture is not shown.
    #[serde(skip)]
    pub data: Bytes,
}

impl Block {
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text { text: text.into() }
    }

    pub fn as_text(&self) -> Option<&str> {
        if let Self::Text { text } = self { Some(text) } else { None }
    }

    /// The text of all the blocks, with a blank line between them.
    pub fn join_text(blocks: &[Self]) -> Cow<'_, str> {
        match blocks {
            [Self::Text { text }] => text.into(),
            _ => blocks.iter().filter_map(Self::as_text).collect::<Vec<_>>().join("\n\n").into(),
        }
    }
}

/// One piece of a reply. Its serialized form is stored, so it may only be added to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Part {
    Text {
        text: String,
    },
    Refusal {
        text: String,
    },
    Reasoning {
        /// Empty where the provider hides its reasoning.
        text: String,
        /// What the provider needs back unchanged. Opaque to callers.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        replay: Option<Value>,
    },
    ToolCall(ToolCall),
}

impl Part {
    /// The Responses API's label for a text is kept as a reasoning part too, and does not count.
    pub fn is_reasoning(&self) -> bool {
        matches!(self, Self::Reasoning { replay, .. } if replay.as_ref().is_none_or(|replay| replay.get("phase").is_none()))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    /// Unique within the reply and the history that it answers.
    pub id: String,
    pub name: String,
    /// JSON text as it came, so possibly invalid. No arguments are `{}`, unless the output limit cut them off.
    pub arguments: String,
}

impl ToolCall {
    /// Providers check the names in the history too, and would refuse every later request over one that a model made up.
    pub(crate) fn sendable_name(&self) -> &str {
        let is_plain = self.name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        if is_plain && (1..=TOOL_NAME_BYTES_MAX).contains(&self.name.len()) { &self.name } else { "invalid_name" }
    }

    /// The arguments as a JSON object. Servers parse those in the history, and would refuse every later request
    /// over one bad call.
    pub(crate) fn arguments_object(&self) -> Cow<'_, RawValue> {
        // Only a full parse notices half of a surrogate pair.
        let escapes_hold = |text: &str| !text.contains("\\u") || serde_json::from_str::<Value>(text).is_ok();
        match serde_json::from_str::<&RawValue>(&self.arguments) {
            Ok(raw) if raw.get().starts_with('{') && escapes_hold(raw.get()) => Cow::Borrowed(raw),
            _ => {
                let wrapped = serde_json::value::to_raw_value(&json!({"invalid_arguments": self.arguments}));
                Cow::Owned(wrapped.expect("a JSON value serializes"))
            }
        }
    }

    /// The same as text, which is exactly what the model wrote if that was an object.
    pub(crate) fn arguments_text(&self) -> Cow<'_, str> {
        match self.arguments_object() {
            Cow::Borrowed(_) => Cow::Borrowed(&self.arguments),
            Cow::Owned(wrapped) => Cow::Owned(wrapped.get().into()),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Message<'a> {
    User(&'a [Block]),
    Assistant(&'a [Part]),
    ToolResult { id: &'a str, content: &'a [Block], is_error: bool },
}

#[derive(Clone, Debug, PartialEq)]
pub struct ToolSpec {
    pub name: String,
    pub description: String,
    /// The JSON Schema of the arguments.
    pub parameters: Value,
}

#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    pub system: &'a str,
    pub messages: &'a [Message<'a>],
    pub tools: &'a [ToolSpec],
    /// `None` leaves it to the model's default.
    pub effort: Option<Effort>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// All input, cached or not.
    pub prompt_tokens: u64,
    /// The part of the input that was read from the provider's cache.
    pub cached_tokens: u64,
    pub completion_tokens: u64,
    /// In billionths of a US dollar. `None` if the model's price is unknown.
    pub nanodollars: Option<u64>,
}

impl Usage {
    /// What budgets count: every token but those that the provider read from its cache.
    pub fn budget_tokens(&self) -> u64 {
        self.prompt_tokens.saturating_sub(self.cached_tokens).saturating_add(self.completion_tokens)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Reply {
    pub parts: Vec<Part>,
    pub usage: Option<Usage>,
    pub finish: Finish,
}

/// What a call yields. Fragments are never empty.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Text(String),
    Reasoning(String),
    Refusal(String),
    /// The call itself comes in the reply, once the stream has ended well.
    ToolCallBegun,
    Done(Reply),
}
