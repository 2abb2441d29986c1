//! The built-in harness: a loop of model calls and tools. It runs in the server, and only its tools run in the sandbox.

mod call;
mod context;
mod prompt;
mod repeats;
mod settings;
mod shell;
mod summary;
mod truncation;
mod turn;

use std::sync::Arc;

use futures_util::future::join;
use serde::{Deserialize, Serialize};
use towline_model::{ModelId, Models};
use towline_wire::api::TurnFailure;

pub use self::settings::CoderSettings;
use self::turn::Turn;
use crate::tools::{Offer, TurnTools};
use crate::{Entry, Halted, Journal, ModelAccess, Record, ToolResult, history};

pub struct Coder {
    settings: CoderSettings,
    model: ModelId,
    models: Models,
    model_access: Arc<dyn ModelAccess>,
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
        self.steps += u64::from(matches!(record, Record::Reply { .. } | Record::Unfinished { .. }));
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
        model_access: Arc<dyn ModelAccess>,
        stored: Vec<Entry>,
    ) -> Self {
        let mut history = Vec::with_capacity(stored.len());
        history::append(&mut history, stored);
        Self { settings, model, models, model_access, history }
    }

    /// Runs steps until the journal says that the turn is over. `spent` is not nil for a turn that goes on after a restart.
    pub async fn turn(&mut self, journal: &dyn Journal, spent: Spent) -> Result<(), TurnError> {
        let tool_context = journal.tool_context().await?;
        let system = prompt::system(&tool_context, self.settings.instructions.as_deref());
        let offer = Offer::new(&tool_context, self.settings.mcp == Some(true) && self.model != ModelId::Shell);
        let (mut system, offer) = journal.halt().run_until_cancelled(join(system, offer)).await.ok_or(Halted)?;
        if let Some(cause) = &offer.mcp_fault {
            system +=
                &format!("\nThe user's MCP tools cannot be reached in this turn ({cause}). Say so if you need them.\n");
        }
        let mut turn = Turn::new(self, journal, system, &offer, spent);
        let mut tools = TurnTools::new(journal, &offer);
        let ending = turn.steps(&mut tools).await;
        if matches!(ending, Err(TurnError::Halted(_))) {
            tools.end_jobs().await;
        }
        ending
    }
}
