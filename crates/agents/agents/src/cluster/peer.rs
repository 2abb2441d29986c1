//! Which replica a request about an agent must go to.

use tokio::sync::watch;
use towline_store::{AgentRecord, Replica};
use towline_wire::api::AccountId;

use super::{Cluster, changing_hands};
use crate::account::token_hash;
use crate::host::Shared;
use crate::{Caller, Result, unavailable};

/// How often an agent's owner is looked up while it keeps changing.
const LOOKUPS_MAX: usize = 3;

/// Another replica, and a token with which to act there for one account.
#[derive(Clone)]
pub struct Peer {
    pub url: String,
    pub token: String,
    id: String,
    peers: watch::Receiver<Vec<Replica>>,
}

impl Peer {
    /// Resolves when it has left or been expelled, after which it can commit nothing.
    pub async fn gone(mut self) {
        self.peers.wait_for(|peers| peers.iter().all(|peer| peer.id != self.id)).await.ok();
    }
}

impl Cluster {
    fn peer(&self, replica: &Replica, account: AccountId) -> Peer {
        let token = format!("{}.{account}", replica.secret);
        Peer { url: replica.url.clone(), token, id: replica.id.clone(), peers: self.peers.subscribe() }
    }

    pub fn peers(&self, account: AccountId) -> Vec<Peer> {
        self.peers.borrow().iter().map(|replica| self.peer(replica, account)).collect()
    }

    /// The account that another replica acts for with this token.
    pub fn acting_for(&self, token: &str) -> Option<AccountId> {
        let (secret, account) = token.split_once('.')?;
        account.parse().ok().filter(|_| token_hash(secret) == token_hash(&self.me().secret))
    }
}

impl Shared {
    /// `None` if the agent is this replica's. With `claim`, one that is nobody's is taken if it can be.
    pub(crate) async fn holder(&self, caller: &Caller, mut agent: AgentRecord, claim: bool) -> Result<Option<Peer>> {
        let Some(cluster) = &self.cluster else { return Ok(None) };
        let me = cluster.me();
        for _ in 0..LOOKUPS_MAX {
            let is_mine_to_take = agent.owner.is_none() && agent.place == me.place && !cluster.draining.is_cancelled();
            if agent.owner.as_ref() == Some(&me.id) || (is_mine_to_take && !claim) {
                return Ok(None);
            }
            if is_mine_to_take {
                self.store.claim(agent.id, me).await.map_err(unavailable)?;
            } else if caller.forwarded {
                break;
            } else {
                let is_wanted =
                    |peer: &&Replica| agent.owner.as_ref().map_or(peer.place == agent.place, |owner| peer.id == *owner);
                if let Some(peer) = cluster.peers.borrow().iter().find(is_wanted) {
                    return Ok(Some(cluster.peer(peer, caller.id)));
                }
                let others = self.store.replicas().await.map_err(unavailable)?.into_iter().map(|(replica, _)| replica);
                cluster.peers.send_replace(others.filter(|replica| replica.id != me.id).collect());
            }
            let Some(read_again) = self.store.agent(agent.id).await.map_err(unavailable)? else { return Ok(None) };
            agent = read_again;
        }
        Err(match agent.owner {
            None if agent.place != me.place => unavailable("the replica that has this agent's files is not running"),
            _ => changing_hands(),
        })
    }
}
