//! Runs the tool calls of one step, and records their results in order.

use std::future::ready;

use futures_util::{FutureExt, StreamExt};
use tokio::sync::mpsc;
use towline_model::{ModelId, ToolCall};

use super::Turn;
use crate::tools::{Caller, Reads, TurnTools};
use crate::{Halted, Record, ToolResult, TurnError};

impl Turn<'_> {
    /// Says whether any of them gave no error.
    pub(super) async fn run_calls(
        &mut self,
        calls: Vec<ToolCall>,
        tools: &mut TurnTools<'_>,
    ) -> Result<bool, TurnError> {
        let mut worked = Vec::with_capacity(calls.len());
        while let rest @ [call, ..] = &calls[worked.len()..] {
            if let Some(reads) = tools.leading_reads(rest) {
                worked.extend(self.run_reads(rest, reads, tools).await?);
                continue;
            }
            let (result, record) = tools.run(call, self.caller()).await?;
            // If this is not stored the call has done nothing, and so counts as never started.
            if let Some(record) = record {
                self.record(record).await?;
            }
            worked.push(self.record_result(call, result).await?);
        }
        Ok(worked.contains(&true))
    }

    /// To the journal only the first call without a result is running. After a stop or a crash the later ones count as
    /// never started, so those that have run ahead must leave no trace.
    async fn run_reads(
        &mut self,
        calls: &[ToolCall],
        reads: Reads,
        tools: &TurnTools<'_>,
    ) -> Result<Vec<bool>, TurnError> {
        let tool_context = tools.tool_context().await?;
        // The reads go on while a result is recorded: one that is storing a picture holds what the record waits for.
        let (sender, mut results) = mpsc::unbounded_channel();
        let reading = tools.run_reads(&tool_context, reads).for_each(move |result| {
            sender.send(result).ok();
            ready(())
        });
        let mut worked = Vec::new();
        let recording = async {
            while let Some(result) = results.recv().await {
                worked.push(self.record_result(&calls[worked.len()], result?).await?);
            }
            Ok(worked)
        };
        tokio::try_join!(reading.map(Ok), recording).map(|((), worked)| worked).inspect_err(|_| {
            // The one trace is that a file counts as read. The stop does not wait for this.
            let link = tool_context.link().clone();
            tokio::spawn(async move { link.forget_reads().await.ok() });
        })
    }

    /// Says whether the call gave no error.
    async fn record_result(&mut self, call: &ToolCall, result: ToolResult) -> Result<bool, TurnError> {
        let has_worked = !result.is_error;
        if self.caller() == Caller::Model {
            self.repeats.observe(call, &result);
        }
        let record = Record::Result { id: call.id.clone(), result: result.clone() };
        self.record(record).await.map_err(|Halted| TurnError::Halted(Some(result)))?;
        Ok(has_worked)
    }

    fn caller(&self) -> Caller {
        if self.coder.model == ModelId::Shell { Caller::User } else { Caller::Model }
    }
}
