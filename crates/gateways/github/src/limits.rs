//! Keeps to GitHub's rate limits: once it has asked for a pause, nothing is sent to it until that is over.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use reqwest::StatusCode;
use reqwest::header::{DATE, HeaderMap, RETRY_AFTER};
use ring::digest::{SHA256, digest};

use crate::Error;

/// GitHub's advice for a limit that names no end. It doubles each time that the limit is met again.
const FIRST_PAUSE: Duration = Duration::from_secs(60);

/// GitHub counts requests by the hour.
const PAUSE_MAX: Duration = Duration::from_secs(3600);

/// An address and the credential that is used there, hashed so that no token is kept.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Key([u8; 32]);

impl Key {
    pub fn new(address: &str, credential: Option<&str>) -> Self {
        let hash = digest(&SHA256, format!("{address} {}", credential.unwrap_or_default()).as_bytes());
        Self(hash.as_ref().try_into().expect("SHA-256 gives 32 bytes"))
    }
}

struct Pause {
    /// By the wall clock, which runs on while a laptop sleeps.
    until: SystemTime,
    length: Duration,
    cause: &'static str,
}

#[derive(Default)]
pub(crate) struct RateLimits(Mutex<HashMap<Key, Pause>>);

impl RateLimits {
    fn pauses(&self) -> MutexGuard<'_, HashMap<Key, Pause>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Fails while a pause lasts.
    pub fn check(&self, key: Key) -> Result<(), Error> {
        let pauses = self.pauses();
        let Some(Pause { until, cause, .. }) = pauses.get(&key) else { return Ok(()) };
        until.duration_since(SystemTime::now()).map_or(Ok(()), |left| Err(paused(cause, left)))
    }

    /// Records a response's rate limit headers, and fails if it is a refusal that asks for a pause. `says_limited` is
    /// for a secondary limit, which may show only in the body.
    pub fn note(&self, key: Key, status: StatusCode, headers: &HeaderMap, says_limited: bool) -> Result<(), Error> {
        let now = SystemTime::now();
        let is_exhausted = headers.get("x-ratelimit-remaining").is_some_and(|left| left == "0");
        let is_limited = status == StatusCode::TOO_MANY_REQUESTS
            || (status == StatusCode::FORBIDDEN && (is_exhausted || says_limited || headers.contains_key(RETRY_AFTER)));
        let is_refused = is_limited || (status.is_server_error() && headers.contains_key(RETRY_AFTER));
        let requested = asked_pause(headers, is_exhausted, now);

        let mut pauses = self.pauses();
        // A pause that is over is remembered for a while, so that the next can be longer.
        pauses.retain(|_, pause| pause.until + FIRST_PAUSE > now);
        let length = match (requested, pauses.get(&key)) {
            // An answer that uses up the allowance is still good.
            (Some(requested), _) if is_refused || is_exhausted => requested,
            _ if !is_refused => return Ok(()),
            // This request was under way when the pause began.
            (_, Some(running)) if running.until > now => running.length,
            (_, Some(over)) => FIRST_PAUSE.max(over.length * 2),
            (_, None) => FIRST_PAUSE,
        };
        let length = length.min(PAUSE_MAX);
        let cause = if status.is_server_error() { "GitHub is unavailable" } else { "GitHub's rate limit is reached" };
        if pauses.get(&key).is_none_or(|pause| pause.until < now + length) {
            pauses.insert(key, Pause { until: now + length, length, cause });
        }
        if is_refused { Err(paused(cause, length)) } else { Ok(()) }
    }
}

fn paused(cause: &'static str, left: Duration) -> Error {
    Error::Paused { cause, wait: Duration::from_secs(left.as_secs_f64().ceil().max(1.0) as u64) }
}

/// Times are compared with GitHub's own clock, as ours may be wrong.
fn asked_pause(headers: &HeaderMap, is_exhausted: bool, now: SystemTime) -> Option<Duration> {
    let text = |name: &str| headers.get(name)?.to_str().ok();
    let seconds = |name| text(name)?.parse().ok().map(Duration::from_secs);
    let date = |name| httpdate::parse_http_date(text(name)?).ok();
    let until = |end: SystemTime| end.duration_since(date(DATE.as_str()).unwrap_or(now)).unwrap_or_default();
    let retry = seconds(RETRY_AFTER.as_str()).or_else(|| date(RETRY_AFTER.as_str()).map(until));
    let reset = seconds("x-ratelimit-reset").filter(|_| is_exhausted).and_then(|end| UNIX_EPOCH.checked_add(end));
    retry.max(reset.map(until))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the answer is refused, and for how many seconds nothing is sent after it.
    fn outcome(limits: &RateLimits, status: u16, headers: &[(&'static str, &str)]) -> (bool, Option<u64>) {
        let key = Key::new("address", Some("token"));
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        let is_refused = limits.note(key, status.try_into().unwrap(), &headers, false).is_err();
        assert_eq!(limits.check(Key::new("address", Some("other"))), Ok(()));
        (is_refused, limits.pauses().get(&key).map(|pause| pause.length.as_secs()))
    }

    #[test]
    fn a_pause_is_as_long_as_github_asks_by_its_own_clock() {
        let date = ("date", "Thu, 01 Jan 1970 00:01:40 GMT");
        let reset = ("x-ratelimit-reset", "400");
        let spent = ("x-ratelimit-remaining", "0");
        for (status, headers, expected) in [
            (403, vec![date, reset, spent], (true, Some(300))),
            (200, vec![date, reset, spent], (false, Some(300))),
            (403, vec![date, reset, ("x-ratelimit-remaining", "9")], (false, None)),
            (403, vec![date, reset, ("retry-after", "7")], (true, Some(7))),
            (429, vec![date, reset, spent, ("retry-after", "7")], (true, Some(300))),
            (503, vec![date, ("retry-after", "Thu, 01 Jan 1970 00:02:00 GMT")], (true, Some(20))),
            (429, vec![("retry-after", "18446744073709551615")], (true, Some(3600))),
            (429, vec![("retry-after", "soon")], (true, Some(60))),
            (502, vec![], (false, None)),
        ] {
            assert_eq!(outcome(&RateLimits::default(), status, &headers), expected, "{status} {headers:?}");
        }
    }

    #[test]
    fn a_limit_with_no_end_gets_longer_pauses() {
        let limits = RateLimits::default();
        for seconds in [60, 120, 240] {
            assert_eq!([(); 2].map(|()| outcome(&limits, 429, &[])), [(true, Some(seconds)); 2]);
            limits.pauses().values_mut().for_each(|pause| pause.until = SystemTime::now() - Duration::from_secs(1));
        }
    }
}
