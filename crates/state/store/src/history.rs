//! The conversation as the model sees it: entries that are only ever added, each naming the one that it follows.

use serde::{Deserialize, Serialize};
use sqlx::{Row, query};
use towline_wire::api::AgentId;

use crate::statement::Statement;
use crate::{Result, Store, signed, unsigned};

#[derive(Debug, Clone, PartialEq)]
pub struct HistoryEntry {
    /// Counts the agent's entries from 0.
    pub place: u64,
    pub parent: Option<u64>,
    /// The sequence of the transcript row that shows it.
    pub row: Option<u64>,
    pub json: String,
}

/// One conversation: the entry just before `end`, and its ancestors back to `start`, where a summary stands for the rest.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct HistoryRange {
    pub start: u64,
    pub end: u64,
}

pub(crate) fn insert(agent: &str, entry: &HistoryEntry) -> Statement {
    let insert =
        Statement::new("INSERT INTO history (agent, place, parent, sequence, entry) VALUES ($1, $2, $3, $4, $5)");
    insert.text(agent).number(entry.place).number(entry.parent).number(entry.row).text(&entry.json)
}

impl Store {
    /// The JSON of the conversation's entries, oldest first.
    pub async fn history(&self, id: AgentId, range: HistoryRange) -> Result<Vec<String>> {
        let found = || {
            query("SELECT place, parent, entry FROM history WHERE agent = $1 AND place >= $2 AND place < $3 ORDER BY place DESC")
                .bind(id.to_string())
                .bind(signed(range.start))
                .bind(signed(range.end))
        };
        let mut wanted = range.end.checked_sub(1);
        let mut entries = Vec::new();
        for row in self.patiently(|| found().fetch_all(&self.reads)).await? {
            if wanted == Some(unsigned(row.try_get("place")?)) {
                wanted = row.try_get::<Option<i64>, _>("parent")?.map(unsigned);
                entries.push(row.try_get("entry")?);
            }
        }
        entries.reverse();
        Ok(entries)
    }
}
