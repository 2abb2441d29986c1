//! This server as one of several replicas on a PostgreSQL store. The store's leases decide everything, and what is kept
//! here only saves queries. On SQLite the cluster is this one server, which owns every agent.

mod lease;
mod notifications;
mod peer;

use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, watch};
use tokio_util::sync::CancellationToken;
use towline_refusal::{Result, unavailable};
use towline_store::{AgentRecord, Replica, Store};
use towline_wire::api::{AccountId, AgentId, Refusal};

use self::notifications::Notification;
pub use self::peer::Peer;

/// Notifications that the database has not taken yet. Losing one only causes a delay.
const UNSENT_NOTIFICATIONS_MAX: usize = 16_384;

pub struct Cluster {
    store: Store,
    /// Without its URL, which is known only once the server listens.
    unlisted: Replica,
    listed: OnceLock<Replica>,
    lease: Duration,
    /// Cancelled, and replaced, when this replica finds that it has been expelled.
    term: Mutex<CancellationToken>,
    /// The other replicas, as last read.
    peers: watch::Sender<Vec<Replica>>,
    /// Once it is cancelled, this replica takes no agent, and hands over those that it has.
    pub draining: CancellationToken,
    left: CancellationToken,
    /// Renews the lease now, which also looks for lapsed replicas and for agents with no owner.
    renew_now: Notify,
    notifications: mpsc::Sender<Notification>,
    unsent: Mutex<Option<mpsc::Receiver<Notification>>>,
}

/// What the rest of the server has to act on.
pub enum ClusterEvent {
    /// This replica's lease lapsed, so its agents are now others'.
    Expelled,
    /// A replica may have died, and left sandboxes behind.
    PeerGone,
    /// This agent has work and no owner.
    Unowned(AgentId),
    /// Another replica has changed this agent.
    Committed(AgentId),
    /// Another replica has changed what a list shows of this account's agent.
    Relisted(AccountId, AgentId),
    /// This replica has begun to hear the others, and has missed what they said before.
    Listening,
    /// Another replica has revoked an account or ended a session.
    Revoked,
    /// Notifications may have been lost, so anything may have changed.
    Resync,
}

type Handler = dyn Fn(ClusterEvent) + Send + Sync;

impl Cluster {
    pub fn new(store: Store, unlisted: Replica, lease: Duration) -> Self {
        LazyLock::force(&lease::EXPULSIONS);
        let (notifications, unsent) = mpsc::channel(UNSENT_NOTIFICATIONS_MAX);
        Self {
            store,
            unlisted,
            listed: OnceLock::new(),
            lease,
            term: Mutex::default(),
            peers: watch::Sender::default(),
            draining: CancellationToken::new(),
            left: CancellationToken::new(),
            renew_now: Notify::new(),
            notifications,
            unsent: Some(unsent).into(),
        }
    }

    pub fn is_replica(&self) -> bool {
        self.store.is_shared()
    }

    /// Its id is new at each start of the server.
    pub fn me(&self) -> &Replica {
        self.listed.get().unwrap_or(&self.unlisted)
    }

    /// Whether this server may change the agent.
    pub fn owns(&self, agent: &AgentRecord) -> bool {
        !self.is_replica() || agent.owner.as_ref() == Some(&self.me().id)
    }

    /// Whether the agent has no owner, and its files are where this replica reaches them.
    pub fn may_claim(&self, agent: &AgentRecord) -> bool {
        self.is_replica() && agent.owner.is_none() && agent.place == self.me().place && !self.draining.is_cancelled()
    }

    /// Cancelled when this replica loses the lease that it holds now.
    pub fn term(&self) -> CancellationToken {
        self.term.lock().clone()
    }

    pub fn peer_count(&self) -> usize {
        self.peers.borrow().len()
    }

    pub fn notify_commit(&self, agent: AgentId) {
        self.notify(Notification::Commit(agent));
    }

    pub fn notify_listing(&self, account: AccountId, agent: AgentId) {
        self.notify(Notification::Listing(account, agent));
    }

    pub fn notify_revocation(&self) {
        self.notify(Notification::Revocation);
    }

    fn notify(&self, notification: Notification) {
        if self.is_replica() {
            self.notifications.try_send(notification).ok();
        }
    }

    /// The fence under which this server may work on the agent now.
    pub async fn fence(&self, agent: AgentId) -> Result<u64> {
        if !self.is_replica() {
            return Ok(0);
        }
        self.store.fence(agent, &self.me().id).await?.ok_or_else(changing_hands)
    }

    /// Lets another replica go on with an agent, whose sandbox here must have ended.
    pub async fn release(&self, agent: AgentId) -> std::result::Result<(), towline_store::Error> {
        self.store.release(Some(agent), &self.me().id).await?;
        self.notify(Notification::Renew);
        Ok(())
    }

    /// Takes no more agents, and gives up those that have no work.
    pub async fn begin_drain(&self) -> Result<()> {
        self.draining.cancel();
        Ok(self.store.release(None, &self.me().id).await?)
    }
}

pub fn changing_hands() -> Refusal {
    unavailable("the agent is passing from one replica to another")
}
