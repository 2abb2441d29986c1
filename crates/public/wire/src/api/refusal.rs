//! How the API says no.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Failure;

/// A refusal changes nothing and leaves no row.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub error: Slug,
    /// What to do about it.
    pub message: String,
    /// In seconds, when it is known that the same request will be refused until then, as under GitHub's rate limit.
    #[serde(default, rename = "retryAfter", skip_serializing_if = "Option::is_none")]
    pub retry_after: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Slug {
    InvalidRequest,
    MessageTooLong,
    InvalidToken,
    GithubSignInRequired,
    RepositoryNotReachable,
    Forbidden,
    NotFound,
    MethodNotAllowed,
    AgentNotReady,
    AgentRetired,
    MessageSettled,
    RequestTooLarge,
    TooMany,
    Unavailable,
    #[serde(other)]
    #[schemars(skip)]
    Unknown,
}

impl Slug {
    pub fn status(self) -> u16 {
        match self {
            Self::InvalidRequest | Self::MessageTooLong => 400,
            Self::InvalidToken => 401,
            Self::GithubSignInRequired | Self::RepositoryNotReachable | Self::Forbidden => 403,
            Self::NotFound => 404,
            Self::MethodNotAllowed => 405,
            Self::AgentNotReady | Self::AgentRetired | Self::MessageSettled => 409,
            Self::RequestTooLarge => 413,
            Self::TooMany => 429,
            Self::Unavailable => 503,
            Self::Unknown => 500,
        }
    }

    pub fn because(self, message: impl fmt::Display) -> Refusal {
        Refusal { error: self, message: message.to_string(), retry_after: None }
    }
}

impl fmt::Display for Slug {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// On a channel, the slug is the `kind`.
impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::new(&refusal.error.to_string(), refusal.message)
    }
}
