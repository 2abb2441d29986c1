//! A lock on each sandbox's name. It has one holder at a time, so that a root is never shared, or removed under a running sandbox.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio_util::sync::CancellationToken;

use crate::error::Error;

#[derive(Clone, Default)]
pub struct Instances(Arc<Mutex<Table>>);

#[derive(Default)]
struct Table {
    by_name: HashMap<String, Instance>,
    closed: bool,
}

#[derive(Clone, Default)]
pub struct Instance {
    /// Cancelled to ask the instance's supervisor to stop it.
    pub ending: CancellationToken,
    gone: CancellationToken,
}

impl Instance {
    pub async fn end(&self) {
        self.ending.cancel();
        self.gone.cancelled().await;
    }
}

/// A name, held until this is dropped.
pub struct Claim {
    pub name: String,
    pub instance: Instance,
    instances: Instances,
}

impl Instances {
    /// Ends the name's present instance, if it has one.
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
                        let instance = table.by_name.entry(name.to_owned()).or_default().clone();
                        return Ok(Claim { name: name.to_owned(), instance, instances: self.clone() });
                    }
                }
            };
            earlier.end().await;
        }
    }

    pub fn is_held(&self, name: &str) -> bool {
        self.table().by_name.contains_key(name)
    }

    /// Ends every instance, and refuses new ones.
    pub async fn close(&self) {
        let instances: Vec<Instance> = {
            let mut table = self.table();
            table.closed = true;
            table.by_name.values().cloned().collect()
        };
        // Cancel all first, so that they stop concurrently.
        instances.iter().for_each(|instance| instance.ending.cancel());
        for instance in instances {
            instance.end().await;
        }
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.instances.table().by_name.remove(&self.name);
        self.instance.gone.cancel();
    }
}
