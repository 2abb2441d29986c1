//! What a sandbox's calls through the model gateway have used, against its turn's budget.

use std::sync::{Mutex, MutexGuard};

use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use towline_model::{Cost, Usage};
use towline_wire::api::{ContextUse, FailureReason, TurnFailure};
use towline_wire::{Chunk, Failure};

use crate::{Dollars, Shortfall, Spent};

/// The token budget of a turn whose agent value sets none.
pub(crate) const DEFAULT_TOKENS_MAX: u64 = 20_000_000;

/// Of one turn.
#[derive(Clone, Copy)]
pub(crate) struct Budget {
    pub tokens: u64,
    pub cost: Option<Dollars>,
}

impl Default for Budget {
    fn default() -> Self {
        Self { tokens: DEFAULT_TOKENS_MAX, cost: None }
    }
}

#[derive(Default)]
pub struct Meter(Mutex<Counters>);

#[derive(Default)]
struct Counters {
    budget: Budget,
    spent: Spent,
    /// A model whose price is unknown has been called.
    is_unpriced: bool,
    /// Usage that no [`LoopEvent`] has reported yet. `None` while no provider has reported anything in this turn.
    unreported: Option<Usage>,
    /// The same for estimates.
    unreported_estimate: Spent,
    unreported_context: Option<ContextUse>,
    fault: Option<Fault>,
}

/// What was wrong with the last step's call.
#[derive(Clone)]
pub enum Fault {
    Failed(TurnFailure),
    Unfinished(Shortfall),
}

/// What comes from a guest's loop.
pub(crate) enum LoopEvent {
    /// It has taken its prompt.
    Begun,
    Chunk(Chunk),
    Usage(Usage),
    Estimated(Spent),
    Context(ContextUse),
}

pub(crate) type LoopEvents = BoxStream<'static, Result<LoopEvent, Failure>>;

impl Meter {
    fn counters(&self) -> MutexGuard<'_, Counters> {
        self.0.lock().expect("nothing panics while it holds the meter")
    }

    /// Calls that are made between two turns count against the first, and show in the second.
    pub(crate) fn begin_turn(&self, budget: Budget, spent: Spent) {
        let mut counters = self.counters();
        let unreported = counters.unreported.filter(|unreported| *unreported != Usage::default());
        *counters = Counters { budget, spent, unreported, ..Counters::default() };
    }

    pub fn allow_call(&self) -> Result<(), TurnFailure> {
        let Counters { budget: Budget { tokens, cost }, spent, is_unpriced, .. } = *self.counters();
        let cause = match cost {
            _ if spent.tokens >= tokens => {
                format!("the turn has used its budget of {tokens} tokens (max_tokens): send a message to go on")
            }
            Some(_) if is_unpriced => {
                "the agent has called a model whose price is unknown, so max_cost cannot be kept \
                to: add that model's price to the settings"
                    .into()
            }
            _ => return cost.map_or(Ok(()), |cost| cost.check(spent.nanodollars)),
        };
        Err(FailureReason::Budget.because(cause))
    }

    /// As of the step that the guest is taking.
    pub fn set_context(&self, context: ContextUse) {
        self.counters().unreported_context = Some(context);
    }

    /// Returns the tokens that count against budgets.
    pub fn spend(&self, cost: Cost) -> u64 {
        let mut counters = self.counters();
        let (tokens, nanodollars) = match cost {
            Cost::Estimated { tokens, nanodollars } => {
                counters.unreported_estimate.add_cost(tokens, nanodollars.unwrap_or(0));
                (tokens, nanodollars)
            }
            Cost::Reported(usage) => {
                let unreported = counters.unreported.get_or_insert_default();
                let before = if *unreported == Usage::default() { Some(0) } else { unreported.nanodollars };
                unreported.nanodollars =
                    before.zip(usage.nanodollars).map(|(before, more)| before.saturating_add(more));
                unreported.prompt_tokens = unreported.prompt_tokens.saturating_add(usage.prompt_tokens);
                unreported.cached_tokens = unreported.cached_tokens.saturating_add(usage.cached_tokens);
                unreported.completion_tokens = unreported.completion_tokens.saturating_add(usage.completion_tokens);
                (usage.budget_tokens(), usage.nanodollars)
            }
        };
        counters.spent.add_cost(tokens, nanodollars.unwrap_or(0));
        counters.is_unpriced |= nanodollars.is_none();
        tokens
    }

    pub fn set_fault(&self, fault: Option<Fault>) {
        self.counters().fault = fault;
    }

    pub(crate) fn fault(&self) -> Option<Fault> {
        self.counters().fault.clone()
    }

    pub(crate) fn failure(&self) -> Option<TurnFailure> {
        if let Fault::Failed(failure) = self.fault()? { Some(failure) } else { None }
    }

    /// Puts the unreported usage ahead of `event`, which is `None` at the loop's end.
    /// The gateway's count takes the place of the guest's own.
    fn with_usage(&self, event: Option<Result<LoopEvent, Failure>>) -> [Option<Result<LoopEvent, Failure>>; 4] {
        let mut counters = self.counters();
        let event = match event {
            Some(Ok(LoopEvent::Chunk(Chunk::Usage { prompt_tokens, completion_tokens, .. }))) => {
                let own = Usage { prompt_tokens, completion_tokens, ..Usage::default() };
                counters.unreported.is_none().then_some(Ok(LoopEvent::Usage(own)))
            }
            other => other,
        };
        let unreported =
            counters.unreported.as_mut().map(std::mem::take).filter(|unreported| *unreported != Usage::default());
        let estimate = std::mem::take(&mut counters.unreported_estimate);
        [
            unreported.map(|usage| Ok(LoopEvent::Usage(usage))),
            (estimate.tokens > 0).then_some(Ok(LoopEvent::Estimated(estimate))),
            counters.unreported_context.take().map(|context| Ok(LoopEvent::Context(context))),
            event,
        ]
    }

    pub(crate) fn add_usage(
        self: &std::sync::Arc<Self>,
        event: impl Stream<Item = Result<LoopEvent, Failure>> + Send + 'static,
    ) -> LoopEvents {
        let meter = self.clone();
        let with_end = event.map(Some).chain(stream::iter([None]));
        with_end.flat_map(move |event| stream::iter(meter.with_usage(event).into_iter().flatten())).boxed()
    }
}

pub(crate) fn usage_chunk(Usage { prompt_tokens, completion_tokens, .. }: Usage) -> Chunk {
    Chunk::Usage { prompt_tokens, completion_tokens, total_tokens: prompt_tokens.saturating_add(completion_tokens) }
}
