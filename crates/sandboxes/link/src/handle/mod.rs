//! The server's end of the link.

mod agent;
mod answers;
mod command;
mod files;
mod link;
mod pipe;
mod ports;
mod process;
mod process_limit;
mod snapshot;
mod stream;
mod transfer;

pub use agent::PendingFate;
pub use command::{Command, HeldCommand};
pub use files::FileContent;
pub use link::Link;
pub use pipe::Pipe;
pub use ports::Connection;
pub use process::{Controller, Output, Process};
pub use snapshot::{Changes, Reported, Restore};
pub use stream::Stream;
pub use transfer::{Pieces, Upload};
