//! Which transcript rows made up the conversation at an earlier moment.
//!
//! Rows are never deleted, but a rewind to the middle of one splits it in two. Each rewind also closes a *branch*: it
//! stores the list of rows that were in the conversation until then. A moment is the beginning of one branch.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use towline_store::StoredRow;

use super::state::Moment;

/// A row's sequence, and how many of its parts.
pub(super) type Span = (u64, u64);

/// It is stored, so a change of shape needs a migration.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Branch {
    pub(super) rows: Vec<Span>,
    /// What the rewind that closed the branch did to the last row that it kept.
    pub(super) split: Option<Split>,
}

/// The parts of `row` from `at` on became the row `tail`.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Split {
    pub row: u64,
    pub at: u64,
    pub tail: u64,
}

/// All of an agent's rows, and those of them that a moment had.
pub(crate) struct Transcript {
    /// By sequence, with no parts, but each with the number of parts that it has.
    pub(super) heads: HashMap<u64, (StoredRow, u64)>,
    pub(super) now: Vec<Span>,
    pub(super) then: Vec<Span>,
}

impl Transcript {
    /// `branches` are the closed ones, from the moment's own on.
    pub fn new(heads: Vec<(StoredRow, u64)>, moment: &Moment, branches: &[Branch]) -> Self {
        let mut placed: Vec<_> = heads
            .iter()
            .filter_map(|(head, parts)| Some((head.row.metadata.position?, (head.sequence, *parts))))
            .collect();
        placed.sort_unstable();
        let now: Vec<_> = placed.into_iter().map(|(_, span)| span).collect();
        let mut then = branches.first().map_or(&now, |branch| &branch.rows).clone();
        then.truncate(moment.position as usize);
        if let Some((last, (_, parts))) = then.last_mut().zip(moment.last_row) {
            last.1 = last.1.min(parts);
        }
        for Split { row, at, tail } in branches.iter().filter_map(|branch| branch.split) {
            if let Some(index) = then.iter().position(|&(sequence, parts)| sequence == row && parts > at) {
                let parts = std::mem::replace(&mut then[index].1, at);
                then.insert(index + 1, (tail, parts - at));
            }
        }
        Self { heads: heads.into_iter().map(|head| (head.0.sequence, head)).collect(), now, then }
    }

    /// The row that has gained parts since the moment, which has to be split or cut.
    pub fn overgrown(&self) -> Option<u64> {
        self.then.last().filter(|(row, parts)| self.heads[row].1 > *parts).map(|(row, _)| *row)
    }
}
