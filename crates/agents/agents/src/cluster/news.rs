//! What replicas tell each other through the database. Every word only says "look now", so a lost one only delays.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use futures_util::StreamExt;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep};
use towline_wire::api::AgentId;

use super::Cluster;
use crate::feed::News;
use crate::host::Shared;
use crate::lock;

/// A notification may have 8,000 bytes.
const NOTIFICATION_NOTIFICATIONS_MAX: usize = 200;

/// How many leases pass before all is looked at that a lost word could have been about.
const LEASES_PER_REVIEW: u32 = 2;

pub(super) enum Notification {
    Commit(AgentId),
    Revocation,
    /// At the replicas, and for agents with no owner.
    Look,
}

impl fmt::Display for Notification {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Commit(agent) => agent.fmt(f),
            Self::Revocation => f.write_str("revocation"),
            Self::Look => f.write_str("look"),
        }
    }
}

impl Shared {
    /// After the commits and not in them, where each notification would take a lock that all of them share.
    pub(super) async fn send_news(&self, cluster: &Cluster) {
        let (Some(mut unsent), mut notifications) = (lock(&cluster.unsent).take(), Vec::new()) else { return };
        while unsent.recv_many(&mut notifications, NOTIFICATION_NOTIFICATIONS_MAX).await > 0 {
            let notifications: BTreeSet<_> =
                notifications.drain(..).map(|notification| notification.to_string()).collect();
            let payload = notifications
                .iter()
                .fold(cluster.me().id.clone(), |payload, notification| payload + " " + notification);
            self.store.notify(&payload).await.ok();
        }
    }

    pub(super) async fn hear_news(self: &Arc<Self>, cluster: &Cluster) {
        let period = cluster.lease * LEASES_PER_REVIEW;
        loop {
            let Ok(mut notifications) = self.store.listen().await else {
                sleep(cluster.lease / 10).await;
                continue;
            };
            let mut reviews = interval_at(Instant::now(), period);
            reviews.set_missed_tick_behavior(MissedTickBehavior::Delay);
            loop {
                tokio::select! {
                    _ = reviews.tick() => {
                        let elsewhere = self.feeds.followed().into_iter().filter(|agent| !self.mailboxes.has(*agent));
                        elsewhere.for_each(|agent| self.feeds.announce(agent, || News::Unsure));
                        self.dismiss_revoked();
                    }
                    payload = notifications.next() => match payload {
                        Some(payload) if payload.starts_with(&cluster.me().id) => {}
                        Some(payload) => payload.split(' ').for_each(|notification| self.hear(cluster, notification)),
                        None => break,
                    },
                }
            }
        }
    }

    /// The sender's id, and words of a later release, mean nothing.
    fn hear(self: &Arc<Self>, cluster: &Cluster, notification: &str) {
        match (notification, notification.parse()) {
            ("look", _) => cluster.look.notify_one(),
            ("revocation", _) => self.dismiss_revoked(),
            (_, Ok(agent)) => self.feeds.announce(agent, || News::Unsure),
            _ => {}
        }
    }

    fn dismiss_revoked(self: &Arc<Self>) {
        let shared = self.clone();
        tokio::spawn(async move {
            for account in shared.accounts.revoked_elsewhere().await.unwrap_or_default() {
                shared.dismiss(account).await.ok();
            }
        });
    }
}
