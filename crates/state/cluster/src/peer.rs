//! Which replica a request about an agent must go to.

use sha2::{Digest, Sha256};
use tokio::sync::watch;
use towline_refusal::{Result, unavailable};
use towline_store::{AgentRecord, Replica};
use towline_wire::api::AccountId;

use crate::{Cluster, changing_hands};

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
        account
            .parse()
            .ok()
            .filter(|_| self.is_replica() && Sha256::digest(secret) == Sha256::digest(&self.me().secret))
    }

    /// The replica that must serve a request about the agent, or `None` for this one. With `claim`, an agent with no
    /// owner is taken if it can be. A request that `is_forwarded` is not sent on again.
    pub async fn holder(&self, mut agent: AgentRecord, claim: bool, is_forwarded: bool) -> Result<Option<Peer>> {
        let me = self.me();
        for _ in 0..LOOKUPS_MAX {
            let is_mine_to_take = self.may_claim(&agent);
            if self.owns(&agent) || (is_mine_to_take && !claim) {
                return Ok(None);
            }
            if is_mine_to_take {
                self.store.claim(agent.id, me).await?;
            } else if is_forwarded {
                break;
            } else {
                let is_wanted =
                    |peer: &&Replica| agent.owner.as_ref().map_or(peer.place == agent.place, |owner| peer.id == *owner);
                if let Some(peer) = self.peers.borrow().iter().find(is_wanted) {
                    return Ok(Some(self.peer(peer, agent.account)));
                }
                let others = self.store.replicas().await?.into_iter().map(|(replica, _)| replica);
                self.peers.send_replace(others.filter(|replica| replica.id != me.id).collect());
            }
            let Some(read_again) = self.store.agent(agent.id).await? else { return Ok(None) };
            agent = read_again;
        }
        Err(match agent.owner {
            None if agent.place != me.place => unavailable("the replica that has this agent's files is not running"),
            _ => changing_hands(),
        })
    }
}
