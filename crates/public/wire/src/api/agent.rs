//! Starting a hosted agent, and how one is shown.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{AgentId, AttachmentId, Changes, Delivered, ForkOf, TurnId};
use crate::endpoint::{Harness, Image, Network};

/// The most attempts in one start.
pub const ATTEMPTS_MAX: usize = 16;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct Start {
    /// The first message, under the same bound as any other.
    pub task: String,
    /// Uploaded files that come with the task.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<AttachmentId>,
    /// `owner/name` on GitHub, an `https://` URL, or (for the owner) an absolute path on the server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repository: Option<String>,
    /// The branch, tag or commit to start from.
    #[serde(rename = "ref", skip_serializing_if = "Option::is_none")]
    pub reference: Option<String>,
    /// `anthropic/NAME`, `openai/NAME` or `shell`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    /// A key that this account has used before answers with that agent, and starts none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idempotency_key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<Image>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub harness: Option<Harness>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<Vec<String>>,
    /// The harness's settings.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<Value>,
    /// The memory ceiling, in bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<u64>,
    /// How many bytes the sandbox may write.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub env: Option<BTreeMap<String, String>>,
    /// A command that is run once, before the first turn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub setup: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<Network>,
    /// Folders of the server to lend, read-only. For the owner only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mounts: Option<Vec<Mount>>,
    /// Sets `DATABASE_URL` in the sandbox to the tunnel, which an attached client serves.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub postgres: Option<bool>,
    /// The files come by `PUT /api/agents/{id}/workspace`, and the agent is `starting` until then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upload: Option<bool>,
    /// Where the upload comes from, such as the repository's folder. It is only shown, and lists are filtered by it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uploaded_from: Option<String>,
    /// The models' keys and addresses and the `PATH` of the shell that starts it, by the names of their variables. The
    /// server uses them for this agent, and none enters the sandbox. For the owner only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server_variables: Option<BTreeMap<String, String>>,
    /// The agent is erased unless its upload begins within this many seconds, from 1 to 600. Left out: 600.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upload_within: Option<u64>,
    /// A command that is run whenever the model has finished. A failure goes back to the model, three times at most, and
    /// then fails the turn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check: Option<String>,
    /// Prepares once, and gives the task to 2 to 16 agents: one for each model here, where `""` is the default model.
    /// The answer is the first of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempts: Option<Vec<String>>,
    /// Whom the agent's commits name, in a clone of `repository`. An upload has the settings of its own git.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub author: Option<Author>,
    /// Where the uploaded tree is on the server's machine. On the image `host`, that path leads to the agent's copy. For
    /// the owner only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub working_tree: Option<String>,
    /// Ignored paths of `workingTree`, from its root, of which the agent gets a copy of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bring: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prepare: Option<Prepare>,
    /// Runs the command of `prepare` even if its result is stored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fresh: Option<bool>,
    /// Whether the `.towline.toml` of `repository` gives what this request leaves out. Left out: it does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project_file: Option<bool>,
    /// For `coder`: the user's own `AGENTS.md` and the files under `skills/`, by their paths. Left out: for the owner,
    /// those in the server's configuration folder.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub personal_files: Option<BTreeMap<String, String>>,
}

/// A command that runs before `setup`. What it writes is stored, and later agents start from that.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Prepare {
    pub run: String,
    /// Files, folders or globs, from `/workspace`. It runs again when their contents differ.
    #[serde(default)]
    pub inputs: Vec<String>,
    /// Any name for the project. Only starts with the same one share a result. Left out: the `repository`, or none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
}

impl Prepare {
    pub fn new(run: impl Into<String>, inputs: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { run: run.into(), inputs: inputs.into_iter().map(Into::into).collect(), project: None }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Author {
    pub name: String,
    pub email: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Mount {
    /// An absolute path on the server.
    pub source: String,
    /// An absolute path in the sandbox, outside `/workspace`. Left out: the same as `source`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
}

impl Start {
    pub fn new(task: impl Into<String>) -> Self {
        Self { task: task.into(), ..Self::default() }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Agent {
    pub id: AgentId,
    pub title: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repository: Option<String>,
    /// Where its files came from, if they were uploaded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uploaded_from: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// How hard the model thinks, if that was chosen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effort: Option<String>,
    pub status: Status,
    /// The turn under way, or else the one whose end the status tells.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn_id: Option<TurnId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<TurnFailure>,
    pub retired: bool,
    pub usage: Usage,
    pub created_at: u64,
    /// When it last began or ended a turn, took a step, or was rewound or synced.
    #[serde(default)]
    pub updated_at: u64,
    /// Why it needs its user. Left out: it does not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attention: Option<Attention>,
    /// The size of its work, as of its last checkpoint between turns. Left out if that is not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes: Option<Changes>,
    /// How all of that work has left its sandbox. Left out if some has not, or the agent is at work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delivered: Option<Delivered>,
    /// Lists leave it out unless they are asked for it.
    #[serde(default)]
    pub archived: bool,
    /// How many steps the model has taken.
    #[serde(default)]
    pub steps: u64,
    /// The number of its newest checkpoint.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fork_of: Option<ForkOf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check: Option<Check>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<Attempt>,
    /// Why the account could not push to the agent's repository on GitHub, if that was known at the start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cannot_push: Option<String>,
    /// As of its last step.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<ContextUse>,
    /// What its last turn ended by asking. It waits for the answer, which is any message.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub question: Option<Question>,
    /// How many missed messages `resume` would put back. They are the newest ones. Left out: none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resumable: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Attention {
    /// It waits for an answer.
    Question,
    /// Its turn has failed, and nobody has looked at that.
    Failure,
    /// Its turn has completed, and nobody has looked at that.
    Unseen,
}

impl fmt::Display for Attention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What is left out stays as it is.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct AgentChange {
    /// For later turns. Only while the agent is not at work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// `none`, `low`, `medium`, `high` or `max`. Only while the agent is not at work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effort: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    /// An agent that is at work cannot be archived, and one that gets work is archived no longer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub archived: Option<bool>,
    /// The `updatedAt` of the agent as its user has seen it. Unless a turn has ended since, that ends the `attention`
    /// for a failure or for unseen work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seen: Option<u64>,
}

/// Any message answers it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Question {
    pub text: String,
    /// Answers that the model suggests.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub choices: Vec<String>,
}

/// How full the model's context is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ContextUse {
    pub tokens: u64,
    /// Left out if the size of the model's context is unknown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<u64>,
}

/// For an idle agent's later turns. What is left out stays as it is.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ModelChange {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// `none`, `low`, `medium`, `high` or `max`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effort: Option<String>,
}

impl ModelChange {
    pub fn model(self, model: impl Into<String>) -> Self {
        Self { model: Some(model.into()), ..self }
    }

    pub fn effort(self, effort: impl Into<String>) -> Self {
        Self { effort: Some(effort.into()), ..self }
    }
}

/// How far the first start has come.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Progress {
    /// What has arrived of its repository, with submodules and LFS files. Left out: no clone is under way.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cloned_bytes: Option<u64>,
}

/// The command that judges an agent's work.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Check {
    pub command: String,
    /// Left out until it has run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub passed: Option<bool>,
}

/// An agent's place among those that one start gave the same task.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Attempt {
    /// The id of the first attempt.
    pub group: AgentId,
    /// Counted from 1.
    pub number: u64,
    pub of: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// Its first sandbox and checkout are being made.
    Starting,
    /// A turn is under way, or a message awaits its turn.
    Running,
    Completed,
    Failed,
    Cancelled,
}

impl Status {
    pub const ALL: [Self; 5] = [Self::Starting, Self::Running, Self::Completed, Self::Failed, Self::Cancelled];

    /// Whether more will happen with no further message.
    pub fn is_active(self) -> bool {
        matches!(self, Self::Starting | Self::Running)
    }
}

/// In any letter case.
impl std::str::FromStr for Status {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|status| status.to_string().eq_ignore_ascii_case(text.trim()));
        found.ok_or_else(|| format!("a status is starting, running, completed, failed or cancelled, not {text:?}"))
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TurnFailure {
    pub reason: FailureReason,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum FailureReason {
    Model,
    Sandbox,
    Repository,
    Budget,
    Other,
}

impl FailureReason {
    pub fn because(self, message: impl fmt::Display) -> TurnFailure {
        TurnFailure { reason: self, message: message.to_string() }
    }
}

impl fmt::Display for FailureReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    pub prompt_tokens: u64,
    pub completion_tokens: u64,
    pub total_tokens: u64,
    /// The part of `promptTokens` that was read from the provider's cache.
    #[serde(default)]
    pub cached_tokens: u64,
    /// In US dollars, at list prices. Left out if the price of any of its calls is unknown, or none has been made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost_usd: Option<f64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AgentAnswer {
    pub agent: Agent,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AgentResult {
    pub agent: Agent,
    /// What the model said last, after its last tool call. Left out unless its turn has completed with such words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer: Option<String>,
}

/// An agent that is gone.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Erased {
    pub id: AgentId,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AgentList {
    /// Newest first.
    pub agents: Vec<Agent>,
    /// Pass it as `after` for the next page.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
}
