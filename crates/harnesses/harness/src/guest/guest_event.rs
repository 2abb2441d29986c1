//! What passes between a guest's turn and whoever keeps its inbox.

use towline_model::{Part, Usage};
use towline_wire::api::RowId;

use crate::ToolResult;

#[derive(Debug, Clone)]
pub enum GuestEvent {
    /// Whether steers can be handed over from now on.
    Listening(bool),
    /// The guest has every message that has entered the conversation.
    Acknowledged,
    /// These take the place of what has been streamed.
    Output(Vec<Part>),
    Result {
        id: String,
        result: ToolResult,
    },
    /// A message has entered the conversation: one that was handed over, or else words of the guest's own.
    Receipt {
        message: Option<RowId>,
        text: String,
        acknowledged: bool,
    },
    /// A message that was handed over is back in the inbox.
    Returned(RowId),
    /// All that [`GuestCommand::Recall`] could get back has been returned.
    Recalled,
    Usage(Usage),
    /// The tokens of calls whose usage never came.
    Estimated(u64),
    Notice(String),
    /// The turn is over, whatever waits.
    Ended {
        answer: String,
    },
}

#[derive(Debug, PartialEq)]
pub enum GuestCommand {
    /// Without `cuts`, it may not cut a model call short.
    Steer {
        message: RowId,
        text: String,
        cuts: bool,
    },
    Recall,
}
