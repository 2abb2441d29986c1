//! What a server asks about its place among replicas, and what it does when they change. With SQLite there are no
//! others, and every agent is here.

use std::sync::Arc;

use towline_accounts::{Accounts, Caller, Sessions};
use towline_cluster::{Cluster, ClusterEvent, Peer};
use towline_refusal::Result;
use towline_workspaces::WorkspaceId;

use super::{Agents, Controls, Orphans};
use crate::actor::{Actors, Ask};
use crate::feed::{Feeds, News};
use crate::launcher::Workspaces;

pub struct Replicas {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) accounts: Arc<Accounts>,
    pub(crate) sessions: Arc<Sessions>,
    pub(crate) agents: Arc<Agents>,
    pub(crate) actors: Arc<Actors>,
    pub(crate) feeds: Arc<Feeds>,
    pub(crate) controls: Arc<Controls>,
    pub(crate) orphans: Arc<Orphans>,
    pub(crate) workspaces: Arc<Workspaces>,
}

impl Replicas {
    pub fn is_replica(&self) -> bool {
        self.cluster.is_replica()
    }

    /// The other replica that must serve a request about this agent. With `claim`, one with no owner becomes this one's.
    pub async fn holder(&self, caller: &Caller, id: &str, claim: bool) -> Result<Option<Peer>> {
        match self.agents.find(caller, id).await {
            Ok(agent) => self.cluster.holder(agent, claim, caller.forwarded).await,
            // Serving it here gives the same refusal.
            Err(_) => Ok(None),
        }
    }

    /// The replicas to try an attach on, in turn. A container that a scope ran is in no store, so any might have it.
    pub async fn attach_holders(&self, caller: &Caller, id: &str) -> Result<Vec<Peer>> {
        if !self.is_replica() {
            return Ok(Vec::new());
        }
        // `AGENT@N` is a copy of a checkpoint, which needs the agent's image.
        let id = id.split_once('@').map_or(id, |(agent, _)| agent);
        let is_here = || id.parse().is_ok_and(|id| self.workspaces.is_live(WorkspaceId::Temporary(id)));
        match self.agents.find(caller, id).await {
            Ok(agent) => Ok(Vec::from_iter(self.cluster.holder(agent, true, caller.forwarded).await?)),
            Err(_) if caller.forwarded || is_here() => Ok(Vec::new()),
            Err(_) => Ok(self.cluster.peers(caller.id)),
        }
    }

    pub(crate) fn handle(self: &Arc<Self>, event: ClusterEvent) {
        // A replica may have died between a commit and its notification.
        if matches!(event, ClusterEvent::PeerGone | ClusterEvent::Listening) {
            self.actors.account_feeds.end_all();
        }
        match event {
            ClusterEvent::Expelled => self.workspaces.end_lasting(),
            ClusterEvent::PeerGone if self.workspaces.is_shared() => {
                let orphans = self.orphans.clone();
                tokio::spawn(async move {
                    if let Err(error) = orphans.sweep().await {
                        tracing::warn!("dead replicas' sandboxes are left for the next sweep: {error}");
                    }
                });
            }
            ClusterEvent::PeerGone | ClusterEvent::Listening => {}
            ClusterEvent::Relisted(account, agent) => self.actors.account_feeds.announce_here(account, agent),
            ClusterEvent::Unowned(agent) => drop(self.actors.ask(agent, Ask::Wake)),
            ClusterEvent::Committed(agent) => self.feeds.announce(agent, || News::Stale),
            ClusterEvent::Revoked => {
                self.sessions.recheck();
                let this = self.clone();
                tokio::spawn(async move {
                    for account in this.accounts.revoked_elsewhere().await.unwrap_or_default() {
                        this.controls.dismiss(account).await.ok();
                    }
                });
            }
            ClusterEvent::Resync => {
                let elsewhere = self.feeds.followed().into_iter().filter(|agent| !self.actors.mailboxes.has(*agent));
                elsewhere.for_each(|agent| self.handle(ClusterEvent::Committed(agent)));
                self.handle(ClusterEvent::Revoked);
                // A replica that has gone may have left some undelivered.
                self.actors.notifier.wake();
            }
        }
    }
}
