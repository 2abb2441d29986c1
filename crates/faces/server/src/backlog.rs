//! Bounds the memory of answers that clients have not read yet, for all connections together.
//!
//! Each piece of an answer counts from when it is handed to the HTTP layer until that drops it, which it does once the
//! kernel has taken it. Past the limit, the connections that have waited longest are closed. An event stream or a read
//! of the transcript then resumes from its cursor, so nothing is lost.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::Request;
use axum::response::Response;
use bytes::Bytes;
use futures_util::TryFutureExt;
use http_body_util::BodyExt;
use hyper::body::Frame;
use hyper::service::{Service, service_fn};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

/// Past this, connections that have been stalled for [`STALL_MAX`] are closed.
const UNSENT_BYTES_MAX: usize = 32 << 20;

/// Past this, the oldest are closed however young they are. It leaves room for a burst of large, healthy answers.
const BURST_BYTES_MAX: usize = 128 << 20;

const STALL_MAX: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Backlog {
    pieces: Mutex<Pieces>,
    overflowed: Notify,
}

#[derive(Default)]
struct Pieces {
    /// By a serial number, so the oldest is first.
    unsent: BTreeMap<u64, Piece>,
    bytes: usize,
    serial: u64,
}

struct Piece {
    bytes: usize,
    since: Instant,
    /// Closes its connection.
    close: CancellationToken,
}

/// The bytes of a piece, which count for as long as this lives.
struct Counted {
    bytes: Bytes,
    serial: u64,
    backlog: Arc<Backlog>,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        let mut pieces = self.backlog.lock();
        if let Some(piece) = pieces.unsent.remove(&self.serial) {
            pieces.bytes -= piece.bytes;
        }
    }
}

impl Pieces {
    /// Closes the connection with the oldest piece, and stops counting that piece.
    fn evict_oldest(&mut self) {
        if let Some((_, piece)) = self.unsent.pop_first() {
            self.bytes -= piece.bytes;
            piece.close.cancel();
        }
    }
}

impl Backlog {
    fn lock(&self) -> MutexGuard<'_, Pieces> {
        self.pieces.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// One connection's service, with its answers counted. `close` is cancelled if the connection has to go.
    pub fn count<R, S>(
        self: &Arc<Self>,
        service: S,
        close: CancellationToken,
    ) -> impl Service<Request<R>, Response = Response, Error = Infallible, Future: Send> + use<R, S>
    where
        R: HttpBody,
        S: Service<Request<R>, Response = Response, Error = Infallible, Future: Send>,
    {
        let backlog = self.clone();
        service_fn(move |request| {
            let backlog = backlog.clone();
            let close = close.clone();
            let count = move |frame: Frame<Bytes>| frame.map_data(|bytes| backlog.add(bytes, &close));
            service.call(request).map_ok(|response| response.map(|body| Body::new(body.map_frame(count))))
        })
    }

    fn add(self: &Arc<Self>, bytes: Bytes, close: &CancellationToken) -> Bytes {
        let mut pieces = self.lock();
        while pieces.bytes > BURST_BYTES_MAX {
            pieces.evict_oldest();
        }
        pieces.serial += 1;
        pieces.bytes += bytes.len();
        let serial = pieces.serial;
        pieces.unsent.insert(serial, Piece { bytes: bytes.len(), since: Instant::now(), close: close.clone() });
        if pieces.bytes > UNSENT_BYTES_MAX {
            self.overflowed.notify_one();
        }
        Bytes::from_owner(Counted { bytes, serial, backlog: self.clone() })
    }

    /// Closes stalled connections whenever the limit is passed. It never returns.
    pub async fn enforce(&self) {
        loop {
            match self.evict_stalled() {
                Some(next) => sleep_until(next).await,
                None => self.overflowed.notified().await,
            }
        }
    }

    /// Says when the oldest piece will count as stalled, if the limit is still passed.
    fn evict_stalled(&self) -> Option<Instant> {
        let mut pieces = self.lock();
        while pieces.bytes > UNSENT_BYTES_MAX {
            let stalled_at = pieces.unsent.first_key_value()?.1.since + STALL_MAX;
            if stalled_at > Instant::now() {
                return Some(stalled_at);
            }
            pieces.evict_oldest();
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_connections_that_stall_past_the_limit_are_closed_and_the_oldest_first() {
        let backlog = Arc::new(Backlog::default());
        let piece = Bytes::from(vec![0; UNSENT_BYTES_MAX / 2]);
        let connections = [(); 3].map(|()| CancellationToken::new());
        let closed = || connections.each_ref().map(CancellationToken::is_cancelled);
        let enforce_for = async |time| tokio::time::timeout(time, backlog.enforce()).await.unwrap_err();

        let mut held = vec![backlog.add(piece.clone(), &connections[0]), backlog.add(piece.clone(), &connections[1])];
        held.push(backlog.add(piece.clone(), &connections[2]));
        enforce_for(STALL_MAX / 2).await;
        held.pop();
        enforce_for(STALL_MAX * 10).await;
        assert_eq!(closed(), [false; 3]);

        held.push(backlog.add(piece.clone(), &connections[2]));
        enforce_for(STALL_MAX * 10).await;
        assert_eq!(closed(), [true, false, false]);
        held.clear();
        assert_eq!(backlog.lock().bytes, 0);
    }
}
