//! What a loop says as it runs.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::DecodeError;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Chunk {
    AssistantTextContent {
        text: String,
    },
    AssistantReasoning {
        text: String,
    },
    AssistantRefusal {
        text: String,
    },
    /// `arguments` is a fragment of JSON text: consecutive chunks with one id concatenate.
    AssistantToolCall {
        id: String,
        name: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        arguments: Option<String>,
    },
    #[serde(rename_all = "camelCase")]
    ToolResponse {
        id: String,
        content: Vec<Content>,
        #[serde(skip_serializing_if = "Option::is_none")]
        structured_content: Option<Value>,
        #[serde(skip_serializing_if = "Option::is_none")]
        is_error: Option<bool>,
    },
    /// An enqueued message, at the point where it entered the conversation.
    User {
        prompt: String,
    },
    /// Increments, not totals.
    Usage {
        prompt_tokens: u64,
        completion_tokens: u64,
        total_tokens: u64,
    },
    Notification {
        is_fatal: bool,
        message: Value,
    },
    /// Images, audio, and whatever else an image's own program sends.
    #[serde(untagged)]
    Other(Value),
}

/// An MCP content block.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Content {
    Text {
        text: String,
    },
    #[serde(untagged)]
    Other(Value),
}

impl Chunk {
    pub fn encode(&self) -> Bytes {
        serde_json::to_vec(self).expect("a chunk has string keys").into()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        // Read directly, a known chunk with a member given twice would be `Other` here, and known to whoever gets it next.
        Self::deserialize(crate::payload::json_object::<Value>(bytes)?).map_err(DecodeError::new)
    }
}
