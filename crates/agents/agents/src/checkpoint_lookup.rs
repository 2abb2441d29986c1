//! Reading an agent's checkpoints from the store.

use towline_refusal::Result;
use towline_store::Store;
use towline_wire::api::{AgentId, Slug};

use crate::ledger::StoredCheckpoint;

/// Refuses a number that the agent does not have, or whose files are no longer kept.
pub(crate) async fn find_checkpoint(store: &Store, agent: AgentId, number: u64) -> Result<StoredCheckpoint> {
    let listed = format!("`towline steps {:.8}` lists those that it has", agent.to_string());
    match store.checkpoint(agent, number).await? {
        Some(record) if !record.is_thinned => Ok(record.try_into()?),
        Some(_) => Err(Slug::NotFound.because(format!(
            "checkpoint {number} was thinned, to keep the agent within its budget of storage: {listed}"
        ))),
        None => Err(Slug::NotFound.because(format!("this agent has no checkpoint {number}: {listed}"))),
    }
}

/// With those that were thinned, oldest first.
pub(crate) async fn all_checkpoints(store: &Store, agent: AgentId) -> Result<Vec<StoredCheckpoint>> {
    store.all_checkpoints(agent).await?.into_iter().map(|record| Ok(record.try_into()?)).collect()
}
