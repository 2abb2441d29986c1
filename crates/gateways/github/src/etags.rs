//! Earlier answers with their ETags. GitHub does not count a request that it answers with 304 against the rate limit.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use reqwest::header::HeaderValue;

use crate::limits::Key;

/// Past this, the least recently used response is evicted.
const ANSWERS_MAX: usize = 512;

/// A larger response is not cached. A fork's, which includes its parent and its source, is about half of this.
const ANSWER_BYTES_MAX: usize = 32 << 10;

#[derive(Clone)]
pub(crate) struct CachedResponse {
    pub etag: HeaderValue,
    pub body: Bytes,
}

#[derive(Default)]
pub(crate) struct Etags(Mutex<VecDeque<(Key, CachedResponse)>>);

impl Etags {
    fn answers(&self) -> MutexGuard<'_, VecDeque<(Key, CachedResponse)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn get(&self, key: Key) -> Option<CachedResponse> {
        self.answers().iter().find(|(kept, _)| *kept == key).map(|(_, answer)| answer.clone())
    }

    pub fn keep(&self, key: Key, answer: CachedResponse) {
        let mut answers = self.answers();
        answers.retain(|(kept, _)| *kept != key);
        if answer.body.len() <= ANSWER_BYTES_MAX {
            answers.truncate(ANSWERS_MAX - 1);
            answers.push_front((key, answer));
        }
    }
}
