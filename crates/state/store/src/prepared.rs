//! Which results of `prepare` an account has, and which agents are making one.

use sqlx::any::AnyRow;
use sqlx::{Row, query};
use towline_wire::api::{AccountId, AgentId};

use crate::{Result, Store, parse_id, signed, unsigned};

#[derive(Debug, Clone)]
pub struct PreparedRecord {
    pub digest: String,
    /// The one that has run the command, or has claimed that.
    pub agent: AgentId,
    pub workspace: String,
    /// `None` until it is finished.
    pub bytes: Option<u64>,
}

fn record(row: &AnyRow) -> Result<PreparedRecord> {
    Ok(PreparedRecord {
        digest: row.try_get("digest")?,
        agent: parse_id(row.try_get("agent")?)?,
        workspace: row.try_get("workspace")?,
        bytes: row.try_get::<Option<i64>, _>("bytes")?.map(unsigned),
    })
}

impl Store {
    pub async fn prepared(&self, account: AccountId, digest: &str) -> Result<Option<PreparedRecord>> {
        let find = || {
            query("SELECT * FROM prepared WHERE account = $1 AND digest = $2").bind(account.to_string()).bind(digest)
        };
        self.patiently(|| find().fetch_optional(&self.reads)).await?.as_ref().map(record).transpose()
    }

    pub async fn all_prepared(&self, account: AccountId) -> Result<Vec<PreparedRecord>> {
        let all = query("SELECT * FROM prepared WHERE account = $1").bind(account.to_string());
        all.fetch_all(&self.reads).await?.iter().map(record).collect()
    }

    /// Does nothing if the account has a record with that digest.
    pub async fn claim_prepared(&self, account: AccountId, claim: &PreparedRecord) -> Result<()> {
        let insert = query("INSERT INTO prepared VALUES ($1, $2, $3, $4, NULL) ON CONFLICT DO NOTHING");
        let insert = insert.bind(account.to_string()).bind(&claim.digest).bind(claim.agent.to_string());
        insert.bind(&claim.workspace).execute(&self.writes).await?;
        Ok(())
    }

    pub async fn finish_prepared(&self, workspace: &str, bytes: u64) -> Result<()> {
        let finish = query("UPDATE prepared SET bytes = $2 WHERE workspace = $1").bind(workspace).bind(signed(bytes));
        finish.execute(&self.writes).await?;
        Ok(())
    }

    pub async fn forget_prepared(&self, workspace: &str) -> Result<()> {
        query("DELETE FROM prepared WHERE workspace = $1").bind(workspace).execute(&self.writes).await?;
        Ok(())
    }
}
