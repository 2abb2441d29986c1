//! Keeps a turn's requests within the model's context, by having old steps summarised.

use std::time::Duration;

use towline_model::{Block, Message, ModelId, Reply, Request};
use towline_wire::api::FailureReason;

use super::{Turn, refusal_text};
use crate::coder::call::{Attempt, Purpose};
use crate::coder::truncation::{Detector, Verdict};
use crate::coder::{Coder, shell, summary};
use crate::history::{self, BYTES_PER_TOKEN};
use crate::{Entry, Halted, PromptCount, Record, Shortfall, TurnError};

/// Assumed for a model that is not in the table.
const UNKNOWN_CONTEXT_TOKENS: u64 = 128_000;

/// Shares of the context: where a summary is made, how much its model call is given, and how much stays as it is.
const SUMMARISE_AT_PERCENT: u64 = 80;
const SUMMARY_INPUT_PERCENT: u64 = 70;
const KEEP_PERCENT: u64 = 20;

/// How often one step is tried again after it has been found not to fit.
const OVERFLOWS_MAX: u32 = 4;

/// A context with less room than this beside the system prompt and the tools is too small to work in.
const ROOM_TOKENS_MIN: u64 = 3_000;

/// `shell` forgets its earlier turns once they have this many entries.
const SHELL_OLD_ENTRIES_MAX: usize = 64;

/// What a turn has learned about whether its requests fit the model's context.
#[derive(Default)]
pub(super) struct ContextState {
    pub detector: Detector,
    /// The context of a server that has been found to drop what does not fit.
    learned_tokens: Option<u64>,
    /// How often this step has been found not to fit.
    overflows: u32,
    is_too_long: bool,
    /// Whether a summary has been made for this step.
    is_summarised: bool,
}

impl Turn<'_> {
    pub fn known_context_tokens(&self) -> Option<u64> {
        let stated = self.coder.settings.context_tokens.or(self.coder.facts.context_tokens);
        stated.into_iter().chain(self.context.learned_tokens).min()
    }

    /// A share of the context. Each overflow shows that the context is smaller than was thought, and halves it.
    pub fn share(&self, percent: u64) -> u64 {
        let context = self.known_context_tokens().unwrap_or(UNKNOWN_CONTEXT_TOKENS);
        let context = match self.context.overflows {
            0 => context,
            overflows => context.min(self.context_tokens()) >> (overflows - 1),
        };
        context / 100 * percent
    }

    fn preamble_tokens(&self) -> u64 {
        self.preamble_bytes() / BYTES_PER_TOKEN as u64
    }

    fn context_tokens(&self) -> u64 {
        history::context_tokens(&self.coder.history, self.preamble_tokens())
    }

    pub fn must_summarise(&self) -> bool {
        let history = &self.coder.history;
        match self.coder.model {
            _ if self.context.is_too_long => true,
            _ if self.context.is_summarised => false,
            ModelId::Shell => shell::turn_start(history) > SHELL_OLD_ENTRIES_MAX,
            _ => self.context_tokens() > self.share(SUMMARISE_AT_PERCENT) && summary::split(history, 0) > 0,
        }
    }

    /// Notes that the step does not fit, and says whether a summary may still help.
    fn may_summarise(&mut self) -> bool {
        self.context.overflows += 1;
        self.context.is_too_long = true;
        self.context.overflows <= OVERFLOWS_MAX && summary::split(&self.coder.history, 0) > 0
    }

    /// Likewise, but it also gives up attachments.
    async fn make_room(&mut self) -> Result<bool, Halted> {
        if self.may_summarise() {
            return Ok(true);
        }
        self.context.overflows = 0;
        self.context.is_too_long = false;
        self.leave_attachments_out().await
    }

    pub async fn overflowed(&mut self, message: &str) -> Result<(), TurnError> {
        if self.make_room().await? {
            return Ok(());
        }
        let cause = format!("the conversation cannot be made to fit: use a model with a larger context ({message})");
        Err(FailureReason::Model.because(cause).into())
    }

    /// `None` if the reply is dropped, because the model may not have seen the whole request. Otherwise the count of
    /// the request, if there is one to rely on.
    pub async fn check_count(&mut self, reply: &Reply) -> Result<Option<Option<PromptCount>>, TurnError> {
        let tokens = reply.usage.unwrap_or_default().prompt_tokens;
        let model = Some(self.coder.model.to_string());
        let hidden_pictures = self.hidden_pictures().try_into().ok();
        let count = PromptCount { tokens, preamble_bytes: self.preamble_bytes(), model, hidden_pictures };
        let may_truncate = self.coder.facts.context_tokens.is_none();
        // A router's models are named `MAKER/MODEL`.
        self.context.detector.is_routed = self.coder.model.name().is_some_and(|name| name.contains('/'));
        let verdict = self.context.detector.classify(&self.coder.history, &count, may_truncate);
        match verdict {
            Verdict::Whole | Verdict::Partial => {
                self.context.overflows = 0;
                self.context.is_summarised = false;
                return Ok(Some((verdict == Verdict::Whole).then_some(count)));
            }
            Verdict::Unsure => self.record(Record::Retry { cause: None, discard: true }).await?,
            Verdict::Truncated { context_tokens } => self.truncated(context_tokens).await?,
        }
        Ok(None)
    }

    async fn truncated(&mut self, context_tokens: u64) -> Result<(), TurnError> {
        let cause = format!("the model's server takes only about {context_tokens} tokens, and has dropped the rest");
        self.context.learned_tokens = Some(context_tokens);
        if context_tokens >= self.preamble_tokens() + ROOM_TOKENS_MIN && self.make_room().await? {
            return Ok(self.record(Record::Retry { cause: Some((cause, Duration::ZERO)), discard: true }).await?);
        }
        self.record(Record::Retry { cause: None, discard: true }).await?;
        let advice = "give it a larger context (for Ollama, start it with OLLAMA_CONTEXT_LENGTH=32768 or more), and \
                      resume the turn";
        Err(FailureReason::Model.because(format!("{cause}: {advice}")).into())
    }

    /// Makes one attempt to replace old steps by a summary.
    pub async fn summarise(&mut self) -> Result<(), TurnError> {
        let Coder { model, models, model_access, history, .. } = &*self.coder;
        let (entry, usage) = if *model == ModelId::Shell {
            (Entry::Summary { text: None, kept: history[shell::turn_start(history)..].to_vec() }, None)
        } else {
            let split = summary::split(history, self.share(KEEP_PERCENT));
            let mut text = summary::render(&history[..split], self.share(SUMMARY_INPUT_PERCENT));
            if self.shortfalls.any() {
                text += summary::BE_BRIEF;
            }
            let providers = model_access.allow_call().await?;
            let content = [Block::text(text)];
            let request =
                Request { system: summary::SYSTEM, messages: &[Message::User(&content)], tools: &[], effort: None };
            let call = models.call(&providers, model, &request);
            let reply = match self.attempt(call, Purpose::Summary).await? {
                Attempt::Replied(reply) => reply,
                Attempt::Again => return Ok(()),
                Attempt::Overflowed(message) => return self.overflowed(&message).await,
            };
            let summary = history::reply_text(&reply.parts);
            // A summary that is not whole would lose the rest for good.
            if let Some(shortfall) = Shortfall::of(reply.finish).or(summary.is_empty().then_some(Shortfall::Empty)) {
                let detail = format!("it was to summarise the old steps. {}", refusal_text(&reply.parts));
                return self.count_shortfall(shortfall, detail.trim_end_matches(['.', ' '])).await;
            }
            (summary::entry(summary, &self.coder.history, split), Some(reply.usage.unwrap_or_default()))
        };
        self.record(Record::Summary { entry, usage }).await?;
        self.context.is_too_long = false;
        self.context.is_summarised = true;
        Ok(())
    }
}
