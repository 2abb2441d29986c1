//! This server as one of several replicas on a PostgreSQL store. The store's leases decide everything; what is kept
//! here only spares it questions.

mod lease;
mod news;
mod peer;

use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use tokio::sync::{Notify, mpsc, watch};
use tokio_util::sync::CancellationToken;
use towline_store::Replica;
use towline_wire::api::AgentId;

use self::news::Notification;
pub use self::peer::Peer;
use crate::host::Shared;
use crate::{Result, lock, unavailable};

/// Notifications that the database has not taken yet. Losing one only delays.
const UNSENT_NOTIFICATIONS_MAX: usize = 16_384;

pub(crate) struct Cluster {
    /// Without its URL, which is known only once the server listens.
    unlisted: Replica,
    listed: OnceLock<Replica>,
    lease: Duration,
    /// Cancelled, and replaced, when this replica finds that it has been expelled.
    term: Mutex<CancellationToken>,
    /// The others, as last read.
    peers: watch::Sender<Vec<Replica>>,
    /// From then on it takes no agent, and hands over those that it has.
    pub draining: CancellationToken,
    /// Has the replicas and the orphans looked at now, and not at the next renewal.
    look: Notify,
    notifications: mpsc::Sender<Notification>,
    unsent: Mutex<Option<mpsc::Receiver<Notification>>>,
}

impl Cluster {
    pub fn new(unlisted: Replica, lease: Duration) -> Self {
        let (notifications, unsent) = mpsc::channel(UNSENT_NOTIFICATIONS_MAX);
        Self {
            unlisted,
            listed: OnceLock::new(),
            lease,
            term: Mutex::default(),
            peers: watch::Sender::default(),
            draining: CancellationToken::new(),
            look: Notify::new(),
            notifications,
            unsent: Some(unsent).into(),
        }
    }

    pub fn me(&self) -> &Replica {
        self.listed.get().unwrap_or(&self.unlisted)
    }

    pub fn term(&self) -> CancellationToken {
        lock(&self.term).clone()
    }

    pub fn peer_count(&self) -> usize {
        self.peers.borrow().len()
    }

    pub fn tell_commit(&self, agent: AgentId) {
        self.notifications.try_send(Notification::Commit(agent)).ok();
    }

    pub fn tell_revocation(&self) {
        self.notifications.try_send(Notification::Revocation).ok();
    }
}

impl Shared {
    /// The fence under which this server may work on the agent now.
    pub(crate) async fn fence(&self, agent: AgentId) -> Result<u64> {
        let Some(cluster) = &self.cluster else { return Ok(0) };
        self.store.fence(agent, &cluster.me().id).await.map_err(unavailable)?.ok_or_else(changing_hands)
    }

    /// Lets another replica go on with an agent whose turn has been suspended.
    pub(crate) async fn hand_over(&self, agent: AgentId) -> std::result::Result<(), towline_store::Error> {
        let Some(cluster) = &self.cluster else { return Ok(()) };
        self.fleet.end(&agent.to_string()).await;
        self.store.release(Some(agent), &cluster.me().id).await?;
        cluster.notifications.try_send(Notification::Look).ok();
        Ok(())
    }
}

pub(crate) fn changing_hands() -> towline_wire::api::Refusal {
    unavailable("the agent is passing from one replica to another")
}
