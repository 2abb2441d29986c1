//! What an account takes of the disk, and freeing what no agent uses.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::TryStreamExt;
use towline_accounts::Caller;
use towline_refusal::{Result, unavailable};
use towline_settings::Reserve;
use towline_wire::api::{AgentSize, DiskUsage, Share};

use crate::agent_spec::{AgentSpec, PreparationStage, workspace_of};
use crate::launcher::Launcher;
use crate::ledger::show;

const LARGEST_AGENTS: usize = 10;

pub struct Disk {
    pub(crate) launcher: Arc<Launcher>,
    pub(crate) reserve: Arc<Reserve>,
}

impl Disk {
    pub async fn usage(&self, caller: &Caller) -> Result<DiskUsage> {
        let mut usage = self.shared_usage(caller, false).await?;
        let agents = self.launcher.store.all_agents(caller.id).await?;
        let workspaces = self.launcher.workspaces.clone();
        let measuring = tokio::task::spawn_blocking(move || {
            let size = |agent: towline_wire::api::Agent| AgentSize {
                id: agent.id,
                title: agent.title,
                bytes: workspaces.bytes_of(workspace_of(agent.id)).unwrap_or(0),
            };
            agents.iter().map(show).map(size).collect::<Vec<_>>()
        });
        let mut sizes = measuring.await.map_err(unavailable)?;
        usage.agents = Share::of(sizes.iter().map(|size| (size.bytes, true)));
        sizes.sort_by_key(|size| std::cmp::Reverse(size.bytes));
        usage.largest_agents = sizes.into_iter().take(LARGEST_AGENTS).filter(|size| size.bytes > 0).collect();
        Ok(usage)
    }

    pub async fn prune(&self, caller: &Caller) -> Result<DiskUsage> {
        let _room = self.reserve.borrow();
        self.shared_usage(caller, true).await
    }

    /// All but the agents' own. With `removes`, what is unused is removed once it has been counted.
    async fn shared_usage(&self, caller: &Caller, removes: bool) -> Result<DiskUsage> {
        let Launcher { store, images, dependencies, .. } = &*self.launcher;
        let mut usage = DiskUsage::default();
        usage.checkpoint_bytes = store.pack_bytes(caller.id).await?;
        usage.prepared = self.prepared(caller, removes).await?;
        if let Ok(owner) = caller.require_owner("free what accounts share") {
            usage.dependencies =
                if removes { dependencies.remove_unused(|_| true).await? } else { dependencies.usage().await? };
            usage.images = images.usage(owner, removes).await?;
        }
        Ok(usage)
    }

    async fn prepared(&self, caller: &Caller, removes: bool) -> Result<Share> {
        let records = self.launcher.store.all_prepared(caller.id).await?;
        let digests = self.launcher.store.agent_specs().try_filter_map(async |spec| {
            let preparation = serde_json::from_str::<AgentSpec>(&spec).ok().and_then(|spec| spec.preparation);
            Ok(preparation.and_then(|it| if let PreparationStage::Done(digest) = it.stage { digest } else { None }))
        });
        let used: HashSet<_> = if records.is_empty() { HashSet::new() } else { digests.try_collect().await? };
        let mut sizes = Vec::new();
        for record in records {
            let is_used = used.contains(&record.digest) || self.launcher.is_being_prepared(&record).await?;
            sizes.extend(record.bytes.map(|bytes| (bytes, is_used)));
            if removes && !is_used {
                self.launcher.remove_prepared(&record).await?;
            }
        }
        Ok(Share::of(sizes))
    }
}
