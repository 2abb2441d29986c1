//! The calls of `towline doctor --model`, and what they cost.

use std::fmt;
use std::time::Duration;

use towline_model::{
    Backoff, Effort, Event, Facts, Message, ModelError, ModelId, Models, Providers, Reply, Request, ToolSpec, Usage,
};

use crate::print::Progress;

const SYSTEM: &str = "You are being used to test a connection. Do as you are asked, in few words.";
/// Of one call, when the provider is busy. Someone is waiting, so these are fewer and shorter than an agent's.
const ATTEMPTS_MAX: u32 = 3;
const RETRY_WAIT_MAX: Duration = Duration::from_secs(10);
/// Ends a model that never stops. It is far above what any question here needs.
const CALL_TOKENS_MAX: u64 = 30_000;

pub struct Probe {
    pub providers: Providers,
    pub model: ModelId,
    pub facts: Facts,
    models: Models,
    /// Since it was last taken.
    pub cost: Cost,
    /// Whether the last call went through only after its reasoning was taken out.
    pub lost_reasoning: bool,
}

impl Probe {
    pub fn new(providers: Providers, model: ModelId) -> Self {
        let facts = providers.facts(&model);
        Self { providers, model, facts, models: Models::default(), cost: Cost::default(), lost_reasoning: false }
    }

    pub async fn ask(
        &mut self,
        messages: &[Message<'_>],
        tools: &[ToolSpec],
        effort: Option<Effort>,
    ) -> Result<Reply, ModelError> {
        let request = Request { system: SYSTEM, messages, tools, effort };
        let progress = Progress::new(format!("asking {}", self.model), None);
        progress.during(self.with_retries(&request)).await
    }

    async fn with_retries(&mut self, request: &Request<'_>) -> Result<Reply, ModelError> {
        let mut backoff = Backoff::default();
        loop {
            let outcome = self.once(request).await;
            let Err(ModelError::Transient { retry_after, .. }) = &outcome else { return outcome };
            match backoff.next(*retry_after) {
                Some(wait) if wait <= RETRY_WAIT_MAX && backoff.attempts() < ATTEMPTS_MAX => {
                    tokio::time::sleep(wait).await
                }
                _ => return outcome,
            }
        }
    }

    async fn once(&mut self, request: &Request<'_>) -> Result<Reply, ModelError> {
        let mut call = self.models.call(&self.providers, &self.model, request);
        let outcome = loop {
            match call.next().await {
                Ok(Event::Done(reply)) => break Ok(reply),
                Ok(_) if call.budget_tokens() <= CALL_TOKENS_MAX => {}
                Ok(_) => break Err(ModelError::Fatal(format!("it had not finished after {CALL_TOKENS_MAX} tokens"))),
                Err(error) => break Err(error),
            }
        };
        self.lost_reasoning = call.lost_reasoning();
        self.cost.add(match outcome.as_ref().ok().and_then(|reply| reply.usage) {
            Some(usage) => Cost::of(usage),
            None => Cost { tokens: call.budget_tokens(), nanodollars: call.nanodollars(), is_estimate: true },
        });
        outcome
    }
}

#[derive(Clone, Copy)]
pub struct Cost {
    pub tokens: u64,
    /// `None` if the price is unknown.
    nanodollars: Option<u64>,
    /// Whether the provider left some of the tokens unreported.
    is_estimate: bool,
}

impl Default for Cost {
    fn default() -> Self {
        Self { tokens: 0, nanodollars: Some(0), is_estimate: false }
    }
}

impl Cost {
    fn of(usage: Usage) -> Self {
        let tokens = usage.prompt_tokens.saturating_add(usage.completion_tokens);
        Self { tokens, nanodollars: usage.nanodollars, is_estimate: false }
    }

    pub fn add(&mut self, more: Self) {
        // A request that was refused is free at any price.
        if more.tokens > 0 {
            self.tokens = self.tokens.saturating_add(more.tokens);
            self.nanodollars = self.nanodollars.zip(more.nanodollars).map(|(sum, more)| sum.saturating_add(more));
            self.is_estimate |= more.is_estimate;
        }
    }
}

impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{} tokens, ", if self.is_estimate { "about " } else { "" }, self.tokens)?;
        match self.nanodollars {
            Some(nanodollars) => write!(f, "${:.4}", nanodollars as f64 / 1e9),
            None => f.write_str("price unknown"),
        }
    }
}
