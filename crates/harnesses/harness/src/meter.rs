//! What a sandbox's calls through the model gateway have used, against its turn's budget.

use std::sync::{Mutex, MutexGuard};

use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use towline_model::{Cost, Usage};
use towline_wire::api::{FailureReason, TurnFailure};
use towline_wire::{Chunk, Failure};

use crate::Shortfall;

/// The token budget of a turn whose agent value sets none.
pub(crate) const DEFAULT_TOKENS_MAX: u64 = 20_000_000;

pub struct Meter(Mutex<Reading>);

#[derive(Default)]
struct Reading {
    budget: u64,
    spent: u64,
    /// What has not been told of in a loop yet. `None` while no provider has reported anything in this turn.
    untold: Option<Usage>,
    /// The same for estimates.
    untold_estimate: u64,
    fault: Option<Fault>,
}

/// What was wrong with the last step's call.
#[derive(Clone)]
pub enum Fault {
    Failed(TurnFailure),
    Unfinished(Shortfall),
}

/// What comes from a guest's loop.
pub(crate) enum Heard {
    /// It has taken its prompt.
    Begun,
    Chunk(Chunk),
    Usage(Usage),
    Estimated(u64),
}

pub(crate) type Hearing = BoxStream<'static, Result<Heard, Failure>>;

impl Default for Meter {
    fn default() -> Self {
        Self(Mutex::new(Reading { budget: DEFAULT_TOKENS_MAX, ..Reading::default() }))
    }
}

impl Meter {
    fn reading(&self) -> MutexGuard<'_, Reading> {
        self.0.lock().expect("nothing panics while it holds the meter")
    }

    /// Calls that are made between two turns count against the first, and show in the second.
    pub(crate) fn begin_turn(&self, budget: u64, spent: u64) {
        let mut reading = self.reading();
        let untold = reading.untold.filter(|untold| *untold != Usage::default());
        *reading = Reading { budget, spent, untold, ..Reading::default() };
    }

    pub fn allow_call(&self) -> Result<(), TurnFailure> {
        let Reading { budget, spent, .. } = *self.reading();
        let cause = || format!("the turn has used its budget of {budget} tokens (max_tokens): send a message to go on");
        if spent < budget { Ok(()) } else { Err(FailureReason::Budget.because(cause())) }
    }

    /// Gives the tokens that count.
    pub fn spend(&self, cost: Cost) -> u64 {
        let mut reading = self.reading();
        let tokens = match cost {
            Cost::Estimated(tokens) => {
                reading.untold_estimate = reading.untold_estimate.saturating_add(tokens);
                tokens
            }
            Cost::Reported(usage) => {
                let untold = reading.untold.get_or_insert_default();
                untold.prompt_tokens = untold.prompt_tokens.saturating_add(usage.prompt_tokens);
                untold.cached_tokens = untold.cached_tokens.saturating_add(usage.cached_tokens);
                untold.completion_tokens = untold.completion_tokens.saturating_add(usage.completion_tokens);
                usage.budget_tokens()
            }
        };
        reading.spent = reading.spent.saturating_add(tokens);
        tokens
    }

    pub fn set_fault(&self, fault: Option<Fault>) {
        self.reading().fault = fault;
    }

    pub(crate) fn fault(&self) -> Option<Fault> {
        self.reading().fault.clone()
    }

    pub(crate) fn failure(&self) -> Option<TurnFailure> {
        if let Fault::Failed(failure) = self.fault()? { Some(failure) } else { None }
    }

    /// What stands for `heard`, or for the loop's end. The gateway's count takes the place of the guest's own.
    fn with_usage(&self, heard: Option<Result<Heard, Failure>>) -> [Option<Result<Heard, Failure>>; 3] {
        let mut reading = self.reading();
        let heard = match heard {
            Some(Ok(Heard::Chunk(Chunk::Usage { prompt_tokens, completion_tokens, .. }))) => {
                let own = Usage { prompt_tokens, cached_tokens: 0, completion_tokens };
                reading.untold.is_none().then_some(Ok(Heard::Usage(own)))
            }
            other => other,
        };
        let untold = reading.untold.as_mut().map(std::mem::take).filter(|untold| *untold != Usage::default());
        let estimate = std::mem::take(&mut reading.untold_estimate);
        [untold.map(|usage| Ok(Heard::Usage(usage))), (estimate > 0).then_some(Ok(Heard::Estimated(estimate))), heard]
    }

    pub(crate) fn add_usage(
        self: &std::sync::Arc<Self>,
        heard: impl Stream<Item = Result<Heard, Failure>> + Send + 'static,
    ) -> Hearing {
        let meter = self.clone();
        let with_end = heard.map(Some).chain(stream::iter([None]));
        with_end.flat_map(move |heard| stream::iter(meter.with_usage(heard).into_iter().flatten())).boxed()
    }
}
