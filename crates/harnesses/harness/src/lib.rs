//! The harnesses that run an agent's loop, and their tools. Knows no HTTP route and no SQL.
//!
//! [`Coder`] is the built-in loop, which runs in the server. A *guest* runs its own loop in the sandbox: a program of
//! the user's, or an agent that speaks the Agent Client Protocol (ACP). Both write [`Record`]s to a [`Journal`]. A *steer*
//! is a message that joins the running turn.

mod acp;
mod attachments;
mod coder;
mod cost;
mod guest;
mod guest_event;
mod guest_prompt;
mod harness;
mod history;
mod journal;
mod meter;
mod program;
mod running_guest;
mod sandbox_info;
mod shortfall;
mod step_barrier;
mod tool_context;
mod tool_result;
mod tools;
mod waiting;

pub use acp::{AcpLaunch, AcpSettings, DUMMY_KEY};
pub use coder::{Coder, CoderSettings, Surroundings};
pub use cost::Dollars;
pub use guest::{GuestLaunch, LateOutput};
pub use guest_event::{GuestCommand, GuestEvent};
pub use harness::{Chunks, Harness, PendingFate, busy, not_blank};
pub use history::{Entry, PromptCount};
pub use journal::{Fragment, Halted, Journal, ModelAccess, Record, Spent, TurnError};
pub use meter::{Fault, Meter};
pub use sandbox_info::{Attachments, EndedJob, PERSONAL_FOLDER, Project, Publisher, RefusedHosts, SandboxInfo};
pub use shortfall::Shortfall;
pub use step_barrier::StepBarrier;
pub use tool_context::ToolContext;
pub use tool_result::ToolResult;

#[cfg(fuzzing)]
pub use {acp::chunks_of_updates, guest::transcribe};
