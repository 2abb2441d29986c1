//! One change to an agent, written whole or not at all. Commits that wait together share one sync.

use std::sync::Arc;

use sqlx::AnyPool;
use tokio::sync::{mpsc, oneshot};
use towline_wire::api::{AgentId, Cursor, Fate, Part, Row};

use crate::direct::{self, Direct};
use crate::statement::{self, Statement};
use crate::{
    CheckpointChanges, Envelope, Error, HistoryEntry, Listed, NewNotification, Result, Store, attachments, checkpoints,
    history, listing, notifications,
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
    statements: Arc<[Statement]>,
    done: oneshot::Sender<Result<()>>,
}

impl Store {
    pub async fn commit(&self, agent: AgentId, commit: Commit) -> Result<()> {
        let (done, outcome) = oneshot::channel();
        let statements = statements(&agent.to_string(), &commit)?.into();
        self.commits[agent.0.as_u128() as usize % self.commits.len()].send(Pending { statements, done }).ok();
        outcome.await.unwrap_or_else(|_| Err(sqlx::Error::WorkerCrashed.into()))
    }
}

pub(crate) struct Writer {
    pub pool: AnyPool,
    pub direct: Option<Direct>,
}

impl Writer {
    /// The queue needs no bound: an agent has one commit under way at a time.
    pub fn spawn(self) -> mpsc::UnboundedSender<Pending> {
        let (commits, mut queue) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            let mut batch: Vec<Pending> = Vec::new();
            while queue.recv_many(&mut batch, BATCH_COMMITS_MAX).await > 0 {
                let together = self.write(&batch).await;
                // One agent's bad commit must not fail its neighbours'.
                let apart =
                    matches!(together, Err(Error::Fenced | Error::Thinned | Error::Violation(_))) && batch.len() > 1;
                for pending in batch.drain(..) {
                    let outcome =
                        if apart { self.write(std::slice::from_ref(&pending)).await } else { together.clone() };
                    pending.done.send(outcome).ok();
                }
            }
        });
        commits
    }

    async fn write(&self, batch: &[Pending]) -> Result<()> {
        let commits: Vec<_> = batch.iter().map(|pending| pending.statements.clone()).collect();
        if let Some(direct) = &self.direct {
            let _turn = self.pool.acquire().await?;
            return direct.run(move |connection| direct::write(connection, commits.iter().flat_map(|it| &**it))).await;
        }
        let mut transaction = self.pool.begin().await?;
        for statements in commits {
            statement::run_all(&mut transaction, &statements).await?;
        }
        Ok(transaction.commit().await?)
    }
}

pub(crate) fn statements(agent: &str, commit: &Commit) -> Result<Vec<Statement>> {
    let update = Statement::new(
        "UPDATE agents SET standing = $2, active = $3, sequence = $4, revision = $5 WHERE id = $1 AND fence = $6",
    )
    .text(agent)
    .text(&commit.state)
    .flag(commit.active)
    .number(commit.cursor.sequence)
    .number(commit.cursor.revision)
    .number(commit.fence);
    let mut all = vec![update.or_fail(Error::Fenced)];
    all.extend(commit.listed.map(|listed| listing::update(agent, listed)));
    all.extend(commit.notifications.iter().map(notifications::insert));
    for row in &commit.rows {
        add_row(&mut all, agent, row)?;
    }
    all.extend(checkpoints::statements(agent, &commit.checkpoints));
    all.extend(commit.history.iter().map(|entry| history::insert(agent, entry)));
    Ok(all)
}

fn add_row(all: &mut Vec<Statement>, agent: &str, row: &RowChange) -> Result<()> {
    let of_row = |sql| Statement::new(sql).text(agent).number(row.sequence);
    let upsert = of_row(
        "INSERT INTO transcript_rows (agent, sequence, revision, id, head, waiting, steer, by_channel, client_key, rewound, missed)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)
         ON CONFLICT (agent, sequence) DO UPDATE SET revision = $3, head = $5, waiting = $6, steer = $7, by_channel = $8,
         rewound = $10, missed = $11",
    )
    .number(row.revision)
    .text(row.head.id.to_string())
    .text(serde_json::to_string(&row.head)?)
    .flag(row.head.metadata.delivery.is_some())
    .flag(row.envelope.steer)
    .flag(row.envelope.by_channel)
    .bytes(row.client_key.clone().map(String::into_bytes))
    .flag(row.head.metadata.fate == Some(Fate::Rewound))
    .flag(row.head.metadata.fate == Some(Fate::Missed));
    all.push(upsert);
    if let Some(place) = row.cut_at {
        all.push(
            of_row("DELETE FROM transcript_parts WHERE agent = $1 AND sequence = $2 AND place >= $3")
                .number(place as u64),
        );
    }
    for (place, part) in &row.parts {
        if let Part::File(attachment) = part {
            all.push(attachments::add_use(agent, attachment.id));
        }
        let upsert = of_row(
            "INSERT INTO transcript_parts (agent, sequence, place, part) VALUES ($1, $2, $3, $4)
             ON CONFLICT (agent, sequence, place) DO UPDATE SET part = $4",
        );
        all.push(upsert.number(*place as u64).text(serde_json::to_string(part)?));
    }
    Ok(())
}
