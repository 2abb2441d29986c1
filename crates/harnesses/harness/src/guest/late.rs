//! Turns what an ACP agent does between its turns into records.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::RecordBuilder;
use crate::acp::Acp;
use crate::running_guest::Guest;
use crate::{GuestEvent, Record, ToolContext};

/// All late output since the sandbox was started shares the size limits of one turn.
pub struct LateOutput {
    acp: Arc<Acp>,
    record_builder: Option<RecordBuilder>,
}

impl ToolContext {
    /// `None` unless an ACP agent has been started, and after the first call that gave one.
    pub fn late_output(&self) -> Option<LateOutput> {
        let Guest::Acp(acp) = self.guest.get()? else { return None };
        let is_first = !self.has_late_reader.swap(true, Ordering::Relaxed);
        is_first.then(|| LateOutput { acp: acp.clone(), record_builder: Some(RecordBuilder::default()) })
    }
}

impl LateOutput {
    /// `None` once the agent has ended, or has passed the bounds. What it does after that joins its next turn.
    pub async fn next(&mut self) -> Option<Vec<Record>> {
        let record_builder = self.record_builder.as_mut()?;
        let chunks = self.acp.late_chunks().await?;
        let result = chunks
            .into_iter()
            .try_for_each(|chunk| record_builder.push_chunk(chunk))
            .and_then(|()| record_builder.flush());
        let mut records = std::mem::take(&mut record_builder.records);
        // Nobody follows these as they stream, and the records of output repeat them.
        records.retain(|record| !matches!(record, Record::Fragment(..)));
        if let Err(what) = result {
            records.push(Record::Guest(GuestEvent::Notice(format!("Between turns, the agent {what}."))));
            self.record_builder = None;
        }
        Some(records)
    }
}
