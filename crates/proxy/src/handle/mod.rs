//! The server's end of the link.

mod agent;
mod answers;
mod command;
mod files;
mod link;
mod postgres;
mod transfer;

pub use agent::PendingFate;
pub use command::Command;
pub use link::Link;
pub use postgres::{Pipe, PostgresConnection};
pub use transfer::{Pieces, Upload};
