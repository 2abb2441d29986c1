//! Which failures of a registry are tried again, and after how long.

use std::time::{Duration, SystemTime};

use reqwest::header::{HeaderMap, RETRY_AFTER};
use tokio::time::Instant;

use crate::{Error, Result};

/// Retries of one request. A download that has got further since its last failure starts counting again.
const RETRIES_MAX: u32 = 5;
/// The first wait, before jitter. Each later one is twice the last.
const WAIT_FIRST: Duration = Duration::from_millis(500);
/// No retry begins later than this after the first failure, so a longer `Retry-After` fails the pull at once.
const RETRYING_TIME_MAX: Duration = Duration::from_secs(120);
/// The most that jitter takes off a wait, so that pulls which failed together do not return together.
const JITTER_SHARE: f64 = 0.25;

/// A failed attempt.
pub(crate) enum Failure {
    Permanent(Error),
    Transient { cause: String, retry_after: Option<Duration> },
}

pub(crate) type Attempt<T> = std::result::Result<T, Failure>;

impl Failure {
    pub fn transient(cause: String) -> Self {
        Self::Transient { cause, retry_after: None }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Permanent(error)
    }
}

#[derive(Default)]
pub(crate) struct Backoff {
    retries: u32,
    first_failure: Option<Instant>,
}

impl Backoff {
    /// Returns when the next attempt is due, or with the error to give up with.
    pub async fn wait(&mut self, failure: Failure) -> Result<()> {
        let (cause, retry_after) = match failure {
            Failure::Permanent(error) => return Err(error),
            Failure::Transient { cause, retry_after } => (cause, retry_after.unwrap_or_default()),
        };
        let time_left = RETRYING_TIME_MAX.saturating_sub(self.first_failure.get_or_insert_with(Instant::now).elapsed());
        if retry_after > time_left {
            return Err(Error::Unavailable(format!("{cause}; it asks to try again in {} s", retry_after.as_secs())));
        }
        let wait = (WAIT_FIRST * (1 << self.retries)).mul_f64(1.0 - JITTER_SHARE * fastrand::f64()).max(retry_after);
        if self.retries == RETRIES_MAX || wait > time_left {
            return Err(Error::Unavailable(format!("{cause}; gave up after {} tries", self.retries + 1)));
        }
        self.retries += 1;
        tracing::info!("{cause}; trying again in {wait:.1?}");
        tokio::time::sleep(wait).await;
        Ok(())
    }
}

pub(crate) async fn with_retries<T, F: Future<Output = Attempt<T>>>(attempt: impl Fn() -> F) -> Result<T> {
    let mut backoff = Backoff::default();
    loop {
        match attempt().await {
            Ok(outcome) => return Ok(outcome),
            Err(failure) => backoff.wait(failure).await?,
        }
    }
}

/// The header holds either seconds or a date.
pub(crate) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let until_date = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(until_date)
}
