//! Towline's own channels for running a program in a container.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::payload::{number, split, tagged, tagged_json, unknown_tag};
use crate::{DecodeError, Failure};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Exec {
    pub write_id: u32,
    /// The program, which is looked for on the container's `PATH`, and its arguments. Empty: the container's shell.
    pub command: Vec<String>,
    /// Added to the container's variables.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    /// Runs it on a terminal of this size, where all its output is standard output.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub terminal: Option<TerminalSize>,
}

impl Exec {
    pub fn new(command: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { command: command.into_iter().map(Into::into).collect(), ..Self::default() }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct TerminalSize {
    pub rows: u16,
    pub columns: u16,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Control {
    Resize(TerminalSize),
    /// By its number on Linux.
    Signal(i32),
}

/// A response of an exec. The last is `Exited` or `Failed`.
#[derive(Debug, Clone, PartialEq)]
pub enum ExecOutput {
    Stdout(Bytes),
    Failed(Failure),
    Stderr(Bytes),
    /// The exit code, or 128 and the number of the signal that ended it.
    Exited(u32),
}

impl ExecOutput {
    pub fn encode(&self) -> Bytes {
        match self {
            Self::Stdout(bytes) => tagged(0, bytes),
            Self::Failed(failure) => tagged_json(1, failure),
            Self::Stderr(bytes) => tagged(2, bytes),
            Self::Exited(code) => tagged(3, &code.to_be_bytes()),
        }
    }

    pub fn decode(payload: Bytes) -> Result<Self, DecodeError> {
        match split(&payload)? {
            (0, _) => Ok(Self::Stdout(payload.slice(1..))),
            (1, body) => Failure::decode(body).map(Self::Failed),
            (2, _) => Ok(Self::Stderr(payload.slice(1..))),
            (3, body) => number(body).map(Self::Exited),
            (tag, _) => Err(unknown_tag(tag)),
        }
    }
}
