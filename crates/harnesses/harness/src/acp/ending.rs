//! Decides whether a prompt that has returned has finished the work. No I/O.

use agent_client_protocol_schema::v1::StopReason;
use towline_wire::Failure;
use towline_wire::api::{FailureReason, TurnFailure};

use crate::Shortfall;
use crate::meter::Fault;
use crate::shortfall::Shortfalls;

/// The kind of the failure of a loop whose model has refused.
pub(crate) const REFUSED: &str = "refusal";

pub(super) enum Ending {
    Done,
    /// Prompt it again.
    Unfinished(Shortfall),
    Failed(Failure),
}

/// `fault` is what the gateway saw of the last step. It counts because Codex gives a model's error as its answer, and
/// ends the prompt as usual.
pub(super) fn classify(stop_reason: Option<StopReason>, fault: Option<Fault>, shortfalls: &mut Shortfalls) -> Ending {
    let shortfall = match (stop_reason, fault) {
        (Some(StopReason::Refusal), _) => Shortfall::Refused,
        (_, Some(Fault::Failed(failure))) => return Ending::Failed(with_reason(failure)),
        (Some(StopReason::MaxTurnRequests), _) => {
            let cause = "the agent has stopped at its own limit of steps: send a message to go on";
            return Ending::Failed(with_reason(FailureReason::Budget.because(cause)));
        }
        (_, Some(Fault::Unfinished(shortfall))) => shortfall,
        (Some(StopReason::MaxTokens), None) => Shortfall::OutputLimit,
        (Some(StopReason::Cancelled), None) => Shortfall::Interrupted,
        (_, None) => return Ending::Done,
    };
    match shortfall {
        // The agent's session holds what was refused, so another prompt would be refused too.
        Shortfall::Refused => Ending::Failed(Failure::new(REFUSED, shortfall.failure("").message)),
        _ if shortfalls.may_continue() => Ending::Unfinished(shortfall),
        _ => Ending::Failed(with_reason(shortfall.failure(""))),
    }
}

fn with_reason(TurnFailure { reason, message }: TurnFailure) -> Failure {
    Failure::new(&reason.to_string(), message)
}

/// The reason of a failure that [`classify`] has made.
pub(crate) fn reason_of(failure: &Failure) -> Option<FailureReason> {
    match failure.kind()?.as_str() {
        "model" | REFUSED => Some(FailureReason::Model),
        "budget" => Some(FailureReason::Budget),
        _ => None,
    }
}
