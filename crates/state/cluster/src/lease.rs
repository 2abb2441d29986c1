//! Holding this replica's lease, expelling those that have let theirs lapse, and taking up their agents.

use std::sync::{Arc, LazyLock};

use prometheus::{IntCounter, register_int_counter};
use tokio::time::{Instant, MissedTickBehavior, interval, timeout};
use towline_store::{Error, Replica};

use crate::{Cluster, ClusterEvent, Handler, Notification};

const RENEWALS_PER_LEASE: u32 = 5;

pub(crate) static EXPULSIONS: LazyLock<IntCounter> = LazyLock::new(|| {
    register_int_counter!("towline_expulsions_total", "Replicas that this one found with a lapsed lease.")
        .expect("its name is valid")
});

impl Cluster {
    /// Holds a lease until [`Self::leave`]. `url` is where the other replicas reach this one.
    pub async fn join(self: &Arc<Self>, url: String, handler: Box<Handler>) -> Result<(), Error> {
        let me = self.listed.get_or_init(|| Replica { url, ..self.unlisted.clone() });
        self.store.join(me, self.lease).await?;
        tracing::info!(replica = me.id, url = me.url, "joined the replicas");
        self.notify(Notification::Renew);
        handler(ClusterEvent::PeerGone);
        let cluster = self.clone();
        tokio::spawn(async move {
            let keeping = async {
                tokio::join!(
                    cluster.keep_lease(&*handler),
                    cluster.send_notifications(),
                    cluster.receive_notifications(&*handler)
                )
            };
            cluster.left.run_until_cancelled(keeping).await;
        });
        Ok(())
    }

    /// Call it once this server's agents and sandboxes have ended.
    pub async fn leave(&self) {
        if !self.is_replica() {
            return;
        }
        self.left.cancel();
        let left = async {
            self.store.expel(&self.me().id, false).await?;
            self.store.notify(&Notification::Renew.to_string()).await
        };
        if !matches!(timeout(self.lease, left).await, Ok(Ok(()))) {
            tracing::warn!("the other replicas take over only when this one's lease has lapsed");
        }
    }

    async fn keep_lease(&self, handler: &Handler) {
        let mut renewals = interval(self.lease / RENEWALS_PER_LEASE);
        let mut in_touch_since = None;
        renewals.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                _ = renewals.tick() => {}
                () = self.renew_now.notified() => {}
            }
            // After an outage of the database every lease has lapsed, so the others get time to renew theirs.
            let may_expel = in_touch_since.get_or_insert_with(Instant::now).elapsed() >= self.lease / 2;
            let cause = match timeout(self.lease, self.renew(handler, may_expel)).await {
                Ok(Ok(())) => continue,
                Ok(Err(error)) => error.to_string(),
                Err(_) => "the database did not answer".into(),
            };
            tracing::warn!("the lease was not renewed: {cause}");
            in_touch_since = None;
        }
    }

    async fn renew(&self, handler: &Handler, may_expel: bool) -> Result<(), Error> {
        let me = self.me();
        if !self.store.renew(&me.id, self.lease).await? {
            tracing::warn!("this replica's lease lapsed, and its agents have passed to others: it joins again");
            std::mem::take(&mut *self.term.lock()).cancel();
            handler(ClusterEvent::Expelled);
            self.store.join(me, self.lease).await?;
        }
        let mut peers = Vec::new();
        for (replica, lapsed) in self.store.replicas().await?.into_iter().filter(|(replica, _)| replica.id != me.id) {
            if !(lapsed && may_expel && self.store.expel(&replica.id, true).await?) {
                peers.push(replica);
                continue;
            }
            tracing::warn!(replica = replica.id, url = replica.url, "expelled a replica whose lease had lapsed");
            EXPULSIONS.inc();
            self.notify(Notification::Renew);
            handler(ClusterEvent::PeerGone);
        }
        self.peers.send_if_modified(|known| std::mem::replace(known, peers) != *known);
        if !self.draining.is_cancelled() {
            for agent in self.store.orphans(&me.place).await? {
                handler(ClusterEvent::Unowned(agent));
            }
        }
        Ok(())
    }
}
