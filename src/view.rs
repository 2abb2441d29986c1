//! Showing an agent as it works, and passing on what the user says to it.
//!
//! The `feed` brings events, and the `renderer` turns them into append-only text. A `printer` writes
//! that to a pipe, and a `screen` writes it above an input line. On a terminal, prose goes through `markdown` first.
//! The `session` joins them to the user's input.

mod buffer;
pub mod checkpoints;
mod completion;
mod compose;
mod editor;
mod feed;
mod footer;
mod frontend;
mod input;
mod keys;
mod markdown;
mod outbox;
mod patch_start;
mod printer;
mod renderer;
mod screen;
mod session;
pub mod slash;
mod terminal;
mod tool;

pub use feed::{FeedItem, feed};
pub use frontend::is_interactive;
pub use patch_start::PatchStart;
pub use printer::Printer;
pub use session::{Session, Stay, notify};
pub use tool::summary as call_summary;

#[derive(Debug, Clone, Copy, Default, clap::Args)]
pub struct Format {
    /// Show all of each tool call's output, not only a few lines
    #[arg(long, conflicts_with = "json")]
    pub full: bool,
    /// Print one JSON event on each line
    #[arg(long)]
    pub json: bool,
}
