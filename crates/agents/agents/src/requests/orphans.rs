//! Clears away what dead servers have left on the runtime.
//!
//! Files are deleted only on evidence that nobody wants them: their agent was erased, or they are those of a container
//! that ended with its client. Files that the store merely does not know are *orphans*, and are kept, since a store
//! that was restored from a backup does not know the newest agents.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use towline_accounts::{Caller, IsOwner};
use towline_refusal::{Result, invalid, unavailable};
use towline_runtime::Error;
use towline_settings::{OpenError, Reserve};
use towline_wire::api::{Adoption, Agent, AgentId, Orphan, Slug, Start};
use towline_wire::endpoint::Network;
use uuid::Uuid;

use super::{Controls, Starter};
use crate::agent_spec::{AgentSpec, workspace_of};
use crate::launcher::Launcher;
use crate::ledger::Ledger;

const TITLE: &str = "Adopted workspace";

pub struct Orphans {
    pub(crate) launcher: Arc<Launcher>,
    pub(crate) starter: Arc<Starter>,
    pub(crate) controls: Arc<Controls>,
    pub(crate) reserve: Arc<Reserve>,
    /// How many there were at the last look.
    pub(crate) count: AtomicUsize,
}

impl Orphans {
    pub(crate) async fn sweep(&self) -> std::result::Result<(), OpenError> {
        let Launcher { store, cluster, workspaces, .. } = &*self.launcher;
        let alive = async {
            let replicas = if store.is_shared() { store.replicas().await } else { Ok(Vec::new()) };
            let replicas = replicas.map_err(|error| Error::Engine(error.to_string()))?;
            Ok(replicas.into_iter().map(|(replica, _)| replica.id).collect())
        };
        workspaces.sweep(Box::pin(alive)).await?;
        for agent in store.erasures(&cluster.me().place).await? {
            self.controls.finish_erasure(agent).await;
        }
        self.launcher.attachments.remove_unused().await;
        let count = self.find().await?.len();
        if count > 0 {
            tracing::error!(
                "the store has no agent for {count} of the workspaces, which are kept: see `towline orphans ls`. If \
                 the store is from a backup, a newer one may have them"
            );
        }
        Ok(())
    }

    /// In the order of their ids.
    async fn find(&self) -> std::result::Result<Vec<AgentId>, OpenError> {
        let Launcher { store, cluster, workspaces, .. } = &*self.launcher;
        // The files are listed first, because an agent is in the store before it has any.
        let mut orphans: Vec<_> = workspaces.lasting().await?.into_iter().map(AgentId).collect();
        let mut known: HashSet<_> = store.agent_ids().await?.into_iter().map(|(id, _)| id).collect();
        known.extend(store.erasures(&cluster.me().place).await?);
        orphans.retain(|id| !known.contains(id));
        orphans.sort_unstable();
        orphans.dedup();
        self.count.store(orphans.len(), Ordering::Relaxed);
        Ok(orphans)
    }

    pub async fn list(&self, _: IsOwner) -> Result<Vec<Orphan>> {
        let ids = self.find().await.map_err(unavailable)?;
        let needs_image = |id: AgentId| self.launcher.workspaces.needs_image(workspace_of(id));
        Ok(ids.into_iter().map(|id| Orphan { id, needs_image: needs_image(id) }).collect())
    }

    async fn orphan(&self, owner: IsOwner, id: &str) -> Result<Orphan> {
        let id = id.parse::<AgentId>().ok();
        let found = self.list(owner).await?.into_iter().find(|orphan| Some(orphan.id) == id);
        found.ok_or_else(|| Slug::NotFound.because("there is no such orphan"))
    }

    /// Makes an idle agent of the owner's, with the orphan's id and files. What the first agent was allowed is not
    /// known any more, so this one gets no network, and no model unless one is named.
    pub async fn adopt(&self, caller: &Caller, id: &str, adoption: Adoption) -> Result<Agent> {
        let orphan = self.orphan(caller.require_owner("adopt orphans")?, id).await?;
        let mut start = Start::default();
        start.model = adoption.model.or_else(|| Some("shell".into()));
        start.image = adoption.image;
        start.network = Some(Network::None);
        let variables = self.launcher.variables.for_new_agent(caller, None)?;
        let providers = self.launcher.variables.providers(caller, &variables).await?;
        let mut agent_spec =
            AgentSpec::of_start(caller, &self.launcher.settings.current(), &providers, TITLE.into(), start)?;
        if self.launcher.workspaces.engine().is_none() && agent_spec.container.is_on_host() == orphan.needs_image {
            return Err(invalid(match orphan.needs_image {
                true => {
                    "this workspace was made on an image, or over dependency folders: name that image, or any other that has a shell"
                }
                false => "this workspace was made on `host`: name no image",
            }));
        }
        agent_spec.baseline = towline_workspaces::Baseline::FirstCommit;
        self.launcher.images.pin(caller, &mut agent_spec.container).await?;
        let ledger = Ledger::idle(Uuid::new_v4().as_u64_pair().1);
        let created = self.starter.create(caller, orphan.id, None, agent_spec, &variables, ledger).await?;
        self.count_one_less();
        created.ok_or_else(|| Slug::NotFound.because("there is no such orphan"))
    }

    pub async fn remove(&self, owner: IsOwner, id: &str) -> Result<()> {
        let orphan = self.orphan(owner, id).await?;
        let _room = self.reserve.borrow();
        self.launcher.workspaces.remove(workspace_of(orphan.id)).await.map_err(unavailable)?;
        self.count_one_less();
        Ok(())
    }

    fn count_one_less(&self) {
        self.count.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |count| count.checked_sub(1)).ok();
    }
}
