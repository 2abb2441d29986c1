//! Which checkpoint follows which tool call. A checkpoint is saved beside the next model call, so it may come late.

use std::collections::HashMap;
use std::ops::Range;

use towline_client::wire::api::{Checkpoint, CheckpointKind, Part, Row, RowId};

#[derive(Default)]
pub struct StepNumbers {
    /// For each row, its steps' checkpoints: how many parts the row had, and the number.
    by_row: HashMap<RowId, Vec<(usize, u64)>>,
    /// The newest call that has ended, until its number is printed: its row, and the lengths at which it is that row's
    /// last call.
    awaited: Option<(RowId, Range<usize>)>,
}

impl StepNumbers {
    pub fn learn(&mut self, checkpoints: &[Checkpoint]) {
        for checkpoint in checkpoints.iter().filter(|checkpoint| checkpoint.kind == CheckpointKind::Step) {
            if let (Some(row), Some(parts)) = (checkpoint.row_id, checkpoint.parts) {
                self.by_row.entry(row).or_default().push((parts as usize, checkpoint.number));
            }
        }
    }

    pub fn call_ended(&mut self, row: &Row, index: usize) {
        let next_call = row.parts.iter().skip(index + 1).position(|part| matches!(part, Part::Tool(_)));
        self.awaited = Some((row.id, index + 1..next_call.map_or(usize::MAX, |offset| index + offset + 2)));
    }

    /// Once another call or a message is printed, a late number would seem to be theirs.
    pub fn give_up(&mut self) {
        self.awaited = None;
    }

    /// The number that belongs under the newest call, once.
    pub fn take(&mut self) -> Option<u64> {
        let (row, lengths) = self.awaited.as_ref()?;
        let &(_, number) = self.by_row.get(row)?.iter().find(|(parts, _)| lengths.contains(parts))?;
        self.awaited = None;
        Some(number)
    }
}
