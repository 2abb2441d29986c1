//! One attempt at a model call: streaming it, and cutting it for a steer.

use towline_model::{Backoff, Call, Event, ModelError, Reply};
use towline_wire::api::FailureReason;

use super::TurnError;
use crate::journal::steer_waits;
use crate::{Fragment, Halted, Journal, Record};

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

pub(super) async fn attempt(
    mut call: Call,
    purpose: Purpose,
    journal: &dyn Journal,
    backoff: &mut Backoff,
) -> Result<Attempt, TurnError> {
    let mut steered = journal.steered();
    let (mut streamed, mut answering) = (false, false);
    let error = loop {
        let event = tokio::select! {
            biased;
            () = journal.halt().cancelled() => return Err(Halted.into()),
            _ = steer_waits(&mut steered), if purpose == Purpose::Step && !answering => break None,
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
            Ok(Event::Done(reply)) => {
                *backoff = Backoff::default();
                return Ok(Attempt::Replied(reply));
            }
            Err(error) => break Some(error),
        };
        if purpose == Purpose::Step {
            (streamed, answering) = (true, answering || kind != Fragment::Reasoning);
            journal.record(Record::Fragment(kind, text)).await?;
        }
    };
    drop(call);
    let outcome = match error {
        None => Attempt::Again,
        Some(ModelError::ContextOverflow(message)) => Attempt::Overflowed(message),
        Some(ModelError::Fatal(message)) => return Err(FailureReason::Model.because(message).into()),
        Some(ModelError::Transient { message, retry_after }) => {
            let Some(wait) = backoff.next(retry_after) else {
                let retries = backoff.attempts();
                return Err(FailureReason::Model
                    .because(format!("{message} (given up after {retries} retries)"))
                    .into());
            };
            journal.record(Record::Retry { cause: Some((message, wait)), discard: streamed }).await?;
            journal.halt().run_until_cancelled(tokio::time::sleep(wait)).await.ok_or(Halted)?;
            return Ok(Attempt::Again);
        }
    };
    if streamed {
        journal.record(Record::Retry { cause: None, discard: true }).await?;
    }
    Ok(outcome)
}
