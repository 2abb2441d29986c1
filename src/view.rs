//! Showing an agent as it works, and passing on what the user says to it.
//!
//! The `feed` brings events, and the `narrator` turns them into text that is only ever added to. A `printer` writes
//! that to a pipe, and a `screen` writes it above an input line. The `session` joins them to the user's input.

mod editor;
mod feed;
mod flow;
mod footer;
mod front;
mod input;
mod keys;
mod narrator;
mod outbox;
mod printer;
mod screen;
mod script;
mod session;
mod terminal;
mod tool;

pub use feed::{Fed, feed};
pub use printer::Printer;
pub use session::{Session, Stay};

#[derive(Debug, Clone, Copy, Default, clap::Args)]
pub struct Format {
    /// Show all of each tool call's output, not only a few lines
    #[arg(long, conflicts_with = "json")]
    pub full: bool,
    /// Print one JSON event on each line
    #[arg(long)]
    pub json: bool,
}
