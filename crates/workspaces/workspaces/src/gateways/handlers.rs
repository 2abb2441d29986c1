//! Hands what a sandbox asks of its caller to the newest scope that takes such things.

use std::time::Duration;

use tokio::sync::{mpsc, watch};

/// How long something waits for a scope to take it.
const HANDLER_WAIT_MAX: Duration = Duration::from_secs(10);

pub struct Handlers<T>(watch::Sender<Vec<mpsc::Sender<T>>>);

impl<T> Default for Handlers<T> {
    fn default() -> Self {
        Self(watch::Sender::default())
    }
}

impl<T> Handlers<T> {
    pub fn add(&self, handler: mpsc::Sender<T>) {
        self.0.send_modify(|handlers| {
            handlers.retain(|earlier| !earlier.is_closed());
            handlers.push(handler);
        });
    }

    /// With no handler in time, it is dropped.
    pub async fn hand_over(&self, item: T) {
        let mut handlers = self.0.subscribe();
        let handed = async {
            loop {
                let newest = handlers.borrow_and_update().iter().rfind(|handler| !handler.is_closed()).cloned();
                match newest {
                    Some(handler) => {
                        if let Ok(room) = handler.reserve().await {
                            return room.send(item);
                        }
                    }
                    None => drop(handlers.changed().await),
                }
            }
        };
        tokio::time::timeout(HANDLER_WAIT_MAX, handed).await.ok();
    }
}
