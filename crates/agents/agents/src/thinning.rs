//! Keeps what an agent's checkpoints store within a budget, by giving up old ones.

use std::sync::Arc;

use towline_refusal::Result;
use towline_wire::api::{AccountId, AgentId, CheckpointKind};

use crate::agent_spec::workspace_of;
use crate::checkpoint_lookup::all_checkpoints;
use crate::launcher::Launcher;
use crate::ledger::StoredCheckpoint;

/// This many of the newest are always kept, and so is checkpoint 0.
const NEWEST_KEPT: usize = 2;

/// One round gives up this fraction of the candidates, the oldest.
const ROUND_DIVISOR: usize = 4;

pub(crate) async fn keep_within_budget(launcher: Arc<Launcher>, id: AgentId, account: AccountId) {
    if let Err(error) = thin(&launcher, id, account).await {
        tracing::warn!(agent = %id, "old checkpoints were not thinned: {error}");
    }
}

async fn thin(launcher: &Launcher, id: AgentId, account: AccountId) -> Result<()> {
    let workspace = workspace_of(id).to_string();
    let versions = &launcher.workspaces.versions;
    while versions.stored_bytes(&workspace).await? > launcher.settings.current().checkpoint_budget.as_u64() {
        let mut kept = all_checkpoints(&launcher.store, id).await?;
        kept.retain(|checkpoint| !checkpoint.is_thinned);
        let numbers = next_round(&kept);
        kept.retain(|checkpoint| !numbers.contains(&checkpoint.shown.number));
        // The checkpoints go first, so that none is ever listed without its files.
        launcher.store.thin_checkpoints(id, &numbers).await?;
        let synced = kept.iter().flat_map(|checkpoint| checkpoint.synced).flat_map(|it| [it.unpacked, it.base]);
        versions.thin(account, &workspace, &kept.iter().map(|it| it.version).chain(synced).collect()).await?;
        if numbers.is_empty() {
            break;
        }
    }
    Ok(())
}

/// Steps go before the ends of turns and all other kinds.
fn next_round(kept: &[StoredCheckpoint]) -> Vec<u64> {
    let old = || {
        kept.iter().rev().skip(NEWEST_KEPT).rev().map(|checkpoint| &checkpoint.shown).filter(|shown| shown.number > 0)
    };
    let has_steps = old().any(|shown| shown.kind == CheckpointKind::Step);
    let mut candidates: Vec<_> =
        old().filter(|shown| !has_steps || shown.kind == CheckpointKind::Step).map(|shown| shown.number).collect();
    candidates.truncate(candidates.len().div_ceil(ROUND_DIVISOR));
    candidates
}
