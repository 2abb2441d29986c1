//! Accounts, what the owner grants them, and what the server says of itself.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::AccountId;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct NewAccount {
    pub name: String,
    #[serde(default)]
    pub grants: Grants,
}

impl NewAccount {
    pub fn new(name: impl Into<String>, grants: Grants) -> Self {
        Self { name: name.into(), grants }
    }
}

/// All that an account may use.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Grants {
    /// Model ids, each of which may end in `*`. Left out: the server's default model and `shell`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub models: Option<Vec<String>>,
    /// Counted by the UTC day, without the tokens that a provider reads from its cache.
    pub tokens_per_day: u64,
    /// How many sandboxes may be live at once.
    pub sandboxes: u32,
    /// How many agents it may keep, live or parked.
    pub agents: u32,
    /// How many of the server's images may be there because it pulled them. Its oldest unused one makes way for a new one.
    pub images: u32,
    /// The highest memory ceiling of one sandbox, in bytes.
    pub memory: u64,
    /// The most that one sandbox may write, in bytes.
    pub disk: u64,
    /// Whether it may use the image `host`.
    pub host: bool,
    /// The repositories that it may reach through the server's GitHub App: each `owner/name`, or `owner/*`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub repositories: Vec<String>,
}

impl Default for Grants {
    fn default() -> Self {
        Self {
            models: None,
            tokens_per_day: 5_000_000,
            sandboxes: 4,
            agents: 1_000,
            images: 10,
            memory: 2 << 30,
            disk: 10 << 30,
            host: false,
            repositories: Vec::new(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AccountGrants {
    pub grants: Grants,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Account {
    pub id: AccountId,
    pub name: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CreatedAccount {
    pub account: Account,
    /// Shown this once: the server keeps only its hash.
    pub token: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AccountList {
    pub accounts: Vec<Account>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GithubToken {
    /// An empty one signs out.
    pub token: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ServerInfo {
    pub version: String,
    /// The folders that this account's sandboxes are lent, read-only.
    pub lent: Vec<String>,
    /// What runs the sandboxes, unless the server does so itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub engine: Option<String>,
    /// For the owner: how many workspaces have no agent, if any do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub orphans: Option<usize>,
    /// For the owner, if the server runs the sandboxes itself: a name for its machine and its user there. A command that
    /// has the same one sees the same files.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machine: Option<String>,
}

/// Settings by the names of their variables. They stand in for the server's own environment until it exits.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Variables {
    /// An empty value unsets one.
    pub variables: BTreeMap<String, String>,
}
