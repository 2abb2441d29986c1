//! Gives each name to one holder at a time, so that a root is never shared, or removed under a running sandbox.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio_util::sync::CancellationToken;

use crate::Error;

#[derive(Clone, Default)]
pub struct Lives(Arc<Mutex<Table>>);

#[derive(Default)]
struct Table {
    by_name: HashMap<String, Life>,
    closed: bool,
}

#[derive(Clone, Default)]
pub struct Life {
    /// Asks the holder to let go.
    pub ending: CancellationToken,
    gone: CancellationToken,
}

impl Life {
    pub async fn end(&self) {
        self.ending.cancel();
        self.gone.cancelled().await;
    }
}

/// A name, held until this is dropped.
pub struct Claim {
    pub name: String,
    pub life: Life,
    lives: Lives,
}

impl Lives {
    /// Ends the name's present life, if it has one.
    pub async fn claim(&self, name: &str) -> Result<Claim, Error> {
        loop {
            let earlier = {
                let mut table = self.table();
                if table.closed {
                    return Err(Error::Closed);
                }
                match table.by_name.get(name) {
                    Some(earlier) => earlier.clone(),
                    None => {
                        let life = table.by_name.entry(name.to_owned()).or_default().clone();
                        return Ok(Claim { name: name.to_owned(), life, lives: self.clone() });
                    }
                }
            };
            earlier.end().await;
        }
    }

    pub fn is_held(&self, name: &str) -> bool {
        self.table().by_name.contains_key(name)
    }

    /// Ends every life, and refuses new ones.
    pub async fn close(&self) {
        let lives: Vec<Life> = {
            let mut table = self.table();
            table.closed = true;
            table.by_name.values().cloned().collect()
        };
        // All at once, so that they die side by side.
        lives.iter().for_each(|life| life.ending.cancel());
        for life in lives {
            life.end().await;
        }
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.lives.table().by_name.remove(&self.name);
        self.life.gone.cancel();
    }
}
