//! The protocol's `ERR`.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::DecodeError;

/// Any one JSON value, kept byte for byte so that a peer's error passes on unchanged.
/// Towline's own are `{"kind": …, "error": …}`.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Failure(Box<RawValue>);

impl Failure {
    /// `kind` is for programs. `error` is for people: the cause and, where there is one, the remedy.
    pub fn new(kind: &str, error: impl fmt::Display) -> Self {
        Self::from_value(&json!({ "kind": kind, "error": error.to_string() }))
    }

    pub fn from_value(value: &Value) -> Self {
        Self(serde_json::value::to_raw_value(value).expect("a JSON value serializes"))
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        serde_json::from_slice(bytes).map(Self).map_err(DecodeError::new)
    }

    pub fn as_json(&self) -> &str {
        self.0.get()
    }

    /// The `kind` member, if the value has one.
    pub fn kind(&self) -> Option<String> {
        self.member("kind")
    }

    fn member(&self, name: &str) -> Option<String> {
        Some(serde_json::from_str::<Value>(self.as_json()).ok()?.get(name)?.as_str()?.to_owned())
    }
}

/// The `error` member, or else the whole JSON text.
impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.member("error").as_deref().unwrap_or(self.as_json()))
    }
}

impl PartialEq for Failure {
    fn eq(&self, other: &Self) -> bool {
        self.as_json() == other.as_json()
    }
}

impl std::error::Error for Failure {}
