//! Direct access to a server's store, in SQLite or in PostgreSQL.

use std::path::{Path, PathBuf};

use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AssertSqlSafe, Connection, Row, SqliteConnection};
use towline_testkit::Postgres;

#[derive(Clone, Copy, PartialEq)]
pub enum Backend {
    Sqlite,
    Postgres,
}

pub enum Database {
    Sqlite(PathBuf),
    Postgres(Postgres),
}

impl Backend {
    pub fn archive(self) -> PathBuf {
        let name = if self == Self::Sqlite { "sqlite" } else { "postgresql" };
        Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/upgrade/fixtures/0.1.0-{name}.tar.zst"))
    }

    pub fn start(self, data: &Path) -> Database {
        match self {
            Self::Sqlite => Database::Sqlite(data.join("store.sqlite")),
            Self::Postgres => Database::Postgres(Postgres::start()),
        }
    }
}

impl Database {
    /// Runs `statements`, and returns the integer that they select, if they select one.
    pub async fn run(&self, statements: &str) -> Option<i64> {
        match self {
            Self::Postgres(postgres) => postgres.sql(statements).parse().ok(),
            Self::Sqlite(path) => {
                let options = SqliteConnectOptions::new().filename(path);
                let mut connection = SqliteConnection::connect_with(&options).await.unwrap();
                let rows = sqlx::raw_sql(AssertSqlSafe(statements)).fetch_all(&mut connection).await.unwrap();
                connection.close().await.unwrap();
                rows.first().map(|row| row.get(0))
            }
        }
    }

    /// That of the newest migration that has been applied.
    pub async fn version(&self) -> i64 {
        self.run("SELECT max(version) FROM _sqlx_migrations").await.unwrap()
    }

    /// How the server's errors name it.
    pub fn name(&self) -> &str {
        match self {
            Self::Sqlite(path) => path.to_str().unwrap(),
            Self::Postgres(_) => "shop",
        }
    }
}
