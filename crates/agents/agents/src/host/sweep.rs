//! Clears away what dead servers have left on the runtime.
//!
//! Files are deleted only on evidence that nobody wants them: their agent was erased, or they are those of a container
//! that ended with its client. Files that the store merely does not know are *orphans*, and are kept, since a store
//! that was restored from a backup does not know the newest agents.

use std::collections::HashSet;
use std::sync::atomic::Ordering;

use towline_wire::api::AgentId;

use super::Shared;
use crate::OpenError;
use crate::fleet::TRANSIENT_PREFIX;

impl Shared {
    /// What the store calls the place where this server's runtime keeps files.
    fn place(&self) -> &str {
        self.cluster.as_ref().map_or("", |cluster| &cluster.me().place)
    }

    pub(crate) async fn sweep(&self) -> Result<(), OpenError> {
        let runtime = &self.fleet.runtime;
        let survey = runtime.survey().await?;
        let replicas = if self.store.is_shared() { self.store.replicas().await? } else { Vec::new() };
        let alive = replicas.into_iter().map(|(replica, _)| replica.id).collect();
        runtime.sweep(survey, |name| name.starts_with(TRANSIENT_PREFIX), &alive).await?;
        for agent in self.store.erasures(self.place()).await? {
            self.finish_erasure(agent).await;
        }
        let count = self.find_orphans().await?.len();
        if count > 0 {
            tracing::error!(
                "the store has no agent for {count} of the workspaces, which are kept: see `towline orphans ls`. If \
                 the store is from a backup, a newer one may have them"
            );
        }
        Ok(())
    }

    /// Deletes an erased agent's files. What fails now is tried again by the next sweep.
    pub(super) async fn finish_erasure(&self, agent: AgentId) {
        let finished = async {
            self.fleet.runtime.remove_files(&agent.to_string()).await?;
            Ok::<_, OpenError>(self.store.finish_erasure(agent, self.place()).await?)
        };
        if let Err(error) = finished.await {
            tracing::warn!("the files of erased agent {agent} are left for the next start: {error}");
        }
    }

    /// In the order of their ids.
    pub(super) async fn find_orphans(&self) -> Result<Vec<AgentId>, OpenError> {
        // The files are listed first, because an agent is in the store before it has any.
        let names = self.fleet.runtime.names().await?;
        let mut known: HashSet<_> = self.store.agent_ids().await?.into_iter().map(|(id, _)| id).collect();
        known.extend(self.store.erasures(self.place()).await?);
        let mut orphans: Vec<AgentId> = names.iter().filter_map(|name| name.parse().ok()).collect();
        orphans.retain(|id| !known.contains(id));
        orphans.sort_unstable();
        orphans.dedup();
        self.orphans.store(orphans.len(), Ordering::Relaxed);
        Ok(orphans)
    }
}
