//! Opening the store, and bringing its schema up to date.

use std::path::Path;
use std::time::Duration;

use sqlx::SqlSafeStr;
use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};

use crate::{Error, Result, Store, commit};

/// In order. A released one is never edited: its checksum is in every store.
const MIGRATIONS: [(&str, &str); 1] = [("agents", include_str!("../migrations/0001_agents.sql"))];

const READERS_MAX: u32 = 4;

/// How long a request waits for a connection, or for a lock that another program holds.
const WAIT_MAX: Duration = Duration::from_secs(10);

impl Store {
    pub async fn open(path: &Path) -> Result<Self> {
        let options = SqliteConnectOptions::new().filename(path).busy_timeout(WAIT_MAX);
        let pool = SqlitePoolOptions::new().test_before_acquire(false).acquire_timeout(WAIT_MAX);
        let writing = options
            .clone()
            .create_if_missing(true)
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full)
            .pragma("secure_delete", "FAST");
        let writes =
            pool.clone().max_connections(1).idle_timeout(None).max_lifetime(None).connect_with(writing).await?;
        let migrations = MIGRATIONS.iter().zip(1..).map(|((name, sql), version)| {
            Migration::new(version, (*name).into(), MigrationType::Simple, sql.into_sql_str(), false)
        });
        Migrator::with_migrations(migrations.collect()).run(&writes).await.map_err(|error| match error {
            MigrateError::VersionMissing(version) => Error::Newer { path: path.to_owned(), version },
            other => sqlx::Error::from(other).into(),
        })?;
        let reads = pool.max_connections(READERS_MAX).connect_lazy_with(options.read_only(true));
        Ok(Self { commits: commit::spawn_writer(writes.clone()), writes, reads })
    }

    /// Folds the write-ahead log into the main file.
    pub async fn close(&self) {
        self.reads.close().await;
        self.writes.close().await;
    }
}
