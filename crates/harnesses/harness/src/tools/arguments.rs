//! The tools' arguments. The doc comments on them are the model's manual.

use schemars::JsonSchema;
use serde::Deserialize;

pub(super) enum Tool {
    Bash(Bash),
    Job(Job),
    Reading(Reading),
    WriteFile(WriteFile),
    EditFile(EditFile),
    ApplyPatch(ApplyPatch),
    Plan(Plan),
    Ask(Ask),
    PullRequest(PullRequest),
    Mcp(String, serde_json::Map<String, serde_json::Value>),
}

/// The tools that change nothing.
pub(super) enum Reading {
    File(ReadFile),
    Grep(Grep),
    Glob(Glob),
}

/// Runs a command in a new shell in /workspace, and gives its output and exit code. Long output is cut in the middle
/// and kept whole in a file. Prefer the other tools for reading, searching and editing files.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Bash {
    pub command: String,
    /// When to end the command. Default: 600, or 3600 in the background.
    pub timeout_seconds: Option<f64>,
    /// Start it as a job, and go on at once.
    pub background: Option<bool>,
}

/// Reads a text file, with a number before each line, or shows you a picture.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ReadFile {
    /// Absolute, or relative to /workspace.
    pub path: String,
    /// The first line to read, counted from 1.
    pub offset: Option<u64>,
    /// How many lines to read.
    pub limit: Option<u64>,
}

/// Makes a file or replaces it whole, and makes its parent folders. To change part of a file, edit it instead.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct WriteFile {
    pub path: String,
    pub content: String,
}

/// Replaces exact text in a file. Read the file first, and leave the line numbers out.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct EditFile {
    pub path: String,
    /// The text to replace, with its indentation, and enough around it that it occurs once.
    pub old: String,
    pub new: String,
    /// Replace every occurrence.
    pub all: Option<bool>,
}

/// Adds, changes, moves and deletes files. Nothing changes unless the whole patch applies.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ApplyPatch {
    /// *** Begin Patch
    /// *** Add File: PATH
    /// +each line
    /// *** Delete File: PATH
    /// *** Update File: PATH
    /// *** Move to: NEW PATH (optional)
    /// @@ a line above the change, such as its function's first (optional after the @@)
    ///  about three unchanged lines on each side, after a space
    /// -removed line
    /// +added line
    /// *** End of File (if the hunk ends there)
    /// *** End Patch
    pub input: String,
}

/// Finds the lines that match a regular expression. Skips what .gitignore ignores.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Grep {
    pub pattern: String,
    /// The file or folder to search. Default: /workspace.
    pub path: Option<String>,
    /// Search only files that match, such as *.rs.
    pub glob: Option<String>,
    pub ignore_case: Option<bool>,
    /// Lines to show before and after each match.
    pub context: Option<u64>,
    /// List only the files that have a match.
    pub files_only: Option<bool>,
}

/// Lists the files whose paths match a pattern, such as src/**/*.ts. Skips what .gitignore ignores.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Glob {
    pub pattern: String,
    /// The folder to look in. Default: /workspace.
    pub path: Option<String>,
}

/// Waits up to 10 minutes for a background job, reads its output so far, or ends it.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Job {
    pub action: JobAction,
    pub id: u64,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum JobAction {
    Wait,
    Read,
    End,
}

/// Shows the user your plan for work of several steps. Give the whole list each time, and keep it up to date.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Plan {
    pub steps: Vec<Step>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Step {
    pub text: String,
    pub status: Status,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Status {
    Pending,
    InProgress,
    Completed,
}

/// Asks the user, and ends your turn until they answer. Only for what you can neither find out nor reasonably decide.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Ask {
    pub question: String,
    /// Short answers to pick from. The user may give another.
    pub choices: Option<Vec<String>>,
}

/// Commits whatever is uncommitted, pushes your branch, and opens a pull request from it, or updates the open one.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct PullRequest {
    pub title: String,
    /// What changed and why, and how you checked it, in Markdown.
    pub body: Option<String>,
    pub draft: Option<bool>,
}
