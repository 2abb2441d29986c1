//! What can go wrong, shaped by what the caller does next.

use std::io;

use towline_http::root_cause;
use towline_wire::api::{Refusal, Slug};
use towline_wire::{DecodeError, Failure};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The server said no, and changed nothing.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// A scope or a channel ended with the protocol's `ERR`.
    #[error(transparent)]
    Failed(#[from] Failure),
    /// The URL or the token cannot be used.
    #[error("{0}")]
    Settings(String),
    /// The request was not sent.
    #[error("cannot reach the server at {url} ({cause}): check the address, and that the server runs")]
    Unreachable { url: String, cause: String },
    /// The request may or may not have taken effect.
    #[error("the connection to the server was lost ({0}): check that the server runs, and try again")]
    Disconnected(String),
    #[error("the container has ended or was parked: attach again, or run a new one")]
    Ended,
    /// A bare finish.
    #[error("the server does not serve this request: upgrade it")]
    NotServed,
    #[error("a stream was left unread and held up the rest of its connection: keep reading it, or drop it")]
    Lagged,
    /// The caller's own stream failed, so the write or the upload was abandoned.
    #[error("cannot read what was to be sent: {0}")]
    Content(io::Error),
    #[error("the answer makes no sense ({0}): check that the address is a Towline server's")]
    Unexpected(String),
}

impl Error {
    /// Whether the same request may succeed in a moment. Repeat a start or a send only under its key.
    ///
    /// A refusal that names a wait in [`Refusal::retry_after`] is not transient.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Unreachable { .. } | Self::Disconnected(_) => true,
            Self::Refused(Refusal { retry_after: Some(_), .. }) => false,
            Self::Refused(refusal) => matches!(refusal.error, Slug::AgentNotReady | Slug::Unavailable),
            Self::Failed(failure) => matches!(failure.kind().as_deref(), Some("agent-not-ready" | "unavailable")),
            _ => false,
        }
    }

    pub(crate) fn lost(error: impl std::error::Error) -> Self {
        Self::Disconnected(root_cause(&error))
    }

    pub(crate) fn unexpected(cause: impl ToString) -> Self {
        Self::Unexpected(cause.to_string())
    }
}

impl From<DecodeError> for Error {
    fn from(error: DecodeError) -> Self {
        Self::unexpected(error)
    }
}
