//! Holding this replica's lease, expelling those that have let theirs lapse, and taking up their agents.

use std::sync::Arc;

use tokio::time::{Instant, MissedTickBehavior, interval, timeout};
use towline_store::{Error, Replica};

use super::Cluster;
use super::news::Notification;
use crate::actor::Ask;
use crate::host::Shared;
use crate::{lock, metrics};

const RENEWALS_PER_LEASE: u32 = 5;

impl Shared {
    pub(crate) async fn join_cluster(self: &Arc<Self>, url: String) -> Result<(), Error> {
        let Some(cluster) = &self.cluster else { return Ok(()) };
        let me = cluster.listed.get_or_init(|| Replica { url, ..cluster.unlisted.clone() });
        self.store.join(me, cluster.lease).await?;
        tracing::info!(replica = me.id, url = me.url, "joined the replicas");
        cluster.notifications.try_send(Notification::Look).ok();
        self.sweep_later();
        let shared = self.clone();
        // Not among the tasks that closing waits for: the lease is held until the last of those has ended.
        tokio::spawn(async move {
            let Some(cluster) = &shared.cluster else { return };
            let keeping = async {
                tokio::join!(shared.keep_lease(cluster), shared.send_news(cluster), shared.hear_news(cluster))
            };
            shared.closed.run_until_cancelled(keeping).await;
        });
        Ok(())
    }

    pub(crate) async fn leave_cluster(&self) {
        let Some(cluster) = &self.cluster else { return };
        let left = async {
            self.store.expel(&cluster.me().id, false).await?;
            self.store.notify(&Notification::Look.to_string()).await
        };
        if !matches!(timeout(cluster.lease, left).await, Ok(Ok(()))) {
            tracing::warn!("the other replicas take over only when this one's lease has lapsed");
        }
    }

    async fn keep_lease(self: &Arc<Self>, cluster: &Cluster) {
        let mut renewals = interval(cluster.lease / RENEWALS_PER_LEASE);
        let mut in_touch_since = None;
        renewals.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                _ = renewals.tick() => {}
                () = cluster.look.notified() => {}
            }
            // After an outage of the database every lease has lapsed, so the others get time to renew theirs.
            let may_expel = in_touch_since.get_or_insert_with(Instant::now).elapsed() >= cluster.lease / 2;
            let cause = match timeout(cluster.lease, self.renew(cluster, may_expel)).await {
                Ok(Ok(())) => continue,
                Ok(Err(error)) => error.to_string(),
                Err(_) => "the database did not answer".into(),
            };
            tracing::warn!("the lease was not renewed: {cause}");
            in_touch_since = None;
        }
    }

    async fn renew(self: &Arc<Self>, cluster: &Cluster, may_expel: bool) -> Result<(), Error> {
        let me = cluster.me();
        if !self.store.renew(&me.id, cluster.lease).await? {
            tracing::warn!("this replica's lease lapsed, and its agents have passed to others: it joins again");
            std::mem::take(&mut *lock(&cluster.term)).cancel();
            self.fleet.end_hosted();
            self.store.join(me, cluster.lease).await?;
        }
        let mut peers = Vec::new();
        for (replica, lapsed) in self.store.replicas().await?.into_iter().filter(|(replica, _)| replica.id != me.id) {
            if !(lapsed && may_expel && self.store.expel(&replica.id, true).await?) {
                peers.push(replica);
                continue;
            }
            tracing::warn!(replica = replica.id, url = replica.url, "expelled a replica whose lease had lapsed");
            metrics::EXPULSIONS.inc();
            cluster.notifications.try_send(Notification::Look).ok();
            self.sweep_later();
        }
        cluster.peers.send_if_modified(|known| std::mem::replace(known, peers) != *known);
        if !cluster.draining.is_cancelled() {
            for agent in self.store.orphans(&me.place).await? {
                drop(self.ask(agent, Ask::Wake));
            }
        }
        Ok(())
    }

    /// Removes the sandboxes that dead replicas have left on a shared engine.
    fn sweep_later(self: &Arc<Self>) {
        let shared = self.clone();
        if self.fleet.runtime.is_shared() {
            tokio::spawn(async move {
                if let Err(error) = shared.sweep().await {
                    tracing::warn!("dead replicas' sandboxes are left for the next sweep: {error}");
                }
            });
        }
    }
}
