//! What replicas tell each other through the database. Each only says what to read again, so a lost one only causes a delay.

use std::collections::BTreeSet;
use std::fmt;

use futures_util::StreamExt;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep};
use towline_wire::api::{AccountId, AgentId};

use crate::{Cluster, ClusterEvent, Handler};

/// How many go in one payload, which PostgreSQL limits to 8,000 bytes.
const BATCH_NOTIFICATIONS_MAX: usize = 100;

/// How many leases pass before everything is read again, in case a notification was lost.
const LEASES_PER_RESYNC: u32 = 2;

pub(super) enum Notification {
    Commit(AgentId),
    Listing(AccountId, AgentId),
    Revocation,
    /// Asks each replica to renew its lease now, and so to find agents with no owner.
    Renew,
}

impl fmt::Display for Notification {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Commit(agent) => agent.fmt(f),
            Self::Listing(account, agent) => write!(f, "{account}/{agent}"),
            Self::Revocation => f.write_str("revocation"),
            Self::Renew => f.write_str("look"),
        }
    }
}

impl Cluster {
    /// They are sent apart from the commits, because PostgreSQL takes one global lock for each transaction that notifies.
    pub(super) async fn send_notifications(&self) {
        let Some(mut unsent) = self.unsent.lock().take() else { return };
        let mut notifications = Vec::new();
        while unsent.recv_many(&mut notifications, BATCH_NOTIFICATIONS_MAX).await > 0 {
            let notifications: BTreeSet<_> =
                notifications.drain(..).map(|notification| notification.to_string()).collect();
            let payload =
                notifications.iter().fold(self.me().id.clone(), |payload, notification| payload + " " + notification);
            while self.store.notify(&payload).await.is_err() {
                sleep(self.lease / 10).await;
            }
        }
    }

    pub(super) async fn receive_notifications(&self, handler: &Handler) {
        let period = self.lease * LEASES_PER_RESYNC;
        loop {
            let Ok(mut notifications) = self.store.listen().await else {
                sleep(self.lease / 10).await;
                continue;
            };
            handler(ClusterEvent::Listening);
            let mut resyncs = interval_at(Instant::now(), period);
            resyncs.set_missed_tick_behavior(MissedTickBehavior::Delay);
            loop {
                tokio::select! {
                    _ = resyncs.tick() => handler(ClusterEvent::Resync),
                    payload = notifications.next() => match payload {
                        Some(payload) if payload.starts_with(&self.me().id) => {}
                        Some(payload) => payload.split(' ').for_each(|notification| self.dispatch(notification, handler)),
                        None => break,
                    },
                }
            }
        }
    }

    /// The sender's id, and notifications that only a later release knows, are ignored.
    fn dispatch(&self, notification: &str, handler: &Handler) {
        match (notification, notification.parse()) {
            ("look", _) => self.renew_now.notify_one(),
            ("revocation", _) => handler(ClusterEvent::Revoked),
            (_, Ok(agent)) => handler(ClusterEvent::Committed(agent)),
            _ => {
                if let Some((account, agent)) = notification.split_once('/')
                    && let (Ok(account), Ok(agent)) = (account.parse(), agent.parse())
                {
                    handler(ClusterEvent::Relisted(account, agent));
                }
            }
        }
    }
}
