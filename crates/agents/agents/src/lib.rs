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

/// The wait that a refusal names when a person has to mend its cause. Clients then report it at once, and do not retry.
const MENDING_SECONDS: u64 = 60;

fn unavailable(cause: impl std::fmt::Display + 'static) -> Refusal {
    let from_store = (&cause as &dyn std::any::Any).downcast_ref::<towline_store::Error>();
    if from_store.is_some_and(towline_store::Error::needs_operator) {
        return unavailable_until_mended(cause);
    }
    tracing::warn!("{cause}");
    let cause = cause.to_string();
    Slug::Unavailable.because(if cause.contains("try again") { cause } else { format!("{cause}: try again") })
}

fn unavailable_until_mended(cause: impl std::fmt::Display) -> Refusal {
    tracing::warn!("{cause}");
    Refusal { retry_after: Some(MENDING_SECONDS), ..Slug::Unavailable.because(cause) }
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
