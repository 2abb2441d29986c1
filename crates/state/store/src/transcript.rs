//! Reading a transcript's rows.

use futures_util::TryStreamExt;
use sqlx::any::AnyArguments;
use sqlx::query::Query;
use sqlx::{Any, AnyExecutor, Row as _, query, query_scalar};
use towline_wire::api::{AgentId, Cursor, Row, RowId, Tail};

use crate::{AgentRecord, Result, Store, agents, parse_id, signed, unsigned};

pub const PAGE_ROWS_MAX: usize = 200;

/// A few screens full.
const TAIL_ROWS_MAX: usize = 50;

/// How many of the newest missed messages the end of a transcript has. Older ones come with the rows around them.
const TAIL_MISSED_MAX: usize = 1_000;

/// A page ends early with the row that takes it past this.
const PAGE_BYTES_MAX: usize = 8 << 20;

/// How much one read of changes may give. It ends early with the row that takes it past `bytes`.
#[derive(Debug, Clone, Copy)]
pub struct PageSize {
    pub rows: usize,
    pub bytes: usize,
}

impl PageSize {
    /// What the HTTP API promises.
    pub const FULL: Self = Self { rows: PAGE_ROWS_MAX, bytes: PAGE_BYTES_MAX };
}

/// How a message was sent. It outlasts the row's `delivery`, so that a missed message can be put back as it was.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Envelope {
    pub steer: bool,
    pub by_channel: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct StoredRow {
    pub sequence: u64,
    pub revision: u64,
    pub row: Row,
    pub envelope: Envelope,
}

/// What is new or changed since a cursor, from one snapshot.
pub struct Changes {
    pub agent: AgentRecord,
    /// Each with the cursor of a reader that has got as far as that row.
    pub rows: Vec<(Cursor, Row)>,
    pub cursor: Cursor,
    pub has_more: bool,
}

/// PostgreSQL sends every row of a query, however early its reader stops, so a paged one names its own end.
macro_rules! rows_where {
    ($condition:literal, $order:literal) => {
        query(concat!(
            "SELECT r.sequence, r.revision, r.head, r.steer, r.by_channel, p.part FROM transcript_rows r ",
            "JOIN transcript_parts p ON p.agent = r.agent AND p.sequence = r.sequence WHERE r.agent = $1 AND ",
            $condition,
            " ORDER BY ",
            $order,
            ", p.place"
        ))
    };
}

/// Asked for plainly, SQLite would find them by reading every part of the transcript.
fn waiting() -> Query<'static, Any, AnyArguments> {
    rows_where!("r.sequence IN (SELECT sequence FROM transcript_rows WHERE agent = $1 AND waiting = 1)", "r.sequence")
}

/// How much more a read may take.
struct Room {
    rows: usize,
    bytes: usize,
    overrun: bool,
}

impl Room {
    fn new(rows: usize, bytes: usize) -> Self {
        Self { rows, bytes, overrun: false }
    }
}

async fn gather<'e>(
    found: Query<'e, Any, AnyArguments>,
    executor: impl AnyExecutor<'e> + 'e,
    room: &mut Room,
) -> Result<Vec<StoredRow>> {
    let mut parts = found.fetch(executor);
    let mut rows: Vec<StoredRow> = Vec::new();
    while let Some(found) = parts.try_next().await? {
        let number = |name| found.try_get(name).map(unsigned);
        let sequence = number("sequence")?;
        if rows.last().is_none_or(|last| last.sequence != sequence) {
            if room.rows == 0 || room.bytes == 0 {
                room.overrun = true;
                break;
            }
            room.rows -= 1;
            rows.push(StoredRow {
                sequence,
                revision: number("revision")?,
                row: serde_json::from_str(found.try_get("head")?)?,
                envelope: Envelope { steer: number("steer")? == 1, by_channel: number("by_channel")? == 1 },
            });
        }
        let part: &str = found.try_get("part")?;
        room.bytes = room.bytes.saturating_sub(part.len());
        rows.last_mut().expect("a row was just pushed").row.parts.push(serde_json::from_str(part)?);
    }
    Ok(rows)
}

impl Store {
    /// Changed rows come first, oldest change first, and new ones only once none is left. So the cursor never claims a
    /// revision while an older change is unread.
    pub async fn changes(&self, id: AgentId, after: Cursor, size: PageSize) -> Result<Option<Changes>> {
        let id = id.to_string();
        let mut snapshot = self.snapshot().await?;
        let Some(agent) = agents::find(&mut *snapshot, &id).await? else { return Ok(None) };
        let known = after.sequence.min(agent.cursor.sequence);
        let newest = agent.cursor;
        let mut room = Room::new(size.rows, size.bytes);
        let mut rows = Vec::new();
        if known > 0 && after.revision < newest.revision {
            let changed = rows_where!(
                "r.revision > $2 AND r.sequence <= $3 AND r.revision <= coalesce((SELECT revision FROM transcript_rows
                 WHERE agent = $1 AND revision > $2 AND sequence <= $3 ORDER BY revision LIMIT 1 OFFSET $4), $5)",
                "r.revision"
            );
            let changed = changed.bind(&id).bind(signed(after.revision)).bind(signed(known));
            let changed = changed.bind(size.rows as i64).bind(signed(newest.revision));
            let changed = gather(changed, &mut *snapshot, &mut room).await?.into_iter();
            rows.extend(changed.map(|found| (Cursor { sequence: known, revision: found.revision }, found.row)));
        }
        if !room.overrun && known < newest.sequence {
            let new = rows_where!("r.sequence > $2 AND r.sequence <= $3", "r.sequence").bind(&id).bind(signed(known));
            let new = new.bind(signed(known + size.rows as u64 + 1));
            let new = gather(new, &mut *snapshot, &mut room).await?.into_iter();
            rows.extend(new.map(|found| (Cursor { sequence: found.sequence, revision: newest.revision }, found.row)));
        }
        let cursor = rows.last().filter(|_| room.overrun).map_or(newest, |(cursor, _)| *cursor);
        Ok(Some(Changes { agent, rows, cursor, has_more: room.overrun }))
    }

    /// Goes by revision, as a row last changes when it takes its place in the conversation or is finished there. By
    /// sequence, a message that waited long would be far from its neighbours.
    pub async fn tail(&self, id: AgentId, before: Option<u64>) -> Result<Option<Tail>> {
        let id = id.to_string();
        let mut snapshot = self.snapshot().await?;
        let Some(agent) = agents::find(&mut *snapshot, &id).await? else { return Ok(None) };
        let mut room = Room::new(TAIL_ROWS_MAX, PAGE_BYTES_MAX);
        let settled = rows_where!(
            "r.revision < $2 AND r.waiting = 0 AND r.rewound = 0 AND r.revision >= coalesce((SELECT revision FROM transcript_rows
             WHERE agent = $1 AND revision < $2 AND waiting = 0 AND rewound = 0 ORDER BY revision DESC LIMIT 1 OFFSET $3), 0)",
            "r.revision DESC"
        );
        let settled = settled.bind(&id).bind(signed(before.unwrap_or(u64::MAX))).bind(TAIL_ROWS_MAX as i64);
        let mut rows = gather(settled, &mut *snapshot, &mut room).await?;
        let next = rows.last().filter(|_| room.overrun).map(|oldest| oldest.revision.to_string());
        rows.reverse();
        if before.is_none() {
            let undelivered = rows_where!(
                "r.sequence IN (SELECT sequence FROM transcript_rows WHERE agent = $1 AND waiting = 1 UNION ALL SELECT sequence FROM
                 (SELECT sequence FROM transcript_rows WHERE agent = $1 AND missed = 1 ORDER BY sequence DESC LIMIT $2) AS newest)",
                "r.sequence"
            );
            let undelivered = undelivered.bind(&id).bind(TAIL_MISSED_MAX as i64);
            let undelivered = gather(undelivered, &mut *snapshot, &mut Room::new(usize::MAX, usize::MAX)).await?;
            rows.retain(|found| undelivered.iter().all(|other| other.sequence != found.sequence));
            rows.extend(undelivered);
        }
        Ok(Some(Tail { messages: rows.into_iter().map(|found| found.row).collect(), cursor: agent.cursor, next }))
    }

    pub async fn waiting_rows(&self, agent: AgentId) -> Result<Vec<StoredRow>> {
        self.all(waiting().bind(agent.to_string())).await
    }

    pub async fn row_at(&self, agent: AgentId, sequence: u64) -> Result<Option<StoredRow>> {
        let found = rows_where!("r.sequence = $2", "r.sequence").bind(agent.to_string()).bind(signed(sequence));
        Ok(self.all(found).await?.pop())
    }

    pub async fn row(&self, agent: AgentId, id: RowId) -> Result<Option<StoredRow>> {
        Ok(self.all(rows_where!("r.id = $2", "r.sequence").bind(agent.to_string()).bind(id.to_string())).await?.pop())
    }

    pub async fn row_id_by_key(&self, agent: AgentId, key: &str) -> Result<Option<RowId>> {
        let found = query_scalar("SELECT id FROM transcript_rows WHERE agent = $1 AND client_key = $2");
        let id: Option<String> = found.bind(agent.to_string()).bind(key.as_bytes()).fetch_optional(&self.reads).await?;
        id.as_deref().map(parse_id).transpose()
    }

    async fn all(&self, found: Query<'_, Any, AnyArguments>) -> Result<Vec<StoredRow>> {
        gather(found, &self.reads, &mut Room::new(usize::MAX, usize::MAX)).await
    }
}
