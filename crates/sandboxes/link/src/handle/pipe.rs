//! Bytes on their way to a socket or a program in the sandbox.

use std::fmt;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;
use towline_wire::Failure;

use crate::Result;
use crate::protocol::{LinkError, Sender};

/// Closing or dropping it flushes what was sent, and then the reader sees the end. The other direction goes on.
pub struct Pipe {
    /// Taken only by `drop`.
    sender: Option<Sender>,
    closed: CancellationToken,
    pub(super) end_guard: Arc<EndGuard>,
}

/// Ends the stream once the pipe and whatever reads the other direction are both gone.
pub(super) struct EndGuard {
    sender: OnceLock<Sender>,
    _slot: Arc<OwnedSemaphorePermit>,
}

impl Pipe {
    pub(super) fn new(sender: Sender, closed: CancellationToken, slot: Arc<OwnedSemaphorePermit>) -> Self {
        Self { sender: Some(sender), closed, end_guard: Arc::new(EndGuard { sender: OnceLock::new(), _slot: slot }) }
    }

    /// Waits while the container is behind. Cancel-safe.
    ///
    /// What nobody is left to read is discarded. A socket's pipe then soon refuses, as TCP does; a program's never does.
    pub async fn send(&mut self, bytes: Bytes) -> Result<()> {
        self.send_with(|| bytes).await
    }

    /// Makes the bytes only once there is room for them.
    pub(super) async fn send_with(&mut self, make: impl FnOnce() -> Bytes) -> Result<()> {
        let Some(sender) = &mut self.sender else { return Ok(()) };
        let sent = sender.room().await.and_then(|()| match make() {
            // An empty message would be the half-close.
            bytes if bytes.is_empty() => Ok(()),
            bytes => sender.queue(bytes),
        });
        sent.map_err(|error| match error {
            LinkError::Lost(_) if !self.closed.is_cancelled() => {
                Failure::new("closed", "the container has closed the connection").into()
            }
            error => error,
        })
    }

    pub fn close(self) {}
}

impl Drop for Pipe {
    fn drop(&mut self) {
        if let Some(mut sender) = self.sender.take() {
            let _ = sender.queue(Bytes::new());
            let _ = self.end_guard.sender.set(sender);
        }
    }
}

impl Drop for EndGuard {
    fn drop(&mut self) {
        if let Some(sender) = self.sender.get_mut() {
            sender.end();
        }
    }
}

impl fmt::Debug for Pipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pipe").finish_non_exhaustive()
    }
}
