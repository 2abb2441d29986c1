//! The harnesses that run an agent's loop, and their tools. Knows no HTTP route and no SQL.

mod coder;
mod harness;
mod history;
mod journal;
mod program;
mod tools;
mod transient;

pub use coder::{Coder, CoderSettings, Spent, TurnError};
pub use harness::{Chunks, Harness, PendingFate, busy};
pub use history::Entry;
pub use journal::{Fragment, Halted, Journal, Record, Sponsor};
pub use program::Program;
pub use tools::{Publisher, RefusedHosts, Surroundings, ToolResult, Workbench};
pub use transient::TransientCoder;
