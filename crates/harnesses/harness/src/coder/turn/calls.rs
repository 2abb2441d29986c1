//! Runs the tool calls of one step, and records their results in order.

use towline_model::{ModelId, ToolCall};

use super::Turn;
use crate::tools::TurnTools;
use crate::{Halted, Record, TurnError};

impl Turn<'_> {
    /// Says whether any of them gave no error.
    pub(super) async fn run_calls(
        &mut self,
        calls: Vec<ToolCall>,
        tools: &mut TurnTools<'_>,
    ) -> Result<bool, TurnError> {
        let mut any_worked = false;
        for call in calls {
            let result = tools.run(&call).await?;
            any_worked |= !result.is_error;
            // The commands of `shell` are the user's own.
            if self.coder.model != ModelId::Shell {
                self.repeats.observe(&call, &result);
            }
            let record = Record::Result { id: call.id, result: result.clone() };
            self.record(record).await.map_err(|Halted| TurnError::Halted(Some(result)))?;
        }
        Ok(any_worked)
    }
}
