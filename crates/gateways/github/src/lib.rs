//! GitHub's REST API and App tokens, and the git gateway that keeps tokens out of a sandbox.
//!
//! Knows nothing of accounts or agents, or of where a personal token is kept.

mod app;
mod clients;
mod etags;
mod git;
mod limits;
mod pulls;
mod rest;
mod site;
mod tokens;

pub use app::App;
#[cfg(fuzzing)]
pub use git::passed_push;
pub use git::{Origin, PushLog, Tip, git_refusal};
pub use rest::Repository;
pub use site::Site;

/// Holds connections and App tokens. Wherever it takes a `repository`, that is an `owner/name` that is safe in a URL.
#[derive(Default)]
pub struct GitHub {
    clients: clients::Clients,
    tokens: tokens::Tokens,
    limits: limits::RateLimits,
    etags: etags::Etags,
}

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    SignInRequired(String),
    #[error("{0}")]
    NotReachable(String),
    /// GitHub understood the request, and will not do it.
    #[error("{0}")]
    Invalid(String),
    /// Trying again later may work.
    #[error("{0}")]
    Unavailable(String),
    /// GitHub has asked for a pause, until whose end nothing is sent to it.
    #[error("{cause}: try again in {}", humantime::format_duration(*wait))]
    Paused { cause: &'static str, wait: std::time::Duration },
}

impl Error {
    fn sign_in(cause: &str) -> Self {
        Self::SignInRequired(format!("{cause}: give a GitHub token with `towline account github`"))
    }

    fn transport(error: &(dyn std::error::Error + 'static)) -> Self {
        let cause = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
        Self::Unavailable(format!("GitHub did not answer ({cause})"))
    }
}
