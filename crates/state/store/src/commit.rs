//! One change to an agent, written whole or not at all. Commits that wait together share one sync.

use sqlx::{AnyConnection, AnyPool, query};
use tokio::sync::{mpsc, oneshot};
use towline_wire::api::{AgentId, Cursor, Fate, Part, Row};

use crate::{
    CheckpointChanges, Envelope, Error, HistoryEntry, Listed, NewNotification, Result, Store, attachments, checkpoints,
    history, listing, notifications, signed,
};

const BATCH_COMMITS_MAX: usize = 256;

#[derive(Debug, Clone, Default)]
pub struct Commit {
    /// The agent's, when its replica took it. If that has risen since, nothing is written.
    pub fence: u64,
    pub state: String,
    /// Whether the agent has work to go on with after a restart.
    pub active: bool,
    /// The newest sequence and revision.
    pub cursor: Cursor,
    pub rows: Vec<RowChange>,
    pub history: Vec<HistoryEntry>,
    pub checkpoints: CheckpointChanges,
    /// `None` if it is as it was, which spares the indexes of lists a write at each step.
    pub listed: Option<Listed>,
    pub notifications: Vec<NewNotification>,
}

#[derive(Debug, Clone)]
pub struct RowChange {
    pub sequence: u64,
    pub revision: u64,
    /// The row without its parts.
    pub head: Row,
    pub envelope: Envelope,
    /// Read only when the row is new.
    pub client_key: Option<String>,
    /// The parts that are new or changed, by their places.
    pub parts: Vec<(usize, Part)>,
    /// Removes the parts from this place on, before `parts` are written.
    pub cut_at: Option<usize>,
}

pub(crate) struct Pending {
    agent: AgentId,
    commit: Commit,
    done: oneshot::Sender<Result<()>>,
}

impl Store {
    pub async fn commit(&self, agent: AgentId, commit: Commit) -> Result<()> {
        let (done, outcome) = oneshot::channel();
        self.commits[agent.0.as_u128() as usize % self.commits.len()].send(Pending { agent, commit, done }).ok();
        outcome.await.unwrap_or_else(|_| Err(sqlx::Error::WorkerCrashed.into()))
    }
}

/// The queue needs no bound: an agent has one commit under way at a time.
pub(crate) fn spawn_writer(writes: AnyPool) -> mpsc::UnboundedSender<Pending> {
    let (commits, mut queue) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        let mut batch: Vec<Pending> = Vec::new();
        while queue.recv_many(&mut batch, BATCH_COMMITS_MAX).await > 0 {
            let together = write_batch(&writes, &batch).await;
            // One agent's bad commit must not fail its neighbours'.
            let apart = together.as_ref().is_err_and(is_violation) && batch.len() > 1;
            for pending in batch.drain(..) {
                let outcome =
                    if apart { write_batch(&writes, std::slice::from_ref(&pending)).await } else { together.clone() };
                pending.done.send(outcome).ok();
            }
        }
    });
    commits
}

fn is_violation(error: &Error) -> bool {
    let Error::Database(error) = error else { return matches!(error, Error::Fenced | Error::Thinned) };
    error.as_database_error().is_some_and(|error| error.kind() != sqlx::error::ErrorKind::Other)
}

async fn write_batch(writes: &AnyPool, batch: &[Pending]) -> Result<()> {
    let mut transaction = writes.begin().await?;
    for Pending { agent, commit, .. } in batch {
        write(&mut transaction, &agent.to_string(), commit).await?;
    }
    Ok(transaction.commit().await?)
}

pub(crate) async fn write(connection: &mut AnyConnection, agent: &str, commit: &Commit) -> Result<()> {
    let updated = query(
        "UPDATE agents SET standing = $2, active = $3, sequence = $4, revision = $5 WHERE id = $1 AND fence = $6",
    )
    .bind(agent)
    .bind(&commit.state)
    .bind(i64::from(commit.active))
    .bind(signed(commit.cursor.sequence))
    .bind(signed(commit.cursor.revision))
    .bind(signed(commit.fence))
    .execute(&mut *connection)
    .await?;
    if updated.rows_affected() == 0 {
        return Err(Error::Fenced);
    }
    if let Some(listed) = commit.listed {
        listing::write(connection, agent, listed).await?;
    }
    notifications::insert(connection, &commit.notifications).await?;
    for row in &commit.rows {
        write_row(connection, agent, row).await?;
    }
    checkpoints::write(connection, agent, &commit.checkpoints).await?;
    history::insert(connection, agent, &commit.history).await
}

async fn write_row(connection: &mut AnyConnection, agent: &str, row: &RowChange) -> Result<()> {
    let sequence = signed(row.sequence);
    query(
        "INSERT INTO transcript_rows (agent, sequence, revision, id, head, waiting, steer, by_channel, client_key, rewound, missed)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)
         ON CONFLICT (agent, sequence) DO UPDATE SET revision = $3, head = $5, waiting = $6, steer = $7, by_channel = $8,
         rewound = $10, missed = $11",
    )
    .bind(agent)
    .bind(sequence)
    .bind(signed(row.revision))
    .bind(row.head.id.to_string())
    .bind(serde_json::to_string(&row.head)?)
    .bind(i64::from(row.head.metadata.delivery.is_some()))
    .bind(i64::from(row.envelope.steer))
    .bind(i64::from(row.envelope.by_channel))
    .bind(row.client_key.as_deref().map(str::as_bytes))
    .bind(i64::from(row.head.metadata.fate == Some(Fate::Rewound)))
    .bind(i64::from(row.head.metadata.fate == Some(Fate::Missed)))
    .execute(&mut *connection)
    .await?;
    if let Some(place) = row.cut_at {
        query("DELETE FROM transcript_parts WHERE agent = $1 AND sequence = $2 AND place >= $3")
            .bind(agent)
            .bind(sequence)
            .bind(signed(place as u64))
            .execute(&mut *connection)
            .await?;
    }
    for (place, part) in &row.parts {
        if let Part::File(attachment) = part {
            attachments::add_use(connection, agent, attachment.id).await?;
        }
        query(
            "INSERT INTO transcript_parts (agent, sequence, place, part) VALUES ($1, $2, $3, $4)
             ON CONFLICT (agent, sequence, place) DO UPDATE SET part = $4",
        )
        .bind(agent)
        .bind(sequence)
        .bind(signed(*place as u64))
        .bind(serde_json::to_string(part)?)
        .execute(&mut *connection)
        .await?;
    }
    Ok(())
}
