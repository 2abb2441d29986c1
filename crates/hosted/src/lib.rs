//! Everything that a server does, short of speaking to clients: accounts, live sandboxes, and durable agents with their
//! inboxes, turns, transcripts, recovery and repositories. [`Host`] is the way in. Knows no route under `/api`, and no frame.

mod account;
mod actor;
mod agent_context;
mod agent_spec;
mod cluster;
mod feed;
mod fleet;
mod folder;
mod github_token;
mod harness_config;
mod host;
mod installed;
mod ledger;
mod metrics;
mod origin;
mod repository;
mod reserve;
mod sealer;
mod settings;

pub use account::{Caller, IsOwner};
pub use cluster::Peer;
pub use feed::Event;
pub use fleet::Question;
pub use folder::{DataFolder, OpenError};
pub use host::{Host, Joined, Session};
pub use origin::branch;
pub use settings::shells::SHARED_VARIABLES;
pub use settings::{LiveSettings, Settings};
use towline_wire::api::{Refusal, Slug};

type Result<T> = std::result::Result<T, Refusal>;

fn unavailable(cause: impl std::fmt::Display) -> Refusal {
    tracing::warn!("{cause}");
    Slug::Unavailable.because(format!("{cause}: try again"))
}

fn no_such_agent() -> Refusal {
    Slug::NotFound.because("there is no such agent")
}

fn now_millis() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}

/// Nothing that holds one of our locks can panic half-way through a change, so a poisoned one is still good.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
