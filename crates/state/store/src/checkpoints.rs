//! An agent's checkpoints, and what a rewind or a fork writes. Their JSON is the caller's business.

use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, Row, query, query_scalar};
use towline_wire::api::{AgentId, CheckpointQuery, RowId};

use crate::statement::Statement;
use crate::{Envelope, Error, Result, Store, StoredRow, signed, unsigned, versions};

#[derive(Debug, Clone, PartialEq)]
pub struct CheckpointRecord {
    pub number: u64,
    pub last_row: Option<RowId>,
    pub in_conversation: bool,
    pub is_thinned: bool,
    pub json: String,
}

/// The part of a commit that is about checkpoints.
#[derive(Debug, Clone, Default)]
pub struct CheckpointChanges {
    pub added: Vec<CheckpointRecord>,
    /// Those whose last row and JSON are replaced, since a rewind has split that row.
    pub moved: Vec<CheckpointRecord>,
    /// The numbers of those that leave the conversation or return to it.
    pub in_conversation: Vec<(u64, bool)>,
    /// The number and the JSON of a branch of the transcript that a rewind closes.
    pub branch: Option<(u64, String)>,
    /// The version that the workspace is to be restored to, before anyone uses it again.
    pub restore: Option<u64>,
}

/// What a new agent copies from another.
#[derive(Debug, Clone)]
pub struct ForkSource {
    pub parent: AgentId,
    /// The sequences of the transcript rows, in rising order.
    pub rows: Vec<u64>,
    /// The history entries before this place are copied.
    pub history_end: u64,
    /// The numbers of the checkpoints, in rising order.
    pub checkpoints: Vec<u64>,
    /// The workspace's versions up to this one are copied, and it starts as `version`.
    pub versions_end: u64,
    pub version: u64,
}

fn record(row: AnyRow) -> Result<CheckpointRecord> {
    let number = |name| row.try_get(name).map(unsigned);
    Ok(CheckpointRecord {
        number: number("number")?,
        last_row: row.try_get::<String, _>("last_row")?.parse().ok(),
        in_conversation: number("in_conversation")? == 1,
        is_thinned: number("thinned")? == 1,
        json: row.try_get("record")?,
    })
}

pub(crate) fn statements(agent: &str, changes: &CheckpointChanges) -> Vec<Statement> {
    let of = |sql, number: u64| Statement::new(sql).text(agent).number(number);
    let of_record = |sql, checkpoint: &CheckpointRecord| {
        let last_row = checkpoint.last_row.map(|row| row.to_string()).unwrap_or_default();
        of(sql, checkpoint.number).text(last_row).text(&checkpoint.json)
    };
    let mut all = Vec::new();
    for added in &changes.added {
        all.push(
            of_record("INSERT INTO checkpoints VALUES ($1, $2, $3, $5, 0, $4)", added).flag(added.in_conversation),
        );
    }
    for moved in &changes.moved {
        all.push(of_record(
            "UPDATE checkpoints SET last_row = $3, record = $4 WHERE agent = $1 AND number = $2",
            moved,
        ));
    }
    for (number, is_in) in &changes.in_conversation {
        all.push(
            of("UPDATE checkpoints SET in_conversation = $3 WHERE agent = $1 AND number = $2", *number).flag(*is_in),
        );
    }
    if let Some((number, json)) = &changes.branch {
        all.push(of("INSERT INTO branches VALUES ($1, $2, $3)", *number).text(json));
    }
    all.extend(changes.restore.map(|version| versions::set_restoring(agent, version)));
    all
}

pub(crate) async fn copy(connection: &mut AnyConnection, agent: &str, source: &ForkSource) -> Result<()> {
    let parent = source.parent.to_string();
    let mut copy = async |table: &str, columns: &str, key: &str, keys: &[u64]| {
        // One statement for each run of keys, of which there is one unless the parent was rewound.
        for run in keys.chunk_by(|a, b| a + 1 == *b) {
            let sql = format!(
                "INSERT INTO {table} (agent, {columns}) SELECT $1, {columns} FROM {table} WHERE agent = $2 AND {key} BETWEEN $3 AND $4"
            );
            let insert = query(AssertSqlSafe(sql)).bind(agent).bind(&parent);
            insert.bind(signed(run[0])).bind(signed(run[run.len() - 1])).execute(&mut *connection).await?;
        }
        Ok::<_, Error>(())
    };
    copy(
        "transcript_rows",
        "sequence, revision, id, head, waiting, steer, by_channel, rewound",
        "sequence",
        &source.rows,
    )
    .await?;
    copy("transcript_parts", "sequence, place, part", "sequence", &source.rows).await?;
    copy("history", "place, parent, sequence, entry", "place", &Vec::from_iter(0..source.history_end)).await?;
    copy("checkpoints", "number, last_row, in_conversation, thinned, record", "number", &source.checkpoints).await?;
    let branches = query("INSERT INTO branches SELECT $1, number, record FROM branches WHERE agent = $2");
    branches.bind(agent).bind(&parent).execute(&mut *connection).await?;
    versions::copy(connection, &parent, agent, source.versions_end).await?.map_err(|_| Error::Thinned)?;
    versions::set_restoring(agent, source.version).run(connection).await
}

impl Store {
    pub async fn checkpoint(&self, agent: AgentId, number: u64) -> Result<Option<CheckpointRecord>> {
        let found = query("SELECT * FROM checkpoints WHERE agent = $1 AND number = $2");
        found.bind(agent.to_string()).bind(signed(number)).fetch_optional(&self.reads).await?.map(record).transpose()
    }

    /// With those that were thinned, oldest first.
    pub async fn all_checkpoints(&self, agent: AgentId) -> Result<Vec<CheckpointRecord>> {
        let found = query("SELECT * FROM checkpoints WHERE agent = $1 ORDER BY number").bind(agent.to_string());
        found.fetch_all(&self.reads).await?.into_iter().map(record).collect()
    }

    /// Up to `limit` that were not thinned, oldest first.
    pub async fn checkpoints(
        &self,
        agent: AgentId,
        wanted: &CheckpointQuery,
        limit: u64,
    ) -> Result<Vec<CheckpointRecord>> {
        let rows: Vec<_> = wanted.rows.iter().map(|row| format!("'{row}'")).collect();
        let rows = if rows.is_empty() { String::new() } else { format!("AND last_row IN ({})", rows.join(", ")) };
        let order = if wanted.before.is_some() { "DESC" } else { "ASC" };
        // The rows' ids are UUIDs, so they are safe as text.
        let sql = format!(
            "SELECT * FROM checkpoints WHERE agent = $1 AND number > $2 AND number < $3 AND thinned = 0 {rows} ORDER BY number {order} LIMIT $4"
        );
        let found = query(AssertSqlSafe(sql)).persistent(wanted.rows.is_empty()).bind(agent.to_string());
        let found = found
            .bind(wanted.after.map_or(-1, signed))
            .bind(wanted.before.map_or(i64::MAX, signed))
            .bind(signed(limit));
        let mut found = found.fetch_all(&self.reads).await?.into_iter().map(record).collect::<Result<Vec<_>>>()?;
        found.sort_by_key(|checkpoint| checkpoint.number);
        Ok(found)
    }

    pub async fn thin_checkpoints(&self, agent: AgentId, numbers: &[u64]) -> Result<()> {
        let mut transaction = self.writes.begin().await?;
        for number in numbers {
            let thin = query("UPDATE checkpoints SET thinned = 1 WHERE agent = $1 AND number = $2");
            thin.bind(agent.to_string()).bind(signed(*number)).execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// The JSON of the closed branches, from the one with this number on.
    pub async fn branches(&self, agent: AgentId, from: u64) -> Result<Vec<String>> {
        let found = query_scalar("SELECT record FROM branches WHERE agent = $1 AND number >= $2 ORDER BY number");
        Ok(found.bind(agent.to_string()).bind(signed(from)).fetch_all(&self.reads).await?)
    }

    /// Every row of the transcript without its parts, and how many parts it has.
    pub async fn row_heads(&self, agent: AgentId) -> Result<Vec<(StoredRow, u64)>> {
        let found = query(
            "SELECT sequence, revision, head, steer, by_channel,
             (SELECT max(place) + 1 FROM transcript_parts p WHERE p.agent = r.agent AND p.sequence = r.sequence) AS parts
             FROM transcript_rows r WHERE agent = $1",
        );
        let head = |found: AnyRow| {
            let number = |name| found.try_get(name).map(unsigned);
            let row = StoredRow {
                sequence: number("sequence")?,
                revision: number("revision")?,
                row: serde_json::from_str(found.try_get("head")?)?,
                envelope: Envelope { steer: number("steer")? == 1, by_channel: number("by_channel")? == 1 },
            };
            Ok((row, number("parts")?))
        };
        found.bind(agent.to_string()).fetch_all(&self.reads).await?.into_iter().map(head).collect()
    }
}
