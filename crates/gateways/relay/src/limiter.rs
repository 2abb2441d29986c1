//! The checks on every request from the container before it is relayed: its origin, its size, and how many are open.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::{HeaderMap, StatusCode, header};
use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use url::{Host, Url};

/// Requests that wait for the caller at once.
const REQUESTS_MAX: usize = 64;
/// Notification streams open at once.
const STREAMS_MAX: usize = 16;
const BODY_BYTES_MAX: usize = 2 << 20;
const BODY_WAIT_MAX: Duration = Duration::from_secs(30);

pub type Refusal = (StatusCode, String);

#[derive(Clone)]
pub struct Limiter {
    requests: Arc<Semaphore>,
    streams: Arc<Semaphore>,
}

impl Limiter {
    pub fn new() -> Self {
        Self { requests: Arc::new(Semaphore::new(REQUESTS_MAX)), streams: Arc::new(Semaphore::new(STREAMS_MAX)) }
    }

    /// The slot is taken first, so that it also bounds the bodies in memory.
    pub async fn request(&self, headers: &HeaderMap, body: Body) -> Result<(OwnedSemaphorePermit, Bytes), Refusal> {
        check_origin(headers)?;
        let slot = take(&self.requests, REQUESTS_MAX, "requests to the caller")?;
        let too_large = || (StatusCode::PAYLOAD_TOO_LARGE, format!("the body is over {} MiB", BODY_BYTES_MAX >> 20));
        if body.size_hint().lower() > BODY_BYTES_MAX as u64 {
            return Err(too_large());
        }
        match tokio::time::timeout(BODY_WAIT_MAX, axum::body::to_bytes(body, BODY_BYTES_MAX)).await {
            Ok(body) => Ok((slot, body.map_err(|_| too_large())?)),
            Err(_) => Err((StatusCode::REQUEST_TIMEOUT, format!("the body took over {} s", BODY_WAIT_MAX.as_secs()))),
        }
    }

    pub fn stream(&self, headers: &HeaderMap) -> Result<OwnedSemaphorePermit, Refusal> {
        check_origin(headers)?;
        take(&self.streams, STREAMS_MAX, "notification streams")
    }
}

fn take(slots: &Arc<Semaphore>, count: usize, what: &str) -> Result<OwnedSemaphorePermit, Refusal> {
    let full = |_| (StatusCode::TOO_MANY_REQUESTS, format!("{count} {what} are open already: let some of them end"));
    slots.clone().try_acquire_owned().map_err(full)
}

/// A browser in the container must not lend the caller's tools to the pages that it visits.
fn check_origin(headers: &HeaderMap) -> Result<(), Refusal> {
    let Some(origin) = headers.get(header::ORIGIN) else { return Ok(()) };
    let origin = origin.to_str().ok().and_then(|origin| Url::parse(origin).ok());
    match origin.as_ref().and_then(Url::host) {
        Some(Host::Domain("localhost")) => Ok(()),
        Some(Host::Ipv4(address)) if address.is_loopback() => Ok(()),
        Some(Host::Ipv6(address)) if address.is_loopback() => Ok(()),
        _ => Err((StatusCode::FORBIDDEN, "only pages from localhost may call this".into())),
    }
}
