//! Towline's frames, payloads, chunks and API types, to and from bytes. No I/O and no clocks.

mod failure;
mod path;
pub mod tree;

pub use failure::Failure;
pub use path::ContainerPath;

/// Bytes that are not what their place in the protocol calls for.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct DecodeError(String);

impl DecodeError {
    fn new(cause: impl ToString) -> Self {
        Self(cause.to_string())
    }
}
