//! How long to wait before a call is made again.

use std::time::Duration;

/// Retries of one step, after which it fails.
const RETRIES_MAX: u32 = 10;
/// The first wait, before jitter. Each later one is twice the last.
const WAIT_FIRST: Duration = Duration::from_millis(500);
/// Where the doubling stops.
const WAIT_MAX: Duration = Duration::from_secs(30);
/// The longest `Retry-After` that is waited for. A longer one ends the retries, since an earlier call would be refused.
const RETRY_AFTER_MAX: Duration = Duration::from_secs(600);
/// The most that jitter takes off a wait, so that agents which failed together do not return together.
const JITTER_SHARE: f64 = 0.25;

/// The waits between the attempts of one step.
#[derive(Clone, Debug, Default)]
pub struct Backoff {
    attempts: u32,
}

impl Backoff {
    /// The wait after a failed attempt, never shorter than `retry_after`. `None` means give up.
    pub fn next(&mut self, retry_after: Option<Duration>) -> Option<Duration> {
        let earlier = self.attempts;
        self.attempts = earlier.saturating_add(1);
        let asked = retry_after.unwrap_or_default();
        if earlier >= RETRIES_MAX || asked > RETRY_AFTER_MAX {
            return None;
        }
        let wait = (WAIT_FIRST * (1 << earlier)).min(WAIT_MAX);
        Some(wait.mul_f64(1.0 - JITTER_SHARE * fastrand::f64()).max(asked))
    }

    /// How many attempts have failed, which is how often [`next`](Self::next) was called.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }
}
