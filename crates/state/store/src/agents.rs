//! Making, finding and erasing agents.

use futures_util::{Stream, TryStreamExt};
use sqlx::any::AnyRow;
use sqlx::{AnyExecutor, Row, query, query_scalar};
use towline_wire::api::{AccountId, AgentId, Cursor};

use crate::{
    Commit, Error, ForkSource, ModelKey, Replica, Result, Store, attachments, checkpoints, commit, model_keys,
    parse_id, signed, statement, unsigned,
};

pub struct NewAgent {
    pub id: AgentId,
    pub account: AccountId,
    pub idempotency_key: Option<String>,
    /// What a list shows of it besides its state.
    pub summary: String,
    /// What a list finds it by, when it is filtered by repository. Empty if it has none.
    pub repository: String,
    /// All that it was started with.
    pub agent_spec: String,
    pub model_keys: Vec<ModelKey>,
    pub owner: Option<Replica>,
    pub fork: Option<ForkSource>,
}

#[derive(Debug, Clone)]
pub struct AgentRecord {
    /// Rises with each agent that is made.
    pub number: u64,
    pub id: AgentId,
    pub account: AccountId,
    pub summary: String,
    pub state: String,
    pub cursor: Cursor,
    /// The replica that has it, and the place of its files. Both are empty on SQLite.
    pub owner: Option<String>,
    pub place: String,
    pub fence: u64,
    /// The revision up to which a search knows its words.
    pub indexed_to: u64,
}

/// What [`record`] reads. A condition follows.
macro_rules! select_agents {
    () => {
        "SELECT number, id, account, label, standing, sequence, revision, owner, place, fence, indexed_to FROM agents WHERE "
    };
}
pub(crate) use select_agents;

macro_rules! agents_where {
    ($condition:literal) => {
        query(concat!(select_agents!(), $condition))
    };
}

pub(crate) fn record(row: AnyRow) -> Result<AgentRecord> {
    let number = |name| row.try_get(name).map(unsigned);
    Ok(AgentRecord {
        number: number("number")?,
        id: parse_id(row.try_get("id")?)?,
        account: parse_id(row.try_get("account")?)?,
        summary: row.try_get("label")?,
        state: row.try_get("standing")?,
        cursor: Cursor { sequence: number("sequence")?, revision: number("revision")? },
        owner: row.try_get("owner")?,
        place: row.try_get("place")?,
        fence: number("fence")?,
        indexed_to: number("indexed_to")?,
    })
}

pub(crate) async fn find(executor: impl AnyExecutor<'_>, id: &str) -> Result<Option<AgentRecord>> {
    agents_where!("id = $1").bind(id).fetch_optional(executor).await?.map(record).transpose()
}

impl Store {
    /// Makes the agent together with its first commit. False, and nothing is made, if the account has used the key.
    pub async fn create_agent(&self, agent: &NewAgent, first: &Commit) -> Result<bool> {
        let id = agent.id.to_string();
        let mut transaction = self.writes.begin().await?;
        let inserted = query(
            "INSERT INTO agents (id, account, idempotency_key, label, standing, active, sequence, revision, owner, place, fence,
             repository) VALUES ($1, $2, $3, $4, '', 0, 0, 0, $5, $6, 0, $7) ON CONFLICT (account, idempotency_key) DO NOTHING",
        )
        .bind(&id)
        .bind(agent.account.to_string())
        .bind(agent.idempotency_key.as_deref().map(str::as_bytes))
        .bind(&agent.summary)
        .bind(agent.owner.as_ref().map(|owner| &*owner.id))
        .bind(agent.owner.as_ref().map_or("", |owner| &owner.place))
        .bind(agent.repository.as_bytes())
        .execute(&mut *transaction)
        .await?;
        if inserted.rows_affected() == 0 {
            return Ok(false);
        }
        let agent_spec =
            query("INSERT INTO charters (agent, charter) VALUES ($1, $2)").bind(&id).bind(&agent.agent_spec);
        agent_spec.execute(&mut *transaction).await?;
        model_keys::insert(&mut transaction, &id, &agent.model_keys).await?;
        if let Some(source) = &agent.fork {
            checkpoints::copy(&mut transaction, &id, source).await?;
            attachments::copy_uses(&mut transaction, &source.parent.to_string(), &id).await?;
        }
        statement::run_all(&mut transaction, &commit::statements(&id, first)?).await?;
        transaction.commit().await?;
        Ok(true)
    }

    pub async fn agent(&self, id: AgentId) -> Result<Option<AgentRecord>> {
        find(&self.reads, &id.to_string()).await
    }

    pub async fn agent_by_key(&self, account: AccountId, key: &str) -> Result<Option<AgentRecord>> {
        let found = agents_where!("account = $1 AND idempotency_key = $2");
        found.bind(account.to_string()).bind(key.as_bytes()).fetch_optional(&self.reads).await?.map(record).transpose()
    }

    /// All of the account's, newest first.
    pub async fn all_agents(&self, account: AccountId) -> Result<Vec<AgentRecord>> {
        let found = agents_where!("account = $1 ORDER BY number DESC").bind(account.to_string());
        found.fetch_all(&self.reads).await?.into_iter().map(record).collect()
    }

    /// Those that have not had their files yet. This reads every agent's state.
    pub async fn agents_awaiting_upload(&self) -> Result<Vec<AgentRecord>> {
        let found = agents_where!(r#"standing LIKE '%"phase":"awaiting_upload"%'"#);
        found.fetch_all(&self.reads).await?.into_iter().map(record).collect()
    }

    /// Every agent's id, and whether it has work to go on with.
    pub async fn agent_ids(&self) -> Result<Vec<(AgentId, bool)>> {
        let rows = query("SELECT id, active FROM agents ORDER BY number").fetch_all(&self.reads).await?;
        rows.iter().map(|row| Ok((parse_id(row.try_get("id")?)?, row.try_get::<i64, _>("active")? == 1))).collect()
    }

    pub async fn agent_spec(&self, id: AgentId) -> Result<Option<String>> {
        let found = || query_scalar("SELECT charter FROM charters WHERE agent = $1").bind(id.to_string());
        self.patiently(|| found().fetch_optional(&self.reads)).await
    }

    pub async fn amend_agent_spec(&self, id: AgentId, fence: u64, agent_spec: &str) -> Result<()> {
        let amend = || {
            query(
                "UPDATE charters SET charter = $3 WHERE agent IN (SELECT id FROM agents WHERE id = $1 AND fence = $2)",
            )
        };
        let amended =
            self.patiently(|| amend().bind(id.to_string()).bind(signed(fence)).bind(agent_spec).execute(&self.writes));
        if amended.await?.rows_affected() > 0 { Ok(()) } else { Err(Error::Fenced) }
    }

    pub async fn amend_agent_summary(&self, id: AgentId, fence: u64, summary: &str) -> Result<()> {
        let amend = query("UPDATE agents SET label = $3, unindexed = 1 WHERE id = $1 AND fence = $2");
        let amended = amend.bind(id.to_string()).bind(signed(fence)).bind(summary).execute(&self.writes).await?;
        if amended.rows_affected() > 0 { Ok(()) } else { Err(Error::Fenced) }
    }

    /// Replaces both or neither.
    pub async fn amend_agent(&self, id: AgentId, fence: u64, summary: &str, agent_spec: &str) -> Result<()> {
        let mut transaction = self.writes.begin().await?;
        let amend = query("UPDATE agents SET label = $3 WHERE id = $1 AND fence = $2").bind(id.to_string());
        if amend.bind(signed(fence)).bind(summary).execute(&mut *transaction).await?.rows_affected() == 0 {
            return Err(Error::Fenced);
        }
        let amend = query("UPDATE charters SET charter = $2 WHERE agent = $1").bind(id.to_string());
        amend.bind(agent_spec).execute(&mut *transaction).await?;
        Ok(transaction.commit().await?)
    }

    /// Of every agent, one at a time.
    pub fn agent_specs(&self) -> impl Stream<Item = Result<String>> {
        query_scalar("SELECT charter FROM charters").fetch(&self.reads).err_into()
    }

    pub async fn agent_count(&self, account: AccountId) -> Result<u64> {
        let count = query_scalar("SELECT count(*) FROM agents WHERE account = $1").bind(account.to_string());
        Ok(unsigned(count.fetch_one(&self.reads).await?))
    }

    /// Also records that its files are to be deleted, until [`Self::finish_erasure`]. Gives its account, if it was there.
    pub async fn erase_agent(&self, id: AgentId) -> Result<Option<AccountId>> {
        let id = id.to_string();
        let mut transaction = self.writes.begin().await?;
        query("INSERT INTO erasures (agent, place) SELECT id, place FROM agents WHERE id = $1 ON CONFLICT DO NOTHING")
            .bind(&id)
            .execute(&mut *transaction)
            .await?;
        attachments::expire(&mut transaction, &id).await?;
        let delete = query_scalar::<_, String>("DELETE FROM agents WHERE id = $1 RETURNING account").bind(&id);
        let account = delete.fetch_all(&mut *transaction).await?.pop();
        transaction.commit().await?;
        account.as_deref().map(parse_id).transpose()
    }

    /// The erased agents whose files may still exist at `place`.
    pub async fn erasures(&self, place: &str) -> Result<Vec<AgentId>> {
        let found = query_scalar("SELECT agent FROM erasures WHERE place = $1").bind(place);
        found.fetch_all(&self.reads).await?.iter().map(|id: &String| parse_id(id)).collect()
    }

    /// Records that an erased agent has no files left at `place`. It does nothing if they are elsewhere.
    pub async fn finish_erasure(&self, id: AgentId, place: &str) -> Result<()> {
        let finish = query("DELETE FROM erasures WHERE agent = $1 AND place = $2").bind(id.to_string()).bind(place);
        finish.execute(&self.writes).await?;
        Ok(())
    }
}
