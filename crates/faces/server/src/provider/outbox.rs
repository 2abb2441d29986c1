//! The queue of frames for the client. The protocol has no flow control, so backpressure is applied here.
//!
//! A frame needs a permit before it is queued, and permits are granted in order. A channel asks for one frame's permit
//! at a time, so channels take turns.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::ws::Message;
use bytes::Bytes;
use futures_util::{FutureExt, Sink, SinkExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::{Instant, sleep};

/// The most bytes of responses that are queued. A larger response is queued alone.
const QUEUED_BYTES_MAX: usize = 1 << 20;

/// What a frame costs beyond its payload.
const FRAME_OVERHEAD_BYTES: usize = 128;

/// Finishes and refusals have a limit of their own, so that refusing a request does not wait behind bulk data.
const QUEUED_SMALL_FRAMES_MAX: usize = 4_096;

const BATCH_FRAMES_MAX: usize = 64;
const PING_INTERVAL: Duration = Duration::from_secs(20);

/// Files that are being read at once. Each holds over a megabyte while the client is behind, so further ones wait.
const READS_MAX: usize = 64;

/// A client that neither sends nor reads anything for this long is disconnected.
const SILENCE_MAX: Duration = Duration::from_secs(60);

pub(super) struct Permit {
    _held: OwnedSemaphorePermit,
}

#[derive(Clone)]
pub(super) struct Outbox {
    queue: mpsc::UnboundedSender<(Option<Message>, Permit)>,
    bulk: Arc<Semaphore>,
    small: Arc<Semaphore>,
    reads: Arc<Semaphore>,
    last_activity: Arc<Mutex<Instant>>,
}

pub(super) struct Writer {
    queue: mpsc::UnboundedReceiver<(Option<Message>, Permit)>,
    outbox: Outbox,
}

async fn acquire(of: &Arc<Semaphore>, amount: usize) -> Permit {
    Permit { _held: of.clone().acquire_many_owned(amount as u32).await.expect("the semaphore is never closed") }
}

impl Outbox {
    pub fn new() -> (Self, Writer) {
        let (sender, queue) = mpsc::unbounded_channel();
        let outbox = Self {
            queue: sender,
            bulk: Semaphore::new(QUEUED_BYTES_MAX).into(),
            small: Semaphore::new(QUEUED_SMALL_FRAMES_MAX).into(),
            reads: Semaphore::new(READS_MAX).into(),
            last_activity: Arc::new(Instant::now().into()),
        };
        (outbox.clone(), Writer { queue, outbox })
    }

    pub async fn reserve(&self, payload_bytes: usize) -> Permit {
        acquire(&self.bulk, QUEUED_BYTES_MAX.min(payload_bytes + FRAME_OVERHEAD_BYTES)).await
    }

    pub async fn reserve_small(&self) -> Permit {
        acquire(&self.small, 1).await
    }

    pub async fn reserve_read(&self) -> Permit {
        acquire(&self.reads, 1).await
    }

    /// If the socket has closed, the frame is dropped and its permit is released.
    pub fn push(&self, frame: Bytes, permit: Permit) {
        self.queue.send((Some(Message::Binary(frame)), permit)).ok();
    }

    /// The WebSocket library buffers a pong by itself. This holds a permit until that is flushed, so that unread pongs
    /// are bounded too.
    pub async fn count_pong(&self) {
        self.queue.send((None, self.reserve_small().await)).ok();
    }

    pub fn note_activity(&self) {
        *self.last_activity.lock().expect("an instant is only copied") = Instant::now();
    }

    /// Pings the client, and resolves when it has gone silent.
    pub async fn until_silent(&self) {
        loop {
            let silent_for = self.last_activity.lock().expect("an instant is only copied").elapsed();
            let Some(left) = SILENCE_MAX.checked_sub(silent_for).filter(|left| !left.is_zero()) else { return };
            sleep(left.min(PING_INTERVAL)).await;
            if let Ok(held) = self.small.clone().try_acquire_owned() {
                self.queue.send((Some(Message::Ping(Bytes::new())), Permit { _held: held })).ok();
            }
        }
    }
}

impl Writer {
    /// Returns when the socket fails.
    pub async fn write(mut self, mut sink: impl Sink<Message> + Unpin) {
        let mut batch = Vec::new();
        while self.queue.recv_many(&mut batch, BATCH_FRAMES_MAX).await > 0 {
            let mut written = std::pin::pin!(async {
                for (message, _permit) in &mut batch {
                    if let Some(message) = message.take() {
                        sink.feed(message).await?;
                    }
                }
                batch.clear();
                sink.flush().await
            });
            // A write that finishes at once shows only that the kernel's buffer had space. One that had to wait shows
            // that the client is reading.
            let outcome = match written.as_mut().now_or_never() {
                Some(outcome) => outcome,
                None => written.await.inspect(|()| self.outbox.note_activity()),
            };
            if outcome.is_err() {
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_client_is_pinged_and_is_gone_a_minute_after_its_last_sign() {
        let (outbox, mut writer) = Outbox::new();
        let began = Instant::now();
        let answers_once = async {
            assert!(matches!(writer.queue.recv().await, Some((Some(Message::Ping(_)), _))));
            outbox.note_activity();
        };
        tokio::join!(outbox.until_silent(), answers_once);
        assert_eq!(began.elapsed(), PING_INTERVAL + SILENCE_MAX);
    }
}
