//! Towline's frames, payloads, chunks and API types, to and from bytes. No I/O and no clocks.
//!
//! What a server sends may gain fields in a later release, so match its structs with `..`.

pub mod api;
mod caller;
pub mod channel;
mod chunk;
pub mod endpoint;
mod exec;
mod failure;
mod frame;
mod path;
mod payload;
pub mod tree;
pub mod volume;

pub use chunk::{Chunk, Content};
pub use failure::Failure;
pub use frame::{Frame, PIECE_BYTES_MAX};
pub use path::ContainerPath;
pub use payload::{Answer, Done};

/// Bytes that are not what their place in the protocol calls for.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct DecodeError(String);

impl DecodeError {
    fn new(cause: impl ToString) -> Self {
        Self(cause.to_string())
    }
}
