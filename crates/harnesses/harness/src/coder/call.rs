//! One attempt at a model call: streaming it, and cutting it for a steer.

use towline_model::{Backoff, Call, Event, Finish, ModelError, Part, Reply};
use towline_wire::api::FailureReason;

use crate::journal::wait_for_steer;
use crate::{Fragment, Halted, Journal, Record, TurnError};

pub(super) enum Attempt {
    Replied(Reply),
    /// Cut, or failed and waited for: look into the inbox, and call again.
    Again,
    Overflowed(String),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Step,
    /// Nobody watches a summary being written, and a steer does not cut it.
    Summary,
}

/// How a call's stream ended.
pub(super) struct Streamed {
    /// `None` if a steer cut it.
    ending: Option<Result<Reply, ModelError>>,
    /// Whether fragments have been recorded.
    was_shown: bool,
}

impl Streamed {
    pub fn error(&self) -> Option<&ModelError> {
        self.ending.as_ref()?.as_ref().err()
    }
}

pub(super) async fn stream(call: &mut Call, purpose: Purpose, journal: &dyn Journal) -> Result<Streamed, Halted> {
    let mut steered = journal.steered();
    let mut was_shown = false;
    let mut answering = false;
    let ending = loop {
        let event = tokio::select! {
            biased;
            () = journal.halt().cancelled() => return Err(Halted),
            _ = wait_for_steer(&mut steered), if purpose == Purpose::Step && !answering => break None,
            event = call.next() => event,
        };
        let (kind, text) = match event {
            Ok(Event::Text(text)) => (Fragment::Text, text),
            Ok(Event::Refusal(text)) => (Fragment::Refusal, text),
            Ok(Event::Reasoning(text)) => (Fragment::Reasoning, text),
            Ok(Event::ToolCallBegun) => {
                answering = true;
                continue;
            }
            Ok(Event::Done(reply)) => break Some(Ok(reply)),
            Err(error) => break Some(Err(error)),
        };
        if purpose == Purpose::Step {
            was_shown = true;
            answering |= kind != Fragment::Reasoning;
            journal.record(Record::Fragment(kind, text)).await?;
        }
    };
    Ok(Streamed { ending, was_shown })
}

/// Takes back the fragments of a call that is to be made again, and waits if it has failed.
pub(super) async fn conclude(
    Streamed { ending, was_shown }: Streamed,
    journal: &dyn Journal,
    backoff: &mut Backoff,
) -> Result<Attempt, TurnError> {
    let outcome = match ending {
        None => Attempt::Again,
        Some(Ok(reply)) => {
            *backoff = Backoff::default();
            return Ok(Attempt::Replied(reply));
        }
        Some(Err(ModelError::Refused(text))) => {
            Attempt::Replied(Reply { parts: vec![Part::Refusal { text }], usage: None, finish: Finish::Refused })
        }
        Some(Err(ModelError::ContextOverflow(message))) => Attempt::Overflowed(message),
        Some(Err(ModelError::Fatal(message))) => return Err(FailureReason::Model.because(message).into()),
        Some(Err(ModelError::Transient { message, retry_after })) => {
            let Some(wait) = backoff.next(retry_after) else {
                let retries = backoff.attempts();
                return Err(FailureReason::Model
                    .because(format!("{message} (given up after {retries} retries)"))
                    .into());
            };
            journal.record(Record::Retry { cause: Some((message, wait)), discard: was_shown }).await?;
            journal.halt().run_until_cancelled(tokio::time::sleep(wait)).await.ok_or(Halted)?;
            return Ok(Attempt::Again);
        }
    };
    if was_shown {
        journal.record(Record::Retry { cause: None, discard: true }).await?;
    }
    Ok(outcome)
}
