//! Turns what an ACP agent does between its turns into records.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::{Guest, GuestEvent, RecordBuilder};
use crate::{Acp, Record, ToolContext};

/// All of it together, in one life of a sandbox, has the bounds of one turn.
pub struct LateOutput {
    acp: Arc<Acp>,
    record_builder: Option<RecordBuilder>,
}

impl ToolContext {
    /// Only for the first who asks, and only of an ACP agent that has been started.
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
        let noted =
            chunks.into_iter().try_for_each(|chunk| record_builder.hear(chunk)).and_then(|()| record_builder.flush());
        let mut records = std::mem::take(&mut record_builder.records);
        // Nobody follows these as they stream, and the records of output repeat them.
        records.retain(|record| !matches!(record, Record::Fragment(..)));
        if let Err(what) = noted {
            records.push(Record::Guest(GuestEvent::Notice(format!("Between turns, the agent {what}."))));
            self.record_builder = None;
        }
        Some(records)
    }
}
