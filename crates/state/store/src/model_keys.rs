//! The model keys that agents took from a shell. The caller encrypts them.

use sqlx::{AnyConnection, Row, query};
use towline_wire::api::AgentId;

use crate::{Result, Store};

pub struct ModelKey {
    /// A digest of where the key may be sent.
    pub address: Vec<u8>,
    pub sealed: String,
}

pub(crate) async fn insert(connection: &mut AnyConnection, agent: &str, keys: &[ModelKey]) -> Result<()> {
    for key in keys {
        let insert = query("INSERT INTO model_keys (agent, address, sealed) VALUES ($1, $2, $3)");
        insert.bind(agent).bind(&key.address).bind(&key.sealed).execute(&mut *connection).await?;
    }
    Ok(())
}

impl Store {
    pub async fn model_keys(&self, agent: AgentId) -> Result<Vec<ModelKey>> {
        let found = || query("SELECT address, sealed FROM model_keys WHERE agent = $1").bind(agent.to_string());
        let rows = self.patiently(|| found().fetch_all(&self.reads)).await?;
        rows.iter()
            .map(|row| Ok(ModelKey { address: row.try_get("address")?, sealed: row.try_get("sealed")? }))
            .collect()
    }

    /// Replaces all of the agent's.
    pub async fn set_model_keys(&self, agent: AgentId, keys: &[ModelKey]) -> Result<()> {
        let agent = agent.to_string();
        let mut transaction = self.writes.begin().await?;
        query("DELETE FROM model_keys WHERE agent = $1").bind(&agent).execute(&mut *transaction).await?;
        insert(&mut transaction, &agent, keys).await?;
        Ok(transaction.commit().await?)
    }

    /// For every agent that has a key for this address.
    pub async fn renew_model_key(&self, key: &ModelKey) -> Result<()> {
        let renew = query("UPDATE model_keys SET sealed = $2 WHERE address = $1");
        renew.bind(&key.address).bind(&key.sealed).execute(&self.writes).await?;
        Ok(())
    }
}
