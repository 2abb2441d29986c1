use std::path::Path;

use towline_store::{Commit, Envelope, Error, NewAgent, OWNER, PAGE_ROWS_MAX, RowChange, Store};
use towline_wire::api::{AgentId, Cursor, Metadata, Part, Role, Row, RowId};
use uuid::Uuid;

struct Writer {
    store: Store,
    id: AgentId,
    rows: Vec<Row>,
    revision: u64,
}

impl Writer {
    async fn new(folder: &Path) -> Self {
        let (store, id) = (Store::open(&folder.join("store")).await.unwrap(), AgentId(Uuid::new_v4()));
        let agent = NewAgent { id, account: OWNER, idempotency_key: None, label: "{}".into(), charter: "{}".into() };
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

#[tokio::test]
async fn a_reader_that_stops_anywhere_while_rows_change_ends_with_what_a_fresh_read_gives() {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(3));
    let mut writer = Writer::new(folder.path()).await;
    let (mut mirror, mut cursor) = (Vec::new(), Cursor::default());
    writer.write(0..450, "first").await;
    for round in 0.. {
        if round < 12 {
            let count = writer.rows.len();
            let changed: Vec<_> = (0..random.usize(..400)).map(|_| random.usize(..count)).collect();
            writer.write(changed.into_iter().chain(count..count + random.usize(..20)), "later").await;
        }
        let changes = writer.store.changes(writer.id, cursor).await.unwrap().unwrap();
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
    assert!(writer.store.changes(writer.id, cursor).await.unwrap().unwrap().rows.is_empty());
}

#[tokio::test]
async fn a_page_of_large_rows_ends_early() {
    let folder = tempfile::tempdir().unwrap();
    let mut writer = Writer::new(folder.path()).await;
    writer.write(0..3, &"x".repeat(5 << 20)).await;
    let changes = writer.store.changes(writer.id, Cursor::default()).await.unwrap().unwrap();
    assert_eq!((changes.rows.len(), changes.has_more, changes.cursor.sequence), (2, true, 2));
}

#[tokio::test]
async fn a_bad_commit_leaves_nothing_and_fails_alone() {
    let folder = tempfile::tempdir().unwrap();
    let mut writer = Writer::new(folder.path()).await;
    let good = writer.change([0], "good");
    let mut bad = writer.change([1, 2], "bad");
    bad.rows[1].head.id = bad.rows[0].head.id;
    let (good, bad) = tokio::join!(writer.store.commit(writer.id, good), writer.store.commit(writer.id, bad));
    assert!(good.is_ok() && bad.is_err());
    let changes = writer.store.changes(writer.id, Cursor::default()).await.unwrap().unwrap();
    assert_eq!(changes.rows, [(Cursor { sequence: 1, revision: 1 }, writer.rows[0].clone())]);
}

#[tokio::test]
async fn a_newer_store_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store");
    Store::open(&path).await.unwrap().close().await;
    let pool = sqlx::SqlitePool::connect(path.to_str().unwrap()).await.unwrap();
    let newer = "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time)
                 VALUES (900, 'later', TRUE, x'00', 0)";
    sqlx::query(newer).execute(&pool).await.unwrap();
    assert!(matches!(Store::open(&path).await, Err(Error::Newer { version: 900, .. })));
}

#[tokio::test]
async fn a_days_tokens_add_up_and_the_next_day_starts_afresh() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(&folder.path().join("store")).await.unwrap();
    for (day, tokens, total) in [(1, 5, 5), (1, 7, 12), (2, 3, 3)] {
        store.spend_tokens(OWNER, day, tokens).await.unwrap();
        assert_eq!(store.tokens_spent(OWNER, day).await.unwrap(), total);
    }
}
