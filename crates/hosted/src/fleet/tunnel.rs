//! Hands each database connection that a sandbox makes to the newest scope that takes them.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::sync::{mpsc, watch};
use towline_proxy::{Connection, Link, Port};

/// How long a connection waits for a scope to take it.
const TAKER_WAIT_MAX: Duration = Duration::from_secs(10);
const UNTAKEN_CONNECTIONS_MAX: usize = 256;

#[derive(Default)]
pub(crate) struct Tunnel {
    takers: watch::Sender<Vec<mpsc::Sender<Connection>>>,
}

impl Tunnel {
    pub fn take(&self) -> mpsc::Receiver<Connection> {
        let (taker, connections) = mpsc::channel(1);
        self.takers.send_modify(|takers| {
            takers.retain(|earlier| !earlier.is_closed());
            takers.push(taker);
        });
        connections
    }

    /// Returns when the link closes.
    pub async fn serve(&self, link: &Link) {
        let connections = stream::unfold((), |()| async { Some((link.next_connection(Port::Postgres).await?, ())) });
        let served = connections.for_each_concurrent(UNTAKEN_CONNECTIONS_MAX, |connection| async {
            // With no taker it is dropped, which closes it.
            tokio::time::timeout(TAKER_WAIT_MAX, self.hand_over(connection)).await.ok();
        });
        tokio::select! {
            () = served => {}
            () = link.closed() => {}
        }
    }

    async fn hand_over(&self, connection: Connection) {
        let mut takers = self.takers.subscribe();
        loop {
            let newest = takers.borrow_and_update().iter().rfind(|taker| !taker.is_closed()).cloned();
            match newest {
                Some(taker) => {
                    if let Ok(room) = taker.reserve().await {
                        return room.send(connection);
                    }
                }
                None => drop(takers.changed().await),
            }
        }
    }
}
