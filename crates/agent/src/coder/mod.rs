//! The built-in harness: a loop of model calls and tools. It runs in the server, and only its tools run in the sandbox.

mod call;
mod prompt;
mod settings;
mod shell;
mod summary;

use std::sync::Arc;

use futures_util::future::join;
use serde::{Deserialize, Serialize};
use towline_model::{Backoff, Message, ModelId, Models, Part, Reply, Request};
use towline_wire::api::{FailureReason, TurnFailure};

use self::call::{Attempt, Purpose};
pub use self::settings::CoderSettings;
use crate::history::{self, BYTES_PER_TOKEN};
use crate::tools::{Offer, TurnTools};
use crate::{Entry, Halted, Journal, Record, Sponsor, ToolResult};

/// Shares of the context: where a summary is made, how much is put to its writer, and how much stays as it is.
const SUMMARISE_AT_PERCENT: u64 = 80;
const SUMMARY_INPUT_PERCENT: u64 = 70;
const KEEP_PERCENT: u64 = 20;

/// How often one step is tried again after the provider says that it does not fit.
const OVERFLOWS_MAX: u32 = 4;

/// `shell` forgets its earlier turns once they have this many entries.
const SHELL_OLD_ENTRIES_MAX: usize = 64;

pub struct Coder {
    settings: CoderSettings,
    model: ModelId,
    models: Models,
    sponsor: Arc<dyn Sponsor>,
    history: Vec<Entry>,
}

/// What a turn has used of its budgets.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Spent {
    pub steps: u64,
    pub tokens: u64,
}

impl Spent {
    pub fn add(&mut self, record: &Record) {
        self.steps += u64::from(matches!(record, Record::Reply { .. }));
        self.tokens = self.tokens.saturating_add(record.budget_tokens());
    }
}

#[derive(Debug)]
pub enum TurnError {
    Failed(TurnFailure),
    /// With the result of the call that was running, which the journal has not recorded.
    Halted(Option<ToolResult>),
}

impl From<TurnFailure> for TurnError {
    fn from(failure: TurnFailure) -> Self {
        Self::Failed(failure)
    }
}

impl From<Halted> for TurnError {
    fn from(Halted: Halted) -> Self {
        Self::Halted(None)
    }
}

impl Coder {
    pub fn new(
        settings: CoderSettings,
        model: ModelId,
        models: Models,
        sponsor: Arc<dyn Sponsor>,
        history: Vec<Entry>,
    ) -> Self {
        Self { settings, model, models, sponsor, history }
    }

    /// Runs steps until the journal says that the turn is over. `spent` is not nil for a turn that goes on after a restart.
    pub async fn turn(&mut self, journal: &dyn Journal, spent: Spent) -> Result<(), TurnError> {
        let workbench = journal.workbench().await?;
        let system = prompt::system(&workbench, self.settings.instructions.as_deref());
        let offer = Offer::new(&workbench, self.settings.mcp == Some(true) && self.model != ModelId::Shell);
        let (mut system, offer) = journal.halt().run_until_cancelled(join(system, offer)).await.ok_or(Halted)?;
        if let Some(cause) = &offer.mcp_fault {
            system +=
                &format!("\nThe user's MCP tools cannot be reached in this turn ({cause}). Say so if you need them.\n");
        }
        let mut turn =
            Turn { coder: self, journal, system, offer: &offer, spent, backoff: Backoff::default(), overflows: 0 };
        let mut tools = TurnTools::new(journal, &offer);
        let ending = turn.steps(&mut tools).await;
        if matches!(ending, Err(TurnError::Halted(_))) {
            tools.end_jobs().await;
        }
        ending
    }
}

struct Turn<'a> {
    coder: &'a mut Coder,
    journal: &'a dyn Journal,
    system: String,
    offer: &'a Offer,
    spent: Spent,
    backoff: Backoff,
    /// How often the provider has said that this step does not fit.
    overflows: u32,
}

impl Turn<'_> {
    async fn steps(&mut self, tools: &mut TurnTools<'_>) -> Result<(), TurnError> {
        let (mut must_shorten, mut shortened) = (false, false);
        loop {
            let answered = self.coder.history.last().is_some_and(Entry::is_answer);
            // Checked first where it can be, so that a waiting message is missed, and not taken and left unanswered.
            if !answered {
                self.check_budgets()?;
            }
            let Some(entries) = self.journal.next_step(answered).await? else { return Ok(()) };
            self.coder.history.extend(entries);
            self.check_budgets()?;
            if must_shorten || (!shortened && self.is_long()) {
                // Whatever arrived meanwhile joins the call that follows.
                shortened = self.shorten().await?;
                must_shorten &= !shortened;
                continue;
            }
            let Reply { parts, usage, truncated } = match self.ask().await? {
                Attempt::Replied(reply) => reply,
                Attempt::Again => continue,
                Attempt::Overflowed(message) => {
                    self.overflowed(&message)?;
                    must_shorten = true;
                    continue;
                }
            };
            (self.overflows, shortened) = (0, false);
            let calls: Vec<_> = history::calls(&parts).cloned().collect();
            self.record(Record::Reply { parts, usage }).await?;
            tools.begin_step(truncated);
            for call in calls {
                let result = tools.run(&call).await?;
                let record = Record::Result { id: call.id, result: result.clone() };
                self.record(record).await.map_err(|Halted| TurnError::Halted(Some(result)))?;
            }
        }
    }

    async fn record(&mut self, record: Record) -> Result<(), Halted> {
        self.spent.add(&record);
        if record.usage().is_some() {
            self.coder.sponsor.charge(record.budget_tokens()).await;
        }
        self.coder.history.extend(record.entry());
        self.journal.record(record).await
    }

    fn check_budgets(&self) -> Result<(), TurnFailure> {
        let (steps, tokens) = (self.coder.settings.steps_max(), self.coder.settings.tokens_max());
        let spent = if self.spent.steps >= steps {
            format!("{steps} step{} (max_steps)", if steps == 1 { "" } else { "s" })
        } else if self.spent.tokens >= tokens {
            format!("{tokens} tokens (max_tokens)")
        } else {
            return Ok(());
        };
        Err(FailureReason::Budget.because(format!("the turn has used its budget of {spent}: send a message to go on")))
    }

    async fn ask(&mut self) -> Result<Attempt, TurnError> {
        let Coder { settings, model, models, sponsor, history } = &*self.coder;
        if *model == ModelId::Shell {
            return Ok(Attempt::Replied(Reply { parts: shell::reply(history), usage: None, truncated: false }));
        }
        let providers = sponsor.allow_call().await?;
        let messages: Vec<_> = history.iter().map(Entry::as_message).collect();
        let request =
            Request { system: &self.system, messages: &messages, tools: &self.offer.specs, effort: settings.effort };
        call::attempt(models.call(&providers, model, &request), Purpose::Step, self.journal, &mut self.backoff).await
    }

    /// A share of the context. Each overflow shows that the context is smaller than was thought, and halves it.
    fn share(&self, percent: u64) -> u64 {
        let context = self.coder.settings.context_tokens.unwrap_or_else(|| self.coder.model.context_tokens());
        let context = match self.overflows {
            0 => context,
            overflows => context.min(self.context_tokens()) >> (overflows - 1),
        };
        context / 100 * percent
    }

    fn context_tokens(&self) -> u64 {
        history::context_tokens(&self.coder.history, ((self.system.len() + self.offer.bytes) / BYTES_PER_TOKEN) as u64)
    }

    fn is_long(&self) -> bool {
        match self.coder.model {
            ModelId::Shell => shell::turn_start(&self.coder.history) > SHELL_OLD_ENTRIES_MAX,
            _ => self.context_tokens() > self.share(SUMMARISE_AT_PERCENT) && summary::split(&self.coder.history, 0) > 0,
        }
    }

    fn overflowed(&mut self, message: &str) -> Result<(), TurnFailure> {
        self.overflows += 1;
        if self.overflows > OVERFLOWS_MAX || summary::split(&self.coder.history, 0) == 0 {
            return Err(FailureReason::Model.because(format!(
                "the conversation cannot be made to fit: use a model with a larger context ({message})"
            )));
        }
        Ok(())
    }

    /// Replaces old steps by a summary. False when the attempt is to be made again.
    async fn shorten(&mut self) -> Result<bool, TurnError> {
        let Coder { model, models, sponsor, history, .. } = &*self.coder;
        let (history, usage) = if *model == ModelId::Shell {
            (history[shell::turn_start(history)..].to_vec(), None)
        } else {
            let (old, kept) = history.split_at(summary::split(history, self.share(KEEP_PERCENT)));
            let text = summary::render(old, self.share(SUMMARY_INPUT_PERCENT));
            let providers = sponsor.allow_call().await?;
            let request =
                Request { system: summary::SYSTEM, messages: &[Message::User(&text)], tools: &[], effort: None };
            let call = models.call(&providers, model, &request);
            let reply = match call::attempt(call, Purpose::Summary, self.journal, &mut self.backoff).await? {
                Attempt::Replied(reply) => reply,
                Attempt::Again => return Ok(false),
                Attempt::Overflowed(message) => return Ok(self.overflowed(&message).map(|()| false)?),
            };
            let texts =
                reply.parts.iter().filter_map(|part| if let Part::Text { text } = part { Some(&**text) } else { None });
            let summary: String = texts.collect();
            if summary.trim().is_empty() {
                let cause = "the model wrote no summary of the old steps: send a message to try again";
                return Err(FailureReason::Model.because(cause).into());
            }
            (summary::shortened(&summary, kept), Some(reply.usage.unwrap_or_default()))
        };
        self.record(Record::Shortened { history: history.clone(), usage }).await?;
        self.coder.history = history;
        Ok(true)
    }
}
