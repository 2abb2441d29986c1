//! PID 1 of a sandbox ([`serve`]), and the handle that the server holds on it ([`Link`]).
//!
//! The two share one byte stream, on which each call is an HTTP/2 stream. The handle trusts nothing that it receives.

mod handle;
mod init;
mod protocol;

pub use handle::{Command, Connection, Controller, Link, Output, PendingFate, Pieces, Pipe, Process, Stream, Upload};
#[cfg(fuzzing)]
pub use init::EventParser;
pub use init::{Config, Volume, serve};
pub use protocol::{End, Fate, LinkError, Outcome, Port, Summary};

pub type Result<T> = std::result::Result<T, LinkError>;
