//! The transactions and migrations behind hosted agents. A write that has returned is synced to disk.
//!
//! An agent's summary, spec, state and history are JSON whose shape is the caller's business. The first three are in
//! the columns `label`, `charter` and `standing`.

mod accounts;
mod agents;
mod attachments;
mod checkpoints;
mod commit;
mod direct;
mod history;
mod listing;
mod model_keys;
mod model_sign_ins;
mod notifications;
mod open;
mod packs;
mod prepared;
mod pushes;
mod replicas;
mod secrets;
mod sessions;
mod space;
mod statement;
mod transcript;
mod versions;
mod words;

use std::sync::Arc;
use std::time::Duration;

pub use accounts::{AccountRecord, OWNER};
pub use agents::{AgentRecord, NewAgent};
pub use checkpoints::{CheckpointChanges, CheckpointRecord, ForkSource};
pub use commit::{Commit, RowChange};
pub use history::{HistoryEntry, HistoryRange};
pub use listing::{AgentFilter, Listed};
pub use model_keys::ModelKey;
pub use notifications::{NewNotification, StoredNotification};
pub use packs::{NewPack, PackPlace, PackRecord, PackUse, PackVerdict};
pub use prepared::PreparedRecord;
pub use replicas::Replica;
pub use secrets::Keyring;
pub use sessions::SessionRecord;
pub use transcript::{Changes, Envelope, PAGE_ROWS_MAX, PageSize, StoredRow};
pub use versions::{Mark, NewVersion, Rejected, Tally, VersionLog, VersionPacks, WorkspaceRecord};
pub use words::{Words, WordsOfAgent};

/// How long a read that a turn depends on waits for PostgreSQL to come back, and how often it tries.
const OUTAGE_WAIT_MAX: Duration = Duration::from_secs(20);
const OUTAGE_PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct Store {
    /// On SQLite one connection, as it has one writer.
    writes: sqlx::AnyPool,
    reads: sqlx::AnyPool,
    commits: Arc<[tokio::sync::mpsc::UnboundedSender<commit::Pending>]>,
    direct: Option<direct::Direct>,
    postgres: Option<Arc<open::Endpoint>>,
}

impl Store {
    /// Whether other servers may be using it too.
    pub fn is_shared(&self) -> bool {
        self.postgres.is_some()
    }

    async fn snapshot(&self) -> Result<sqlx::Transaction<'static, sqlx::Any>> {
        let begin = if self.is_shared() { "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY" } else { "BEGIN" };
        Ok(self.reads.begin_with(begin).await?)
    }

    /// So that a restart of the database fails no turn.
    async fn patiently<T, F: Future<Output = sqlx::Result<T>>>(&self, read: impl Fn() -> F) -> Result<T> {
        let began = tokio::time::Instant::now();
        loop {
            match read().await {
                Err(_) if self.is_shared() && !self.reads.is_closed() && began.elapsed() < OUTAGE_WAIT_MAX => {}
                outcome => return Ok(outcome?),
            }
            tokio::time::sleep(OUTAGE_PAUSE).await;
        }
    }
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("{shown} was written by a newer Towline (store version {version}): upgrade Towline to open it")]
    Newer { shown: String, version: i64 },
    #[error("{0}")]
    Address(String),
    #[error("the agent has been erased, or has passed to another replica")]
    Fenced,
    #[error("that checkpoint has just been thinned")]
    Thinned,
    #[error("the store failed: {0}")]
    Database(String),
    /// What was to be written breaks a constraint.
    #[error("the store failed: {0}")]
    Violation(String),
    #[error(
        "the store is damaged ({0}): stop the server and restore a backup. With no backup, move `store.sqlite*` and \
         `deployment` out of the data folder, and `towline orphans ls` then finds the agents' files"
    )]
    Damaged(String),
    #[error("the store's disk is full: erase agents, or make room")]
    Full,
    #[error("the store holds a record that cannot be read: {0}")]
    Unreadable(String),
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        let cause = match &error {
            sqlx::Error::Migrate(failed) => std::error::Error::source(failed).and_then(|cause| cause.downcast_ref()),
            other => Some(other),
        };
        cause
            .and_then(sqlx::Error::as_database_error)
            .and_then(named)
            .unwrap_or_else(|| Self::Database(error.to_string()))
    }
}

/// The failures that have a remedy of their own.
fn named(error: &dyn sqlx::error::DatabaseError) -> Option<Error> {
    const POSTGRES_DISK_FULL: &str = "53100";
    let code = error.code()?;
    if error.try_downcast_ref::<sqlx::sqlite::SqliteError>().is_some() {
        return named_in_sqlite(code.parse().ok()?, error.message());
    }
    match error.kind() {
        sqlx::error::ErrorKind::Other => (code == POSTGRES_DISK_FULL).then_some(Error::Full),
        _ => Some(Error::Violation(error.message().into())),
    }
}

/// The primary result code is the low byte of the extended one.
fn named_in_sqlite(extended_code: i32, message: &str) -> Option<Error> {
    use rusqlite::ffi::{SQLITE_CONSTRAINT, SQLITE_CORRUPT, SQLITE_FULL, SQLITE_NOTADB};
    match extended_code & 0xff {
        SQLITE_CONSTRAINT => Some(Error::Violation(message.into())),
        SQLITE_CORRUPT | SQLITE_NOTADB => Some(Error::Damaged(message.into())),
        SQLITE_FULL => Some(Error::Full),
        _ => None,
    }
}

impl From<Error> for towline_wire::api::Refusal {
    fn from(error: Error) -> Self {
        match error {
            Error::Damaged(_) | Error::Full | Error::Unreadable(_) => towline_refusal::unavailable_until_mended(error),
            _ => towline_refusal::unavailable(error),
        }
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Unreadable(error.to_string())
    }
}

type Result<T> = std::result::Result<T, Error>;

/// The time as the store keeps it: milliseconds since 1970.
pub fn now_millis() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}

fn parse_id<T: std::str::FromStr<Err: ToString>>(text: &str) -> Result<T> {
    text.parse().map_err(|error: T::Err| Error::Unreadable(error.to_string()))
}

/// SQL's integers are signed. Only a number from outside, such as a cursor, can be too large.
fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

fn unsigned(number: i64) -> u64 {
    number.try_into().unwrap_or(0)
}
