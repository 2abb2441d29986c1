//! PID 1 of a sandbox ([`serve`]), and the handle that the server holds on it ([`Link`]).
//!
//! The two share one byte stream, on which each call is an HTTP/2 stream. The handle trusts nothing that it receives.

mod handle;
mod init;
mod protocol;

pub use handle::{Command, Link, PendingFate, Pieces, Pipe, PostgresConnection, Upload};
pub use init::{Config, serve};
pub use protocol::{End, Fate, LinkError, Outcome};

pub type Result<T> = std::result::Result<T, LinkError>;
