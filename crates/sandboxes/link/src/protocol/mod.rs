//! What both ends of the link agree on. They are the same executable, so nothing here is versioned.

mod message;
mod request;

use std::fmt::Display;
use std::os::fd::AsFd;

use serde_json::value::RawValue;
use towline_wire::Failure;

pub use message::{Receiver, Sender, Shape};
pub use request::{Control, End, EnqueueOutcome, Grep, Outcome, Port, Report, Request};

/// How much of a file travels at a time, and the largest HTTP/2 frame.
pub const PIECE_BYTES: usize = 256 << 10;
/// What one stream may have in flight, and so what a reader that stalls costs its own end.
pub const STREAM_WINDOW_BYTES: u32 = 1 << 20;
/// The most that HTTP/2 allows.
pub const LINK_WINDOW_BYTES: u32 = i32::MAX as u32;
/// Calls open at once on one link, apart from connections.
pub const CALLS_MAX: usize = 1024;
/// Connections to one of the proxy's ports that are open at once. Further ones wait in the listener's backlog.
pub const CONNECTIONS_MAX: usize = 256;
/// Connections into the container that are open at once. Further ones are refused.
pub const DIALS_MAX: usize = 240;
/// One piece of a program's output.
pub const OUTPUT_BYTES_MAX: usize = 64 << 10;
/// A command's collected output, unless the call asks for less.
pub const COMMAND_TEXT_BYTES_MAX: usize = 64 << 10;
/// The answer to [`Control::Tail`].
pub const TAIL_BYTES_MAX: usize = 4 << 10;
/// A picture that the model reads.
pub const PICTURE_BYTES_MAX: usize = 32 << 20;
/// A call's arguments, as JSON.
pub const REQUEST_BYTES_MAX: usize = 32 << 20;
/// An answer that is one value.
pub const ANSWER_BYTES_MAX: usize = 8 << 20;
/// One refusal, as JSON.
pub const FAILURE_BYTES_MAX: usize = 1 << 20;
/// One filetree event, a snapshot included: about a million files with short names.
pub const EVENT_BYTES_MAX: usize = 32 << 20;
/// One chunk of an agent program's loop.
pub const CHUNK_BYTES_MAX: usize = 8 << 20;

/// The end of the error when no process or thread can be started. People and models both read it.
pub const AT_PROCESS_LIMIT: &str = "the sandbox is at its limit of processes. End a running command or job; \
    or, once the agent is idle, `towline stop` ends all that were left running, and keeps its files";

const STREAMS_MAX: usize = CALLS_MAX + Port::ALL.len() * CONNECTIONS_MAX + DIALS_MAX;
// Otherwise stalled streams could use up the connection's window and hold back the rest.
const _: () = assert!(STREAMS_MAX * (STREAM_WINDOW_BYTES as usize) < LINK_WINDOW_BYTES as usize);

#[derive(Debug, Clone, thiserror::Error)]
pub enum LinkError {
    /// The proxy said no. The sandbox is fine.
    #[error("{0}")]
    Refused(Failure),
    /// The link is gone, or the proxy broke the protocol. Either way the link is closed from here on.
    #[error("the sandbox has ended: {0}")]
    Lost(String),
}

impl LinkError {
    pub fn lost(cause: impl Display) -> Self {
        Self::Lost(cause.to_string())
    }
}

impl From<Failure> for LinkError {
    fn from(failure: Failure) -> Self {
        Self::Refused(failure)
    }
}

impl From<LinkError> for Failure {
    fn from(error: LinkError) -> Self {
        match error {
            LinkError::Refused(failure) => failure,
            lost @ LinkError::Lost(_) => Failure::new("sandbox", lost),
        }
    }
}

pub fn json(value: &impl serde::Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("the link's types have only string keys")
}

pub fn is_json_object(bytes: &[u8]) -> bool {
    serde_json::from_slice::<&RawValue>(bytes).is_ok_and(|value| value.get().starts_with('{'))
}

/// The default buffer holds less than one piece, which makes the two ends take turns. Only speed depends on this.
pub fn widen_socket(socket: impl AsFd) {
    let _ = rustix::net::sockopt::set_socket_send_buffer_size(socket, STREAM_WINDOW_BYTES as usize);
}
