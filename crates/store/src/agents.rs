//! Making, finding and erasing agents.

use futures_util::{Stream, TryStreamExt};
use sqlx::sqlite::SqliteRow;
use sqlx::{Row, SqliteExecutor, query, query_scalar};
use towline_wire::api::{AccountId, AgentId, Cursor};

use crate::{Commit, Result, Store, commit, parse_id, signed};

pub struct NewAgent {
    pub id: AgentId,
    pub account: AccountId,
    pub idempotency_key: Option<String>,
    /// What a list shows of it, which never changes.
    pub label: String,
    /// All that it was started with.
    pub charter: String,
}

#[derive(Debug, Clone)]
pub struct AgentRecord {
    /// Rises with each agent that is made.
    pub number: u64,
    pub id: AgentId,
    pub account: AccountId,
    pub label: String,
    pub standing: String,
    pub cursor: Cursor,
}

fn record(row: SqliteRow) -> Result<AgentRecord> {
    Ok(AgentRecord {
        number: row.try_get("number")?,
        id: parse_id(row.try_get("id")?)?,
        account: parse_id(row.try_get("account")?)?,
        label: row.try_get("label")?,
        standing: row.try_get("standing")?,
        cursor: Cursor { sequence: row.try_get("sequence")?, revision: row.try_get("revision")? },
    })
}

pub(crate) async fn find(executor: impl SqliteExecutor<'_>, id: &str) -> Result<Option<AgentRecord>> {
    query("SELECT * FROM agents WHERE id = $1").bind(id).fetch_optional(executor).await?.map(record).transpose()
}

impl Store {
    /// Makes the agent together with its first commit. False, and nothing is made, if the account has used the key.
    pub async fn create_agent(&self, agent: &NewAgent, first: &Commit) -> Result<bool> {
        let id = agent.id.to_string();
        let mut transaction = self.writes.begin().await?;
        let inserted = query(
            "INSERT INTO agents (id, account, idempotency_key, label, standing, active, sequence, revision)
             VALUES ($1, $2, $3, $4, '', FALSE, 0, 0) ON CONFLICT (account, idempotency_key) DO NOTHING",
        )
        .bind(&id)
        .bind(agent.account.to_string())
        .bind(agent.idempotency_key.as_deref().map(str::as_bytes))
        .bind(&agent.label)
        .execute(&mut *transaction)
        .await?;
        if inserted.rows_affected() == 0 {
            return Ok(false);
        }
        let charter = query("INSERT INTO charters (agent, charter) VALUES ($1, $2)").bind(&id).bind(&agent.charter);
        charter.execute(&mut *transaction).await?;
        commit::write(&mut transaction, &id, first).await?;
        transaction.commit().await?;
        Ok(true)
    }

    pub async fn agent(&self, id: AgentId) -> Result<Option<AgentRecord>> {
        find(&self.reads, &id.to_string()).await
    }

    pub async fn agent_by_key(&self, account: AccountId, key: &str) -> Result<Option<AgentRecord>> {
        let found = query("SELECT * FROM agents WHERE account = $1 AND idempotency_key = $2");
        found.bind(account.to_string()).bind(key.as_bytes()).fetch_optional(&self.reads).await?.map(record).transpose()
    }

    /// Newest first, of those numbered below `before` whose ids begin with `prefix`.
    pub async fn agents(&self, account: AccountId, prefix: &str, before: u64, limit: u64) -> Result<Vec<AgentRecord>> {
        let found = query(
            "SELECT * FROM agents WHERE account = $1 AND number < $2 AND substr(id, 1, length($3)) = $3
             ORDER BY number DESC LIMIT $4",
        );
        let found = found.bind(account.to_string()).bind(signed(before)).bind(prefix).bind(signed(limit));
        found.fetch_all(&self.reads).await?.into_iter().map(record).collect()
    }

    /// Every agent's id, and whether it has work to go on with.
    pub async fn agent_ids(&self) -> Result<Vec<(AgentId, bool)>> {
        let rows = query("SELECT id, active FROM agents ORDER BY number").fetch_all(&self.reads).await?;
        rows.iter().map(|row| Ok((parse_id(row.try_get("id")?)?, row.try_get("active")?))).collect()
    }

    pub async fn charter(&self, id: AgentId) -> Result<Option<String>> {
        let found = query_scalar("SELECT charter FROM charters WHERE agent = $1").bind(id.to_string());
        Ok(found.fetch_optional(&self.reads).await?)
    }

    pub async fn amend_charter(&self, id: AgentId, charter: &str) -> Result<()> {
        query("UPDATE charters SET charter = $2 WHERE agent = $1")
            .bind(id.to_string())
            .bind(charter)
            .execute(&self.writes)
            .await?;
        Ok(())
    }

    /// Of every agent, one at a time.
    pub fn charters(&self) -> impl Stream<Item = Result<String>> {
        query_scalar("SELECT charter FROM charters").fetch(&self.reads).err_into()
    }

    pub async fn history(&self, id: AgentId) -> Result<Vec<String>> {
        let found = query_scalar("SELECT entry FROM history WHERE agent = $1 ORDER BY place").bind(id.to_string());
        Ok(found.fetch_all(&self.reads).await?)
    }

    pub async fn erase_agent(&self, id: AgentId) -> Result<()> {
        query("DELETE FROM agents WHERE id = $1").bind(id.to_string()).execute(&self.writes).await?;
        Ok(())
    }
}
