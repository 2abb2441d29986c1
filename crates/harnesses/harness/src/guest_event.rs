//! What passes between a guest's turn and the owner of its inbox.

use towline_model::{Part, Usage};
use towline_wire::api::{Attachment, ContextUse, RowId};

use crate::{Spent, ToolResult};

#[derive(Debug, Clone)]
pub enum GuestEvent {
    /// Whether steers can be forwarded to the guest from now on.
    Listening(bool),
    /// The guest has every message that has entered the conversation.
    Acknowledged,
    /// These take the place of what has been streamed.
    Output(Vec<Part>),
    Result {
        id: String,
        result: ToolResult,
    },
    /// A message has entered the conversation: a forwarded steer, or else a text that the guest added itself.
    Receipt {
        message: Option<RowId>,
        text: String,
        acknowledged: bool,
    },
    /// A message that was forwarded is back in the inbox.
    Returned(RowId),
    /// All that [`GuestCommand::Recall`] could get back has been returned.
    Recalled,
    Usage(Usage),
    /// The cost of calls whose usage never came.
    Estimated(Spent),
    Context(ContextUse),
    Notice(String),
    /// The turn is over, even if messages wait.
    Ended {
        answer: String,
    },
}

#[derive(Debug, PartialEq)]
pub enum GuestCommand {
    /// With `cuts`, the steer may interrupt a model call.
    Steer { message: RowId, text: String, attachments: Vec<Attachment>, cuts: bool },
    /// Asks the guest to give back the steers that it has not delivered.
    Recall,
}
