//! What to do about a reply that ends without finishing the work: ask the model to go on, and in the end give up.

use towline_model::Finish;
use towline_wire::api::{FailureReason, TurnFailure};

/// How often in a row the model is asked to go on.
const CONTINUATIONS_MAX: u32 = 3;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Shortfall {
    OutputLimit,
    Interrupted,
    Empty,
    Refused,
}

impl Shortfall {
    pub fn of(finish: Finish) -> Option<Self> {
        match finish {
            Finish::Complete => None,
            Finish::OutputLimit => Some(Self::OutputLimit),
            Finish::Interrupted => Some(Self::Interrupted),
            Finish::Empty => Some(Self::Empty),
            Finish::Refused => Some(Self::Refused),
        }
    }

    fn what(self) -> &'static str {
        match self {
            Self::OutputLimit => "was cut at the output limit",
            Self::Interrupted => "was ended early by the provider",
            Self::Empty => "was empty",
            Self::Refused => "was refused or filtered",
        }
    }

    /// For the transcript.
    pub fn notice(self) -> String {
        format!("The model's reply {}.", self.what())
    }

    /// For the model.
    pub(crate) fn note(self) -> String {
        let request = match self {
            Self::OutputLimit => "Go on from where it ended, and write less at once.",
            Self::Interrupted => "Go on from where it ended.",
            Self::Empty => "Go on with the task, or give your report if it is done.",
            Self::Refused => "It has been discarded. Go on with the task, if it is one that you can do.",
        };
        format!("Your last reply {}. {request}", self.what())
    }

    /// `detail` is the provider's own explanation, if it gave one.
    pub(crate) fn failure(self, detail: &str) -> TurnFailure {
        let advice = match self {
            Self::OutputLimit => "raise the model server's output limit or lower the effort, and resume the turn",
            Self::Interrupted | Self::Empty => "resume the turn to try again, or use another model",
            Self::Refused => {
                "the turn is left out of what the model sees from now on, and its files are kept, so send the request \
                 in other words"
            }
        };
        let detail = if detail.is_empty() { String::new() } else { format!(" ({detail:.600})") };
        FailureReason::Model.because(format!("the model did not finish: its reply {}{detail}; {advice}", self.what()))
    }
}

/// Counts the replies in a row that have fallen short.
#[derive(Default)]
pub(crate) struct Shortfalls(u32);

impl Shortfalls {
    /// Counts one more, and says whether the model may still be asked to go on.
    pub fn may_continue(&mut self) -> bool {
        self.0 += 1;
        self.0 <= CONTINUATIONS_MAX
    }

    pub fn any(&self) -> bool {
        self.0 > 0
    }
}
