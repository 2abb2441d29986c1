//! The refusals that every part of the server gives in the same words.

use std::fmt::Display;

use towline_wire::api::{Refusal, Slug};

pub type Result<T> = std::result::Result<T, Refusal>;

/// The wait that a refusal names when a person has to mend its cause. Clients then report it at once, and do not retry.
const MENDING_SECONDS: u64 = 60;

/// The request is at fault.
pub fn invalid(cause: impl Display) -> Refusal {
    Slug::InvalidRequest.because(cause)
}

/// The server is at fault, and the same request may work soon.
pub fn unavailable(cause: impl Display) -> Refusal {
    tracing::warn!("{cause}");
    let cause = cause.to_string();
    Slug::Unavailable.because(if cause.contains("try again") { cause } else { format!("{cause}: try again") })
}

/// The server is at fault until its operator acts.
pub fn unavailable_until_mended(cause: impl Display) -> Refusal {
    tracing::warn!("{cause}");
    Refusal { retry_after: Some(MENDING_SECONDS), ..Slug::Unavailable.because(cause) }
}

pub fn no_such_agent() -> Refusal {
    Slug::NotFound.because("there is no such agent")
}

pub fn still_starting() -> Refusal {
    Slug::AgentNotReady.because("the agent's first sandbox is not up yet: try again")
}
