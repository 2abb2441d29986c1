//! The commits that agents' pushes have left at the tips of their branches.

use sqlx::{query, query_scalar};
use towline_wire::api::AgentId;

use crate::{Result, Store};

/// Of one agent. An older one matters only if someone sets the branch back to it.
const PUSHES_MAX: i64 = 100;

impl Store {
    /// `None` if the agent is not known to have pushed `tip`. Otherwise the commit that it was recorded with, if any.
    pub async fn push_of(&self, agent: AgentId, tip: &str) -> Result<Option<Option<String>>> {
        let found =
            || query_scalar("SELECT protected FROM pushes WHERE agent = $1 AND tip = $2 ORDER BY number DESC LIMIT 1");
        self.patiently(|| found().bind(agent.to_string()).bind(tip).fetch_optional(&self.reads)).await
    }

    pub async fn has_pushed(&self, agent: AgentId) -> Result<bool> {
        let found = query("SELECT agent FROM pushes WHERE agent = $1 LIMIT 1").bind(agent.to_string());
        Ok(found.fetch_optional(&self.reads).await?.is_some())
    }

    /// Whether the agent was started before pushes were recorded, and has not pushed since.
    pub async fn has_unrecorded_pushes(&self, agent: AgentId) -> Result<bool> {
        let found = || query("SELECT agent FROM unrecorded_pushers WHERE agent = $1").bind(agent.to_string());
        Ok(self.patiently(|| found().fetch_optional(&self.reads)).await?.is_some())
    }

    pub async fn record_push(&self, agent: AgentId, tip: &str, protected: Option<&str>) -> Result<()> {
        let agent = agent.to_string();
        let record = || async {
            let mut transaction = self.writes.begin().await?;
            let insert = query("INSERT INTO pushes (agent, tip, protected) VALUES ($1, $2, $3)");
            insert.bind(&agent).bind(tip).bind(protected).execute(&mut *transaction).await?;
            let prune = query(
                "DELETE FROM pushes WHERE agent = $1
                 AND number NOT IN (SELECT number FROM pushes WHERE agent = $1 ORDER BY number DESC LIMIT $2)",
            );
            prune.bind(&agent).bind(PUSHES_MAX).execute(&mut *transaction).await?;
            query("DELETE FROM unrecorded_pushers WHERE agent = $1").bind(&agent).execute(&mut *transaction).await?;
            transaction.commit().await
        };
        self.patiently(record).await
    }
}
