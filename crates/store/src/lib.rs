//! The transactions and migrations behind hosted agents. A write that has returned is synced to disk.
//!
//! An agent's label, charter, standing and history are JSON whose shape is the caller's business.

mod accounts;
mod agents;
mod commit;
mod open;
mod transcript;

use std::path::PathBuf;
use std::sync::Arc;

pub use accounts::{AccountRecord, OWNER};
pub use agents::{AgentRecord, NewAgent};
pub use commit::{Commit, HistoryChange, RowChange};
pub use transcript::{Changes, Envelope, PAGE_ROWS_MAX, StoredRow};

#[derive(Clone)]
pub struct Store {
    /// One connection, as SQLite has one writer.
    writes: sqlx::SqlitePool,
    reads: sqlx::SqlitePool,
    commits: tokio::sync::mpsc::UnboundedSender<commit::Pending>,
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("{} was written by a newer Towline (store version {version}): upgrade Towline to open it", path.display())]
    Newer { path: PathBuf, version: i64 },
    #[error("the store failed: {0}")]
    Database(Arc<sqlx::Error>),
    #[error("the store holds a record that cannot be read: {0}")]
    Unreadable(String),
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        Self::Database(error.into())
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Unreadable(error.to_string())
    }
}

type Result<T> = std::result::Result<T, Error>;

fn parse_id<T: std::str::FromStr<Err: ToString>>(text: &str) -> Result<T> {
    text.parse().map_err(|error: T::Err| Error::Unreadable(error.to_string()))
}

/// SQL's integers are signed. Only a number from outside, such as a cursor, can be too large.
fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
