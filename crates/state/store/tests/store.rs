//! Each test runs on SQLite, and in the second tier on PostgreSQL.

use std::time::Duration;

use tempfile::TempDir;
use towline_store::{Commit, Envelope, Error, NewAgent, OWNER, PAGE_ROWS_MAX, PageSize, RowChange, Store};
use towline_testkit::Postgres;
use towline_wire::api::{AgentId, Cursor, Metadata, Part, Role, Row, RowId};
use uuid::Uuid;

enum Place {
    Sqlite(TempDir),
    #[cfg_attr(not(feature = "postgres"), expect(dead_code))]
    Postgres(Postgres),
}

impl Place {
    async fn open(&self) -> Result<Store, Error> {
        match self {
            Self::Sqlite(folder) => Store::open(&folder.path().join("a store?#%20")).await,
            Self::Postgres(postgres) => Store::connect(&postgres.url(), Duration::from_secs(60)).await,
        }
    }

    async fn sql(&self, statement: &'static str) {
        match self {
            Self::Sqlite(folder) => {
                let options = sqlx::sqlite::SqliteConnectOptions::new().filename(folder.path().join("a store?#%20"));
                sqlx::query(statement).execute(&sqlx::SqlitePool::connect_with(options).await.unwrap()).await.unwrap();
            }
            Self::Postgres(postgres) => drop(postgres.sql(statement)),
        }
    }
}

struct Writer {
    store: Store,
    id: AgentId,
    rows: Vec<Row>,
    revision: u64,
}

impl Writer {
    async fn new(place: &Place) -> Self {
        let store = place.open().await.unwrap();
        let id = AgentId(Uuid::new_v4());
        let agent = NewAgent {
            fork: None,
            id,
            account: OWNER,
            idempotency_key: None,
            repository: String::new(),
            summary: "{}".into(),
            agent_spec: "{}".into(),
            model_keys: Vec::new(),
            owner: None,
        };
        assert!(store.create_agent(&agent, &Commit::default()).await.unwrap());
        Self { store, id, rows: Vec::new(), revision: 0 }
    }

    /// Gives each of these rows, which may be the next new one, a new text.
    fn change(&mut self, indexes: impl IntoIterator<Item = usize>, text: &str) -> Commit {
        let mut commit = Commit::default();
        for index in indexes {
            if index == self.rows.len() {
                let id = RowId(Uuid::new_v4());
                self.rows.push(Row { id, role: Role::User, metadata: Metadata::default(), parts: Vec::new() });
            }
            self.revision += 1;
            let part = Part::Text { text: format!("{text}\0{}", self.revision), state: None };
            self.rows[index].parts = vec![part.clone()];
            commit.rows.push(RowChange {
                sequence: index as u64 + 1,
                revision: self.revision,
                head: Row { parts: Vec::new(), ..self.rows[index].clone() },
                envelope: Envelope::default(),
                client_key: None,
                parts: vec![(0, part)],
                cut_at: None,
            });
        }
        Commit { cursor: Cursor { sequence: self.rows.len() as u64, revision: self.revision }, ..commit }
    }

    async fn write(&mut self, indexes: impl IntoIterator<Item = usize>, text: &str) {
        let commit = self.change(indexes, text);
        self.store.commit(self.id, commit).await.unwrap();
    }
}

fn apply(mirror: &mut Vec<Row>, row: Row) {
    match mirror.iter_mut().find(|known| known.id == row.id) {
        Some(known) => *known = row,
        None => mirror.push(row),
    }
}

async fn a_reader_that_stops_anywhere_while_rows_change_ends_with_what_a_fresh_read_gives(place: Place) {
    let mut random = fastrand::Rng::with_seed(3);
    let mut writer = Writer::new(&place).await;
    let mut mirror = Vec::new();
    let mut cursor = Cursor::default();
    writer.write(0..450, "first").await;
    for round in 0.. {
        if round < 12 {
            let count = writer.rows.len();
            let changed: Vec<_> = (0..random.usize(..400)).map(|_| random.usize(..count)).collect();
            writer.write(changed.into_iter().chain(count..count + random.usize(..20)), "later").await;
        }
        let changes = writer.store.changes(writer.id, cursor, PageSize::FULL).await.unwrap().unwrap();
        assert!(changes.rows.len() <= PAGE_ROWS_MAX);
        let taken = if round < 12 && random.bool() { random.usize(..=changes.rows.len()) } else { usize::MAX };
        for (after, row) in changes.rows.into_iter().take(taken) {
            apply(&mut mirror, row);
            cursor = after;
        }
        if taken == usize::MAX {
            cursor = changes.cursor;
        }
        if round >= 12 && !changes.has_more {
            break;
        }
    }
    assert_eq!(mirror, writer.rows);
    assert!(writer.store.changes(writer.id, cursor, PageSize::FULL).await.unwrap().unwrap().rows.is_empty());
}

async fn a_page_of_large_rows_ends_early(place: Place) {
    let mut writer = Writer::new(&place).await;
    writer.write(0..3, &"x".repeat(5 << 20)).await;
    let changes = writer.store.changes(writer.id, Cursor::default(), PageSize::FULL).await.unwrap().unwrap();
    assert_eq!((changes.rows.len(), changes.has_more, changes.cursor.sequence), (2, true, 2));
}

async fn a_bad_commit_leaves_nothing_and_fails_alone(place: Place) {
    let mut writer = Writer::new(&place).await;
    let good = writer.change([0], "good");
    let mut bad = writer.change([1, 2], "bad");
    bad.rows[1].head.id = bad.rows[0].head.id;
    let (good, bad) = tokio::join!(writer.store.commit(writer.id, good), writer.store.commit(writer.id, bad));
    assert!(good.is_ok() && bad.is_err());
    let changes = writer.store.changes(writer.id, Cursor::default(), PageSize::FULL).await.unwrap().unwrap();
    assert_eq!(changes.rows, [(Cursor { sequence: 1, revision: 1 }, writer.rows[0].clone())]);
}

async fn a_newer_store_is_refused(place: Place) {
    place.open().await.unwrap().close().await;
    place.sql("INSERT INTO _sqlx_migrations SELECT 900, description, installed_on, success, checksum, 0 FROM _sqlx_migrations WHERE version = 1").await;
    assert!(matches!(place.open().await, Err(Error::Newer { version: 900, .. })));
}

async fn a_days_tokens_add_up_and_the_next_day_starts_afresh(place: Place) {
    let store = place.open().await.unwrap();
    for (day, tokens, total) in [(1, 5, 5), (1, 7, 12), (2, 3, 3)] {
        store.spend_tokens(OWNER, day, tokens).await.unwrap();
        assert_eq!(store.tokens_spent(OWNER, day).await.unwrap(), total);
    }
}

async fn a_commit_behind_the_fence_writes_nothing_and_fails_alone(place: Place) {
    let mut stale = Writer::new(&place).await;
    let mut other = Writer::new(&place).await;
    place.sql("UPDATE agents SET fence = 1 WHERE number = 1").await;
    let late = stale.change([0], "late");
    let good = other.change([0], "good");
    let (late, good) = tokio::join!(stale.store.commit(stale.id, late), stale.store.commit(other.id, good));
    assert!(matches!((late, good), (Err(Error::Fenced), Ok(()))));
    assert!(matches!(stale.store.amend_agent_spec(stale.id, 0, "late").await, Err(Error::Fenced)));
    assert!(stale.store.changes(stale.id, Cursor::default(), PageSize::FULL).await.unwrap().unwrap().rows.is_empty());
}

async fn the_tail_pages_back_to_the_first_row(place: Place) {
    let mut writer = Writer::new(&place).await;
    writer.write(0..150, "row").await;
    let mut rows = Vec::new();
    let mut before = Some(u64::MAX);
    while let Some(revision) = before {
        let tail = writer.store.tail(writer.id, Some(revision)).await.unwrap().unwrap();
        before = tail.next.map(|next| next.parse().unwrap());
        rows.splice(..0, tail.messages);
    }
    assert_eq!(rows, writer.rows);
}

async fn agents_are_listed_by_any_prefix_and_erased_whole(place: Place) {
    let mut first = Writer::new(&place).await;
    let second = Writer::new(&place).await;
    first.write([0], "row").await;
    let list = async |prefix: &str| {
        let filter = towline_store::AgentFilter { prefix: prefix.into(), ..Default::default() };
        second.store.agents(OWNER, &filter, u64::MAX, 9).await.unwrap().iter().map(|found| found.id).collect::<Vec<_>>()
    };
    assert_eq!((list("").await, list(&first.id.to_string()[..8]).await), (vec![second.id, first.id], vec![first.id]));
    assert_eq!((list("\0").await, list("%").await), (vec![], vec![]));
    first.store.erase_agent(first.id).await.unwrap();
    assert_eq!((list("").await, first.store.row_at(first.id, 1).await.unwrap()), (vec![second.id], None));
}

macro_rules! on_both {
    ($($test:ident),+) => {
        mod sqlite {
            $(#[tokio::test]
            async fn $test() {
                super::$test(super::Place::Sqlite(tempfile::tempdir().unwrap())).await;
            })+
        }

        #[cfg(feature = "postgres")]
        mod postgres {
            $(#[tokio::test]
            #[ignore = "needs PostgreSQL"]
            async fn $test() {
                super::$test(super::Place::Postgres(super::Postgres::start())).await;
            })+
        }
    };
}

on_both!(
    a_reader_that_stops_anywhere_while_rows_change_ends_with_what_a_fresh_read_gives,
    a_page_of_large_rows_ends_early,
    a_bad_commit_leaves_nothing_and_fails_alone,
    a_newer_store_is_refused,
    a_days_tokens_add_up_and_the_next_day_starts_afresh,
    a_commit_behind_the_fence_writes_nothing_and_fails_alone,
    the_tail_pages_back_to_the_first_row,
    agents_are_listed_by_any_prefix_and_erased_whole
);
