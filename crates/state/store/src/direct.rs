//! A connection to SQLite that runs a whole transaction in one go.
//!
//! With sqlx each statement crosses to a thread and back, which takes longer than the statement does.

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rusqlite::{Connection, TransactionBehavior};

use crate::statement::{Statement, Value};
use crate::{Error, Result, named_in_sqlite};

/// More than there are kinds of statement in a commit.
const PREPARED_STATEMENTS_MAX: usize = 32;

/// Clones share it. It is `None` once it is closed.
#[derive(Clone)]
pub(crate) struct Direct(Arc<Mutex<Option<Connection>>>);

impl Direct {
    pub fn open(path: &Path, setup: &str) -> Result<Self> {
        let connection = Connection::open(path)?;
        connection.set_prepared_statement_cache_capacity(PREPARED_STATEMENTS_MAX);
        connection.execute_batch(setup)?;
        Ok(Self(Arc::new(Some(connection).into())))
    }

    fn connection(&self) -> MutexGuard<'_, Option<Connection>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `work` on a thread that may block. The caller holds the pool's one writer meanwhile: SQLite's own lock
    /// would have the two poll for their turns.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let this = self.clone();
        let running =
            tokio::task::spawn_blocking(move || work(this.connection().as_mut().ok_or(sqlx::Error::PoolClosed)?));
        running.await.map_err(|_| sqlx::Error::WorkerCrashed)?
    }

    pub fn close(&self) {
        self.connection().take();
    }
}

/// Returns when all of them are on the disk, or none is.
pub(crate) fn write<'a>(connection: &mut Connection, statements: impl Iterator<Item = &'a Statement>) -> Result<()> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    for statement in statements {
        let mut prepared = transaction.prepare_cached(statement.sql)?;
        for (value, number) in statement.values.iter().zip(1..) {
            // To SQLite `$2` is a name, which has the first place if it comes first.
            let name = format!("${number}");
            match value {
                Value::Integer(value) => prepared.raw_bind_parameter(name.as_str(), value),
                Value::Text(value) => prepared.raw_bind_parameter(name.as_str(), value),
                Value::Bytes(value) => prepared.raw_bind_parameter(name.as_str(), value),
            }?;
        }
        statement.check(prepared.raw_execute()? as u64)?;
    }
    Ok(transaction.commit()?)
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        let named = error.sqlite_error().and_then(|cause| named_in_sqlite(cause.extended_code, &error.to_string()));
        named.unwrap_or_else(|| Self::Database(error.to_string()))
    }
}
