//! Running one command in an agent's sandbox, over HTTP.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const EXEC_SECONDS_MAX: u64 = 3_600;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a string for the shell, or a list of a program and its arguments")]
pub enum CommandLine {
    /// For bash, or for `sh` in an image that has no bash.
    Script(String),
    /// A program and its arguments, which no shell reads.
    Words(Vec<String>),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct ExecRequest {
    /// It runs in `/workspace`, with no input.
    pub command: CommandLine,
    /// Left out: 600.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = EXEC_SECONDS_MAX))]
    pub timeout_seconds: Option<u64>,
}

impl ExecRequest {
    pub fn script(script: impl Into<String>) -> Self {
        Self { command: CommandLine::Script(script.into()), timeout_seconds: None }
    }

    pub fn words(words: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { command: CommandLine::Words(words.into_iter().map(Into::into).collect()), timeout_seconds: None }
    }

    pub fn within_seconds(self, seconds: u64) -> Self {
        Self { timeout_seconds: Some(seconds), ..self }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExecResult {
    /// 128 and the number of the signal, if one ended it. 124 if its time ran out.
    pub exit_code: u32,
    /// Its first 8 MiB. Bytes that are not UTF-8 become U+FFFD.
    pub stdout: String,
    pub stderr: String,
    /// Present if its time ran out, and it was killed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timed_out: Option<bool>,
    /// How much of the two outputs was left out, if any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub left_out_bytes: Option<u64>,
}
