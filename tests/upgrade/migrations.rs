//! Upgrades that are killed half-way, and stores that are newer than the build.

use towline_testkit::until;

use crate::checks::{PLAIN_GITHUB_TOKENS, assert_whole};
use crate::database::{Backend, Database};
use crate::installation::{CURRENT, Installation};
use crate::rig::assert_says;

/// More than SQLite's cache holds, so that an open transaction spills into the write-ahead log.
const BALLAST_BYTES: u64 = 16 << 20;

/// The version of this build's newest migration.
fn newest_version() -> i64 {
    let migrations = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/crates/state/store/migrations"));
    migrations.unwrap().count() as i64
}

/// Starts this build, and kills it inside the first `change` of `table` that meets `condition`. A trigger holds it there.
async fn kill_during(installation: &Installation, change: &str, table: &str, condition: &str) {
    let database = &installation.database;
    let trigger = format!("CREATE TRIGGER stall BEFORE {change} ON {table} FOR EACH ROW");
    let (install, remove) = match database {
        Database::Sqlite(_) => (
            format!(
                "CREATE TABLE ballast (bytes BLOB);
                 CREATE VIEW endless AS WITH RECURSIVE again(n) AS (SELECT 1 UNION ALL SELECT n FROM again) SELECT n FROM again;
                 {trigger} WHEN {condition} BEGIN
                     INSERT INTO ballast VALUES (randomblob({BALLAST_BYTES})); SELECT count(*) FROM endless;
                 END"
            ),
            "DROP TRIGGER stall; DROP VIEW endless; DROP TABLE ballast",
        ),
        Database::Postgres(_) => (
            format!(
                "CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                     IF {condition} THEN PERFORM pg_sleep(600); END IF; RETURN NEW;
                 END $$;
                 {trigger} EXECUTE FUNCTION stall()"
            ),
            // A sleeping session does not notice that its client has gone.
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event = 'PgSleep';
             DROP FUNCTION stall CASCADE",
        ),
    };
    database.run(&install).await;
    let mut server = installation.serve(CURRENT).spawn().unwrap();
    until(&format!("an {change} on {table} where {condition}"), async || {
        assert_eq!(server.try_wait().unwrap(), None, "the server exited");
        is_stalled(database).await.then_some(())
    })
    .await;
    server.kill().await.unwrap();
    database.run(remove).await;
}

async fn is_stalled(database: &Database) -> bool {
    match database {
        Database::Sqlite(path) => {
            path.with_extension("sqlite-wal").metadata().is_ok_and(|log| log.len() > BALLAST_BYTES / 2)
        }
        Database::Postgres(_) => {
            database.run("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'").await == Some(1)
        }
    }
}

async fn killed_upgrades_are_finished(backend: Backend) {
    let installation = Installation::restore(backend).await;
    let database = &installation.database;
    // Each migration is killed once its statements have run, and before it is recorded.
    for version in database.version().await + 1..=newest_version() {
        kill_during(&installation, "INSERT", "_sqlx_migrations", &format!("NEW.version = {version}")).await;
        assert_eq!(database.version().await, version - 1);
    }
    // Then the encrypting of GitHub tokens is killed between the two accounts that have one.
    kill_during(&installation, "UPDATE", "accounts", &format!("({PLAIN_GITHUB_TOKENS}) = 1")).await;
    assert_eq!(database.version().await, newest_version());
    assert_eq!(database.run(PLAIN_GITHUB_TOKENS).await, Some(1));
    assert_whole(installation).await;
}

async fn a_newer_store_is_refused(backend: Backend) {
    let installation = Installation::restore(backend).await;
    let database = &installation.database;
    let released = database.version().await;
    let newer = newest_version() + 1;
    let record = format!(
        "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time)
         SELECT {newer}, 'of a later release', true, checksum, 0 FROM _sqlx_migrations WHERE version = 1"
    );
    database.run(&record).await;
    let words = [database.name(), "newer Towline", &format!("version {newer}"), "upgrade Towline"];
    assert_says(installation.refusal_of(CURRENT).await, &words);
    database.run(&format!("DELETE FROM _sqlx_migrations WHERE version = {newer}")).await;
    assert_eq!(database.version().await, released);
    assert_whole(installation).await;
}

#[tokio::test]
async fn an_upgrade_that_is_killed_at_each_of_its_steps_is_finished_by_the_next_start() {
    killed_upgrades_are_finished(Backend::Sqlite).await;
}

#[tokio::test]
async fn a_newer_store_is_refused_by_name_and_left_whole() {
    a_newer_store_is_refused(Backend::Sqlite).await;
}

#[cfg(feature = "postgres")]
#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_upgrade_of_postgresql_that_is_killed_at_each_of_its_steps_is_finished_by_the_next_start() {
    killed_upgrades_are_finished(Backend::Postgres).await;
}

#[cfg(feature = "postgres")]
#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_newer_postgresql_store_is_refused_by_name_and_left_whole() {
    a_newer_store_is_refused(Backend::Postgres).await;
}
