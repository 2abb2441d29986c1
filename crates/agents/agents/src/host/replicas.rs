//! What a server asks about its place among replicas. With SQLite there are no others, and every agent is here.

use std::time::Duration;

use super::Host;
use crate::{Caller, Peer, Result, metrics, unavailable};

const PING_WAIT_MAX: Duration = Duration::from_secs(2);
const DRAIN_CHECK_INTERVAL: Duration = Duration::from_millis(20);

impl Host {
    pub fn is_replica(&self) -> bool {
        self.0.cluster.is_some()
    }

    /// The other replica that must serve a request about this agent. With `claim`, one that is nobody's becomes this one's.
    pub async fn holder(&self, caller: &Caller, id: &str, claim: bool) -> Result<Option<Peer>> {
        match self.find(caller, id).await {
            Ok(agent) => self.0.holder(caller, agent, claim).await,
            // Serving it here gives the same refusal.
            Err(_) => Ok(None),
        }
    }

    /// The replicas to try an attach on, in turn. A container that a scope ran is in no store, so any might have it.
    pub async fn attach_holders(&self, caller: &Caller, id: &str) -> Result<Vec<Peer>> {
        let Some(cluster) = &self.0.cluster else { return Ok(Vec::new()) };
        match self.find(caller, id).await {
            Ok(agent) => Ok(Vec::from_iter(self.0.holder(caller, agent, true).await?)),
            Err(_) if caller.forwarded || self.0.fleet.has_place(id) => Ok(Vec::new()),
            Err(_) => Ok(cluster.peers(caller.id)),
        }
    }

    /// Whether it should be sent requests.
    pub async fn check_ready_to_serve(&self) -> Result<()> {
        if self.0.closing.is_cancelled()
            || self.0.cluster.as_ref().is_some_and(|cluster| cluster.draining.is_cancelled())
        {
            return Err(unavailable("the server is shutting down"));
        }
        self.check_disk()?;
        let silent = |_| unavailable("the store does not answer");
        tokio::time::timeout(PING_WAIT_MAX, self.0.store.ping()).await.map_err(silent)?.map_err(unavailable)
    }

    pub(super) fn check_disk(&self) -> Result<()> {
        match self.0.reserve.is_disk_full() {
            true => Err(crate::unavailable_until_mended(
                "the disk of the server's data folder is full: erase agents, or make room",
            )),
            false => Ok(()),
        }
    }

    /// A replica hands each agent over as soon as no command of its runs. Returns when all have gone, or at the end of
    /// the grace period. Requests should be served meanwhile.
    pub async fn drain(&self) {
        let Some(cluster) = &self.0.cluster else { return };
        cluster.draining.cancel();
        let drained = async {
            self.0.store.release(None, &cluster.me().id).await.map_err(unavailable).ok();
            while !self.0.mailboxes.is_empty() {
                tokio::time::sleep(DRAIN_CHECK_INTERVAL).await;
            }
        };
        tokio::time::timeout(self.settings().shutdown_grace, drained).await.ok();
    }

    /// Brings the gauges in the process's registry up to date.
    pub fn take_census(&self) {
        std::sync::LazyLock::force(&metrics::EXPULSIONS);
        metrics::LIVE_SANDBOXES.set(self.0.fleet.count() as i64);
        metrics::BUSY_AGENTS.set(self.0.mailboxes.count() as i64);
        metrics::REPLICAS.set(1 + self.0.cluster.as_ref().map_or(0, |cluster| cluster.peer_count()) as i64);
    }
}
