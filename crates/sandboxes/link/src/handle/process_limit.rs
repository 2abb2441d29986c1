//! Remembers whether a sandbox has run out of processes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::Result;
use crate::protocol::{AT_PROCESS_LIMIT, LinkError};

#[derive(Clone, Default)]
pub(super) struct ProcessLimit(Arc<AtomicBool>);

impl ProcessLimit {
    /// Takes note of the answer to a request for a process.
    pub fn note<T>(&self, answer: &Result<T>) {
        let refused = matches!(answer, Err(LinkError::Refused(why)) if why.to_string().contains(AT_PROCESS_LIMIT));
        self.0.store(refused, Ordering::Relaxed);
    }

    pub fn is_reached(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}
