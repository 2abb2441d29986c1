//! An agent's pull request.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct NewPullRequest {
    /// Left out: the agent's title.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    /// In Markdown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body: Option<String>,
    /// The branch to merge into. Left out: the one that the agent started from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub draft: Option<bool>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PullRequest {
    pub number: u64,
    /// Its page on GitHub.
    pub url: String,
    pub title: String,
    /// `open`, `closed` or `merged`.
    pub state: String,
    pub draft: bool,
    pub branch: String,
    pub base: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PullRequestAnswer {
    pub pull_request: PullRequest,
    /// Left out if nothing was pushed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pushed: Option<Pushed>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pushed {
    /// The id that the branch is now at.
    pub commit: String,
    /// How many commits are new there.
    pub commits: u64,
    /// How many commits that others had pushed to the branch were merged into the agent's work first.
    pub merged_commits: u64,
    /// Whether commits that the agent had pushed before, and has rewritten since, were replaced.
    pub forced: bool,
}
