//! Sending and editing messages, and the bound on their text.

use std::collections::HashMap;
use std::fmt;

use schemars::JsonSchema;
use serde::de::{DeserializeOwned, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::{Agent, AttachmentId, Cursor, Refusal, RowId, Slug};

/// The longest message or task, in UTF-16 units after trimming.
pub const MESSAGE_UNITS_MAX: usize = 16_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Delivery {
    /// Joins the running turn.
    Steer,
    /// Waits for the running turn to end, and gets a turn of its own.
    Queue,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct Message {
    /// 1 to 16,000 UTF-16 units once trimmed.
    pub text: String,
    pub delivery: Delivery,
    /// 1 to 128 characters. A key that the agent has seen sends nothing again, so a retry is safe.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_key: Option<String>,
    /// Uploaded files that come with it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<AttachmentId>,
    /// Someone is there to answer questions. From its next turn on, the agent is no longer `unattended`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub attended: bool,
    /// It was written while the agent was starting. It is accepted at once, and shares the task's fate: it is missed if
    /// that start is, or has been, stopped or fails.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub follows_task: bool,
}

impl Message {
    pub fn new(text: impl Into<String>, delivery: Delivery) -> Self {
        Self {
            text: text.into(),
            delivery,
            client_key: None,
            attachments: Vec::new(),
            attended: false,
            follows_task: false,
        }
    }

    pub fn attach(mut self, attachment: AttachmentId) -> Self {
        self.attachments.push(attachment);
        self
    }

    pub fn with_key(self, key: impl Into<String>) -> Self {
        Self { client_key: Some(key.into()), ..self }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Edit {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// Changing `queue` to `steer` sends the message now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delivery: Option<Delivery>,
}

impl Edit {
    pub fn text(self, text: impl Into<String>) -> Self {
        Self { text: Some(text.into()), ..self }
    }

    pub fn delivery(self, delivery: Delivery) -> Self {
        Self { delivery: Some(delivery), ..self }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Sent {
    pub agent: Agent,
    pub message_id: RowId,
    /// A reader of the transcript that has come this far has been given the message's row.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub cursor: Option<Cursor>,
}

/// `text` trimmed as JavaScript trims, if it is then within the bound.
pub fn checked_text(text: &str) -> Result<&str, Refusal> {
    let text = text.trim_matches(|c: char| c == '\u{feff}' || (c.is_whitespace() && c != '\u{85}'));
    match text.encode_utf16().count() {
        0 => Err(Slug::InvalidRequest.because("the text is empty: say something")),
        1..=MESSAGE_UNITS_MAX => Ok(text),
        units => Err(Slug::MessageTooLong.because(format!(
            "the text is {units} characters long and the most is {MESSAGE_UNITS_MAX}: shorten it, or attach it as a file"
        ))),
    }
}

/// Reads a request's body. Text past the bound wins over any other fault in it.
pub fn decode_body<T: DeserializeOwned>(body: &[u8]) -> Result<T, Refusal> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let members: HashMap<Lossy, &RawValue> = serde_json::from_slice(body)
        .map_err(|error| Slug::InvalidRequest.because(format!("the body is not a JSON object: {error}")))?;
    for (_, value) in members.iter().filter(|(key, _)| matches!(key.0.as_str(), "text" | "task")) {
        if let Ok(Lossy(text)) = serde_json::from_str(value.get())
            && let Err(refusal @ Refusal { error: Slug::MessageTooLong, .. }) = checked_text(&text)
        {
            return Err(refusal);
        }
    }
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(body))
        .map_err(|error| Slug::InvalidRequest.because(error))
}

/// A JSON string that may hold lone surrogates, each of which becomes one unit.
#[derive(PartialEq, Eq, Hash)]
struct Lossy(String);

impl<'de> Deserialize<'de> for Lossy {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Bytes;
        impl Visitor<'_> for Bytes {
            type Value = Lossy;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a string")
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Lossy, E> {
                let pieces = bytes.utf8_chunks().flat_map(|chunk| {
                    [chunk.valid(), if chunk.invalid().starts_with(&[0xed]) { "\u{fffd}" } else { "" }]
                });
                Ok(Lossy(pieces.collect()))
            }
        }
        deserializer.deserialize_bytes(Bytes)
    }
}
