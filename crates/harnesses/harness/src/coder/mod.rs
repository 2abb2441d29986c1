//! The built-in harness: a loop of model calls and tools. It runs in the server, and only its tools run in the sandbox.

mod briefing;
mod call;
mod repeats;
mod settings;
mod shell;
mod summary;
mod truncation;
mod turn;

use std::sync::Arc;

use towline_model::{Facts, ModelId, Models};

use self::briefing::Briefer;
pub use self::briefing::Surroundings;
pub use self::settings::CoderSettings;
use self::turn::Turn;
use crate::tools::{Offer, ToolSet, TurnTools};
use crate::{Entry, Halted, Journal, ModelAccess, Spent, TurnError, history};

pub struct Coder {
    settings: CoderSettings,
    model: ModelId,
    facts: Facts,
    models: Models,
    model_access: Arc<dyn ModelAccess>,
    surroundings: Surroundings,
    history: Vec<Entry>,
}

impl Coder {
    pub fn new(
        settings: CoderSettings,
        model: ModelId,
        models: Models,
        model_access: Arc<dyn ModelAccess>,
        surroundings: Surroundings,
        stored: Vec<Entry>,
    ) -> Self {
        let mut history = Vec::with_capacity(stored.len());
        history::append(&mut history, stored);
        history::forget_counts_of_other_models(&mut history, &model.to_string());
        Self {
            settings,
            facts: model_access.providers().facts(&model),
            model,
            models,
            model_access,
            surroundings,
            history,
        }
    }

    /// Lets the model ask questions, whatever its settings say.
    pub fn attend(&mut self) {
        self.settings.unattended = None;
    }

    /// Runs steps until the journal says that the turn is over. `spent` is not zero for a turn that goes on after a restart.
    pub async fn turn(&mut self, journal: &dyn Journal, spent: Spent) -> Result<(), TurnError> {
        let tool_context = journal.tool_context().await?;
        let tool_set = ToolSet::new(
            &tool_context,
            Offer {
                mcp: self.settings.mcp == Some(true) && self.model != ModelId::Shell,
                is_unattended: self.settings.unattended == Some(true),
                facts: self.facts,
            },
        );
        let tool_set = journal.halt().run_until_cancelled(tool_set).await.ok_or(Halted)?;
        let briefer = Briefer::new(self.surroundings.clone(), tool_set.mcp_error.clone());
        let mut turn = Turn::new(self, journal, briefer, &tool_set, spent);
        let mut tools = TurnTools::new(journal, &tool_set);
        let ending = turn.steps(&mut tools).await;
        if matches!(ending, Err(TurnError::Halted(_))) {
            tools.end_jobs().await;
        }
        ending
    }
}
