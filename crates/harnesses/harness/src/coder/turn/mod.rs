//! The steps of one turn.

mod attached;
mod calls;
mod context;

use towline_link::Link;
use towline_model::{Backoff, Call, Finish, ModelId, Part, Reply, Request};
use towline_wire::api::{ContextUse, FailureReason, TurnFailure};

use self::context::ContextState;
use super::briefing::{Briefer, system_prompt};
use super::call::{self, Attempt, Purpose};
use super::repeats::Repeats;
use super::{Coder, shell};
use crate::shortfall::Shortfalls;
use crate::tools::{ToolSet, TurnTools};
use crate::{Entry, Halted, Journal, PromptCount, Record, Shortfall, Spent, TurnError, history};

pub(super) struct Turn<'a> {
    coder: &'a mut Coder,
    journal: &'a dyn Journal,
    briefer: Briefer,
    /// The sandbox as it was before the model was called.
    link: Option<Link>,
    system: String,
    tool_set: &'a ToolSet,
    spent: Spent,
    /// Whether the last step has asked the user something.
    has_asked: bool,
    /// The cost of dropped calls. It is added to the next reply's record, which spares a commit.
    unrecorded_tokens: u64,
    unrecorded_nanodollars: u64,
    backoff: Backoff,
    context: ContextState,
    shortfalls: Shortfalls,
    repeats: Repeats,
}

impl<'a> Turn<'a> {
    pub fn new(
        coder: &'a mut Coder,
        journal: &'a dyn Journal,
        briefer: Briefer,
        tool_set: &'a ToolSet,
        spent: Spent,
    ) -> Self {
        Self {
            coder,
            journal,
            briefer,
            link: None,
            system: String::new(),
            has_asked: false,
            unrecorded_nanodollars: 0,
            tool_set,
            spent,
            unrecorded_tokens: 0,
            backoff: Backoff::default(),
            context: ContextState::default(),
            shortfalls: Shortfalls::default(),
            repeats: Repeats::default(),
        }
    }

    pub async fn steps(&mut self, tools: &mut TurnTools<'_>) -> Result<(), TurnError> {
        loop {
            let answered =
                std::mem::take(&mut self.has_asked) || self.coder.history.last().is_some_and(Entry::is_answer);
            // Before the inbox is read, so that a spent budget leaves a waiting message missed, not taken and unanswered.
            if !answered {
                self.check_budgets()?;
            }
            let briefing = self.briefing().await?;
            let Some(entries) = self.journal.next_step(answered, briefing).await? else { return Ok(()) };
            if entries.iter().any(|entry| matches!(entry, Entry::Message { .. })) {
                self.repeats = Repeats::default();
            }
            self.coder.history.extend(entries);
            self.system = system_prompt(&self.coder.history, self.coder.settings.instructions.as_deref());
            self.check_budgets()?;
            self.deliver_attachments().await?;
            if self.must_summarise() {
                // Whatever arrives meanwhile joins the call that follows.
                self.summarise().await?;
                continue;
            }
            match self.call_model().await? {
                Attempt::Replied(reply) => {
                    if let Some(prompt) = self.check_count(&reply).await? {
                        self.take_reply(reply, prompt, tools).await?;
                    }
                }
                Attempt::Again => self.context.detector.call_again(),
                Attempt::Overflowed(message) => self.overflowed(&message).await?,
            }
        }
    }

    async fn briefing(&mut self) -> Result<Option<Entry>, TurnError> {
        if self.coder.model == ModelId::Shell {
            return Ok(None);
        }
        let tool_context = self.journal.tool_context().await?;
        self.link = Some(tool_context.link().clone());
        let due = self.briefer.due(&self.coder.history, &tool_context);
        Ok(self.journal.halt().run_until_cancelled(due).await.ok_or(Halted)?)
    }

    async fn take_reply(
        &mut self,
        Reply { parts, usage, finish }: Reply,
        prompt: Option<PromptCount>,
        tools: &mut TurnTools<'_>,
    ) -> Result<(), TurnError> {
        let calls: Vec<_> = history::calls(&parts).cloned().collect();
        let shortfall = Shortfall::of(finish);
        if let Some(shortfall) = shortfall.filter(|_| calls.is_empty()) {
            let detail = refusal_text(&parts);
            self.record(Record::Unfinished { parts, usage, shortfall }).await?;
            return self.count_shortfall(shortfall, &detail).await;
        }
        let reported = usage.unwrap_or_default();
        let unreported = Spent {
            steps: 0,
            tokens: self.unrecorded_tokens.saturating_sub(reported.budget_tokens()),
            nanodollars: self.unrecorded_nanodollars.saturating_sub(reported.nanodollars.unwrap_or(0)),
        };
        let context = (reported.prompt_tokens > 0).then(|| ContextUse {
            tokens: reported.prompt_tokens.saturating_add(reported.completion_tokens),
            limit: self.known_context_tokens(),
        });
        if let Some((link, call)) = self.link.as_ref().zip(calls.first()) {
            tools.prepare(link, call);
        }
        self.record(Record::Reply { parts, usage, prompt, unreported, context }).await?;
        tools.begin_step(finish == Finish::OutputLimit);
        let any_worked = self.run_calls(calls, tools).await?;
        match shortfall {
            Some(shortfall) if !any_worked => self.count_shortfall(shortfall, "").await?,
            _ => self.shortfalls = Shortfalls::default(),
        }
        if let Some(warning) = self.repeats.end_step()? {
            self.record(Record::Appended(Entry::note(&warning))).await?;
        }
        Ok(())
    }

    /// Fails the turn once the model has been asked to go on often enough.
    async fn count_shortfall(&mut self, shortfall: Shortfall, detail: &str) -> Result<(), TurnError> {
        if self.shortfalls.may_continue() {
            return Ok(());
        }
        if shortfall == Shortfall::Refused {
            self.record(Record::Appended(Entry::Retraction)).await?;
        }
        Err(shortfall.failure(detail).into())
    }

    async fn record(&mut self, record: Record) -> Result<(), Halted> {
        self.spent.add(&record);
        self.unrecorded_tokens = self.unrecorded_tokens.saturating_sub(record.budget_tokens());
        self.unrecorded_nanodollars = self.unrecorded_nanodollars.saturating_sub(record.nanodollars());
        self.has_asked |= matches!(record, Record::Asked(_));
        history::append(&mut self.coder.history, record.entries());
        self.journal.record(record).await
    }

    fn check_budgets(&self) -> Result<(), TurnFailure> {
        let steps = self.coder.settings.steps_max();
        let tokens = self.coder.settings.tokens_max();
        let spent = if self.spent.steps >= steps {
            format!("{steps} step{} (max_steps)", if steps == 1 { "" } else { "s" })
        } else if self.spent.tokens.saturating_add(self.unrecorded_tokens) >= tokens {
            format!("{tokens} tokens (max_tokens)")
        } else {
            let nanodollars = self.spent.nanodollars.saturating_add(self.unrecorded_nanodollars);
            return self.coder.settings.max_cost.map_or(Ok(()), |budget| budget.check(nanodollars));
        };
        Err(FailureReason::Budget.because(format!("the turn has used its budget of {spent}: send a message to go on")))
    }

    /// The size of the system prompt and the tools.
    fn preamble_bytes(&self) -> u64 {
        (self.system.len() + self.tool_set.bytes) as u64
    }

    async fn call_model(&mut self) -> Result<Attempt, TurnError> {
        self.load_pictures().await?;
        let Coder { settings, model, models, model_access, history, .. } = &*self.coder;
        if *model == ModelId::Shell {
            return Ok(Attempt::Replied(Reply { parts: shell::reply(history), usage: None, finish: Finish::Complete }));
        }
        let providers = model_access.allow_call().await?;
        let messages: Vec<_> = history.iter().filter_map(Entry::as_message).collect();
        let request =
            Request { system: &self.system, messages: &messages, tools: &self.tool_set.specs, effort: settings.effort };
        let call = match &self.context.detector.cache_breaker {
            None => models.call(&providers, model, &request),
            // Chat templates differ in which of the two they put first.
            Some(breaker) => {
                let system = format!("{breaker}{}", self.system);
                let mut tools = self.tool_set.specs.clone();
                tools[0].description.insert_str(0, breaker);
                models.call(&providers, model, &Request { system: &system, tools: &tools, ..request })
            }
        };
        self.attempt(call, Purpose::Step).await
    }

    /// The call is charged however it ends.
    async fn attempt(&mut self, mut call: Call, purpose: Purpose) -> Result<Attempt, TurnError> {
        let streamed = call::stream(&mut call, purpose, self.journal).await;
        let tokens = call.budget_tokens();
        self.unrecorded_nanodollars = self.unrecorded_nanodollars.saturating_add(call.nanodollars().unwrap_or(0));
        drop(call);
        if tokens > 0 {
            self.unrecorded_tokens = self.unrecorded_tokens.saturating_add(tokens);
            self.coder.model_access.charge(tokens).await;
        }
        let streamed = streamed?;
        if let Some(error) = streamed.error()
            && self.has_refused_pictures(error).await?
        {
            return Ok(Attempt::Again);
        }
        call::conclude(streamed, self.journal, &mut self.backoff).await
    }
}

fn refusal_text(parts: &[Part]) -> String {
    parts.iter().filter_map(|part| if let Part::Refusal { text } = part { Some(text.trim()) } else { None }).collect()
}
