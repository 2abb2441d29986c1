//! The harnesses that run an agent's loop, and their tools. Knows no HTTP route and no SQL.

mod acp;
mod coder;
mod guest;
mod harness;
mod history;
mod journal;
mod meter;
mod program;
mod shortfall;
mod tools;
mod waiting;

use acp::Acp;
pub use acp::{AcpLaunch, AcpSettings, DUMMY_KEY};
pub use coder::{Coder, CoderSettings, Spent, TurnError};
pub use guest::{GuestCommand, GuestEvent, GuestLaunch, LateOutput};
pub use harness::{Chunks, Harness, PendingFate, busy, not_blank};
pub use history::{Entry, PromptCount};
pub use journal::{Fragment, Halted, Journal, ModelAccess, Record};
pub use meter::{Fault, Meter};
use program::Program;
pub use shortfall::Shortfall;
pub use tools::{Publisher, RefusedHosts, SandboxInfo, ToolContext, ToolResult};

#[cfg(fuzzing)]
pub use {acp::chunks_of_updates, guest::transcribe};
