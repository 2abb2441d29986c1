//! Checkpoints: listing them, going back to one, and starting another agent from one.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{AgentId, Refusal, RowId, Slug, TurnId};

/// The most rows whose checkpoints one listing asks for.
const QUERY_ROWS_MAX: usize = 50;

/// The conversation at one moment, together with all that the sandbox had written by then.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Checkpoint {
    /// 0 is the agent ready for its task. Numbers only grow, also across a rewind.
    pub number: u64,
    /// What led to it, in a few words.
    pub label: String,
    /// How many files differ from `parent`'s, anywhere in the sandbox.
    pub changed_files: u64,
    pub created_at: u64,
    /// The conversation's last row at that moment.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub row_id: Option<RowId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn_id: Option<TurnId>,
    pub kind: CheckpointKind,
    /// How many parts that row had.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parts: Option<u64>,
    /// The size of the ignored build output that was too large to keep. A rewind to here removes that output.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub left_out_bytes: Option<u64>,
    /// The checkpoint whose files these followed. A step's changes are the diff from `parent` to `number`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<u64>,
    /// False for one that a rewind has left behind. It can still be rewound to.
    pub in_conversation: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum CheckpointKind {
    /// The agent is ready for its task.
    #[default]
    Start,
    /// After a step's tools.
    Step,
    TurnEnd,
    /// Changes that were found before a message, such as those of `exec`, `cp` or a background process.
    Outside,
    BeforeRewind,
    BeforeFork,
    BeforeSync,
    /// With the newer files that a sync has brought.
    Sync,
    /// The files as they were found after a crash.
    Recovered,
    /// A kind that this release does not know.
    #[serde(other)]
    #[schemars(skip)]
    Unknown,
}

/// Which checkpoints to list. The default is the first page of all of them.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CheckpointQuery {
    /// Only those with a higher number.
    pub after: Option<u64>,
    /// Only those with a lower number, and of these the newest `limit`.
    pub before: Option<u64>,
    pub limit: Option<u64>,
    /// Only those whose `row_id` is one of these. Empty: any.
    pub rows: Vec<RowId>,
}

impl CheckpointQuery {
    /// Reads the parameters of a URL's query, where `row` repeats.
    pub fn from_pairs(pairs: impl IntoIterator<Item = (String, String)>) -> Result<Self, Refusal> {
        let refusal = |message: String| Slug::InvalidRequest.because(message);
        let mut query = Self::default();
        for (name, value) in pairs {
            let invalid = |expected| refusal(format!("`{name}` is {expected}, not {value:?}"));
            let number = match name.as_str() {
                "after" => &mut query.after,
                "before" => &mut query.before,
                "limit" => &mut query.limit,
                "row" => {
                    query.rows.push(value.trim().parse().map_err(|_| invalid("the id of a row"))?);
                    continue;
                }
                _ => return Err(refusal(format!("unknown parameter {name:?}: use after, before, limit and row"))),
            };
            if number.replace(value.trim().parse().map_err(|_| invalid("a whole number"))?).is_some() {
                return Err(refusal(format!("`{name}` is given twice")));
            }
        }
        if query.rows.len() > QUERY_ROWS_MAX {
            return Err(refusal(format!("`row` may be given at most {QUERY_ROWS_MAX} times")));
        }
        Ok(query)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CheckpointList {
    /// Oldest first, without those that were thinned.
    pub checkpoints: Vec<Checkpoint>,
    /// Pass it as `after` for the next page.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Rewind {
    pub checkpoint: u64,
    /// Left out: both the files and the conversation go back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub only: Option<RewindOnly>,
}

impl Rewind {
    pub fn to(checkpoint: u64) -> Self {
        Self { checkpoint, only: None }
    }

    pub fn only(self, only: RewindOnly) -> Self {
        Self { only: Some(only), ..self }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum RewindOnly {
    Files,
    Conversation,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct Fork {
    /// Left out: the agent as it is now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<u64>,
    /// The fork's next message. Left out: the fork is idle.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    /// Uploaded files that come with `task`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<super::AttachmentId>,
    /// Left out: the parent's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// A key that this account has used before answers with that agent, and makes none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idempotency_key: Option<String>,
}

impl Fork {
    pub fn at(self, checkpoint: u64) -> Self {
        Self { checkpoint: Some(checkpoint), ..self }
    }

    pub fn task(self, task: impl Into<String>) -> Self {
        Self { task: Some(task.into()), ..self }
    }

    pub fn model(self, model: impl Into<String>) -> Self {
        Self { model: Some(model.into()), ..self }
    }

    pub fn with_key(self, key: impl Into<String>) -> Self {
        Self { idempotency_key: Some(key.into()), ..self }
    }
}

/// Where a fork came from. That agent may have been erased since.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ForkOf {
    pub id: AgentId,
    pub checkpoint: u64,
}
