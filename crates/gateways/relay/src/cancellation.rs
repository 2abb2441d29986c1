//! The requests that `notifications/cancelled` can reach. It comes in a POST of its own, and names only an id.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures_util::future::{AbortHandle, abortable};
use serde_json::Value;

/// Every client counts its ids from the start, so only its session tells whose a request is.
#[derive(PartialEq)]
pub struct RequestKey {
    pub session: Option<Vec<u8>>,
    pub id: Value,
}

type Entry = Arc<(RequestKey, AbortHandle)>;

#[derive(Clone, Default)]
pub struct InFlight(Arc<Mutex<Vec<Entry>>>);

impl InFlight {
    /// `None` if it was cancelled.
    pub async fn run<T>(&self, key: RequestKey, request: impl Future<Output = T>) -> Option<T> {
        let (request, handle) = abortable(request);
        let entry = Arc::new((key, handle));
        self.entries().push(entry.clone());
        let _registered = Registered(self, entry);
        request.await.ok()
    }

    /// Two clients with no session may have the same id in flight. Neither is cancelled then.
    pub fn cancel(&self, key: &RequestKey) {
        if let [only] = self.entries().iter().filter(|entry| entry.0 == *key).collect::<Vec<_>>()[..] {
            only.1.abort();
        }
    }

    fn entries(&self) -> MutexGuard<'_, Vec<Entry>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Registered<'a>(&'a InFlight, Entry);

impl Drop for Registered<'_> {
    fn drop(&mut self) {
        self.0.entries().retain(|entry| !Arc::ptr_eq(entry, &self.1));
    }
}
