//! Opening the store, and bringing its schema up to date.

mod postgres;

use std::path::Path;
use std::time::Duration;

use sqlx::any::{AnyConnectOptions, AnyPoolOptions};
use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::{AnyConnection, AnyPool, AssertSqlSafe, Connection, SqlSafeStr, raw_sql};
use tokio::time::timeout;
use url::Url;

pub(crate) use self::postgres::Endpoint;
use crate::commit::Writer;
use crate::direct::Direct;
use crate::space::ALLOW_SHRINKING;
use crate::{Error, Result, Store};

/// In order. A released one is never edited: its checksum is in every store.
const MIGRATIONS: &[(&str, &str)] = &[
    ("agents", include_str!("../migrations/0001_agents.sql")),
    ("secrets", include_str!("../migrations/0002_secrets.sql")),
    ("erasures and keys", include_str!("../migrations/0003_erasures_and_keys.sql")),
    ("history", include_str!("../migrations/0004_history.sql")),
    ("workspaces", include_str!("../migrations/0005_workspaces.sql")),
    ("checkpoints", include_str!("../migrations/0006_checkpoints.sql")),
    ("environments", include_str!("../migrations/0007_environments.sql")),
    ("attachments", include_str!("../migrations/0008_attachments.sql")),
    ("model sign-ins", include_str!("../migrations/0009_model_sign_ins.sql")),
    ("lists and notifications", include_str!("../migrations/0010_lists_and_notifications.sql")),
    ("missed messages", include_str!("../migrations/0011_missed_messages.sql")),
];

/// The one thing that the two databases cannot be told in the same words.
const SQLITE_COUNTER: &str = "INTEGER PRIMARY KEY AUTOINCREMENT";
const POSTGRES_COUNTER: &str = "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY";

/// What SQLite's log is cut back to, after a large transaction has made it longer.
const LOG_BYTES_KEPT: u64 = 8 << 20;

const SQLITE_READERS_MAX: u32 = 4;

/// Of one replica, besides the one that it listens on.
const POSTGRES_CONNECTIONS_MAX: u32 = 16;
const POSTGRES_WRITERS: usize = 4;

/// A connection that has idled for longer is tried before it is used.
const TRUSTED_IDLE_MAX: Duration = Duration::from_secs(1);

/// How long that try may take, before the connection is replaced.
const PING_WAIT_MAX: Duration = Duration::from_secs(1);

/// A statement may take this many times as long as a frozen replica can hold a lock.
const STALLS_PER_STATEMENT: u32 = 3;
/// How much longer a connection may be silent, so that a live database reports the timeout itself.
const SILENCE_MARGIN: Duration = Duration::from_secs(1);
/// A migration may rewrite a large table, or wait for another replica that does.
const MIGRATION_SILENCE_MAX: Duration = Duration::from_secs(3600);

/// Fails on a standby, which a stale address may lead to after a failover.
const REQUIRE_WRITABLE: &str = "DO $$ BEGIN IF current_setting('transaction_read_only')::boolean THEN
    RAISE 'it is a standby, or read-only: name the primary in the URL'; END IF; END $$";

/// How long a request waits for a connection, or for a lock that another program holds.
pub(crate) const WAIT_MAX: Duration = Duration::from_secs(10);

fn pool(connections_max: u32, setup: String) -> AnyPoolOptions {
    sqlx::any::install_default_drivers();
    let pool = AnyPoolOptions::new().max_connections(connections_max).acquire_timeout(WAIT_MAX);
    pool.test_before_acquire(false).after_connect(move |connection, _| {
        let setup = AssertSqlSafe(setup.clone());
        Box::pin(async { sqlx::Executor::execute(connection, raw_sql(setup)).await.map(drop) })
    })
}

async fn migrate(pool: &AnyPool, counter: &str, shown: String) -> Result<()> {
    let migrations = MIGRATIONS.iter().zip(1..).map(|((name, sql), version)| {
        let sql = AssertSqlSafe(sql.replace(SQLITE_COUNTER, counter)).into_sql_str();
        Migration::new(version, (*name).into(), MigrationType::Simple, sql, false)
    });
    Migrator::with_migrations(migrations.collect()).run(pool).await.map_err(|error| match error {
        MigrateError::VersionMissing(version) => Error::Newer { shown, version },
        other => sqlx::Error::from(other).into(),
    })
}

impl Store {
    /// An SQLite file, for one server.
    pub async fn open(path: &Path) -> Result<Self> {
        let file = Url::from_file_path(path).map_err(|()| Error::Address("the store's path is not absolute".into()))?;
        let options = |mode| format!("sqlite://{}?mode={mode}", file.path()).parse::<AnyConnectOptions>();
        let patient = format!("PRAGMA busy_timeout = {};", WAIT_MAX.as_millis());
        let durable = format!(
            "{patient} PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = FAST;
             PRAGMA foreign_keys = ON; PRAGMA journal_size_limit = {LOG_BYTES_KEPT}"
        );
        sqlx::any::install_default_drivers();
        // A pool would try a damaged file again and again, and then say only that its time ran out.
        let is_new = !path.metadata().is_ok_and(|file| file.len() > 0);
        let direct =
            Direct::open(path, &if is_new { format!("{ALLOW_SHRINKING}; {durable}") } else { durable.clone() })?;
        let writes = pool(1, durable).idle_timeout(None).max_lifetime(None).connect_with(options("rwc")?).await?;
        migrate(&writes, SQLITE_COUNTER, path.display().to_string()).await?;
        let reads = pool(SQLITE_READERS_MAX, patient).connect_lazy_with(options("ro")?);
        let commits = [Writer { pool: writes.clone(), direct: Some(direct.clone()) }.spawn()].into();
        Ok(Self { commits, writes, reads, direct: Some(direct), postgres: None })
    }

    /// A PostgreSQL database, which replicas share. A transaction of a replica that has frozen holds its locks for
    /// `stall_max` at most, and a statement fails after a few times that, whether or not the database is still there.
    pub async fn connect(url: &str, stall_max: Duration) -> Result<Self> {
        if !cfg!(feature = "postgres") {
            return Err(Error::Address(
                "this build cannot use PostgreSQL: install Towline with `--features postgres`".into(),
            ));
        }
        let database = postgres::parse(url)?;
        // A pool would try again and again, and then say only that its time ran out.
        let unreachable = |cause| Error::Address(format!("cannot connect to {database}: {cause}"));
        database.check().await.map_err(unreachable)?;
        let setup = format!(
            "SET idle_in_transaction_session_timeout = {};
             SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'",
            stall_max.as_millis().max(1)
        );
        let statement_max = stall_max * STALLS_PER_STATEMENT;
        let endpoint = Endpoint::open(&database, statement_max + SILENCE_MARGIN).await?;
        let migrations = pool(1, setup.clone());
        let mut first = AnyConnection::connect_with(&endpoint.options).await?;
        raw_sql(REQUIRE_WRITABLE).execute(&mut first).await?;
        first.close().await?;

        let patient = Endpoint::open(&database, MIGRATION_SILENCE_MAX).await?;
        let migrations = migrations.connect_lazy_with(patient.options.clone());
        migrate(&migrations, POSTGRES_COUNTER, database.to_string()).await?;
        migrations.close().await;

        let setup =
            format!("{setup}; SET statement_timeout = {}; {REQUIRE_WRITABLE}", statement_max.as_millis().max(1));
        let pool = pool(POSTGRES_CONNECTIONS_MAX, setup).before_acquire(|connection, idle| {
            Box::pin(async move {
                Ok(idle.idle_for < TRUSTED_IDLE_MAX
                    || matches!(timeout(PING_WAIT_MAX, connection.ping()).await, Ok(Ok(()))))
            })
        });
        let pool = pool.connect_lazy_with(endpoint.options.clone());
        let commits = (0..POSTGRES_WRITERS).map(|_| Writer { pool: pool.clone(), direct: None }.spawn()).collect();
        Ok(Self { commits, writes: pool.clone(), reads: pool, direct: None, postgres: Some(endpoint.into()) })
    }

    pub async fn ping(&self) -> Result<()> {
        Ok(self.reads.acquire().await?.ping().await?)
    }

    /// Folds SQLite's write-ahead log into the main file.
    pub async fn close(&self) {
        self.reads.close().await;
        self.writes.close().await;
        self.direct.iter().for_each(Direct::close);
    }
}
