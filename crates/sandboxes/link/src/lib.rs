//! The link: the one byte stream between the server and a sandbox, on which each call is an HTTP/2 stream.
//!
//! [`protocol`] is what both ends agree on. [`Link`] is the server's end, which trusts nothing that it receives. The
//! sandbox's end, called the proxy, is in `towline-init`.

mod handle;
pub mod protocol;
pub mod snapshot;

pub use handle::{
    Changes, Command, Connection, Controller, FileContent, HeldCommand, Link, Output, PendingFate, Pieces, Pipe,
    Process, Reported, Restore, Stream, Upload,
};
pub use protocol::{End, EnqueueOutcome, Grep, LinkError, Outcome, Port};

pub type Result<T> = std::result::Result<T, LinkError>;
