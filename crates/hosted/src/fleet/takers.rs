//! Hands what a sandbox asks of its caller to the newest scope that takes such things.

use std::time::Duration;

use tokio::sync::{mpsc, watch};

/// How long something waits for a scope to take it.
const TAKER_WAIT_MAX: Duration = Duration::from_secs(10);

pub(crate) struct Takers<T>(watch::Sender<Vec<mpsc::Sender<T>>>);

impl<T> Default for Takers<T> {
    fn default() -> Self {
        Self(watch::Sender::default())
    }
}

impl<T> Takers<T> {
    pub fn add(&self, taker: mpsc::Sender<T>) {
        self.0.send_modify(|takers| {
            takers.retain(|earlier| !earlier.is_closed());
            takers.push(taker);
        });
    }

    /// With no taker in time, it is dropped.
    pub async fn hand_over(&self, item: T) {
        let mut takers = self.0.subscribe();
        let handed = async {
            loop {
                let newest = takers.borrow_and_update().iter().rfind(|taker| !taker.is_closed()).cloned();
                match newest {
                    Some(taker) => {
                        if let Ok(room) = taker.reserve().await {
                            return room.send(item);
                        }
                    }
                    None => drop(takers.changed().await),
                }
            }
        };
        tokio::time::timeout(TAKER_WAIT_MAX, handed).await.ok();
    }
}
