//! The connection, and how a call on it starts.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use bytes::Bytes;
use h2::client::SendRequest;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use towline_wire::Failure;

use super::answers::Answers;
use super::ports::Ports;
use super::process_limit::ProcessLimit;
use crate::Result;
use crate::protocol::{
    self, CALLS_MAX, LINK_WINDOW_BYTES, LinkError, PIECE_BYTES, REQUEST_BYTES_MAX, Request, STREAM_WINDOW_BYTES, Sender,
};

/// The proxy's response heads hold only a status.
const HEAD_BYTES_MAX: u32 = 1 << 10;
/// The bookkeeping for tiny frames that nobody has read yet, which flow control does not count.
const FRAME_OVERHEAD_BYTES_MAX: usize = 128 << 20;

/// The handle on one sandbox. When its last clone is dropped the link closes, and the sandbox ends.
#[derive(Clone)]
pub struct Link(pub(super) Arc<Shared>);

pub(super) struct Shared {
    requests: SendRequest<Bytes>,
    pub closed: CancellationToken,
    calls: Arc<Semaphore>,
    pub ports: Ports,
    pub process_limit: ProcessLimit,
    /// How often [`Link::end_processes`] has been called.
    pub sweeps: Arc<AtomicU64>,
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.closed.cancel();
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Link").field("closed", &self.is_closed()).finish()
    }
}

impl Link {
    /// Returns once the proxy answers, by which time its ports listen.
    pub async fn connect(stream: UnixStream) -> Result<Link> {
        protocol::widen_socket(&stream);
        Self::connect_over(stream).await
    }

    /// As [`Self::connect`], on any stream.
    pub async fn connect_over(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Result<Link> {
        let (requests, connection) = h2::client::Builder::new()
            .initial_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(LINK_WINDOW_BYTES)
            .max_frame_size(PIECE_BYTES as u32)
            .max_header_list_size(HEAD_BYTES_MAX)
            .data_frame_budget(FRAME_OVERHEAD_BYTES_MAX)
            .enable_push(false)
            // Frames still in flight on a cancelled stream count as errors, and cancelling is normal here.
            .max_local_error_reset_streams(None)
            .handshake(stream)
            .await
            .map_err(LinkError::lost)?;
        let closed = CancellationToken::new();
        let on_end = closed.clone().drop_guard();
        let stop = closed.clone();
        tokio::spawn(async move {
            let _on_end = on_end;
            stop.run_until_cancelled(connection).await;
        });
        let calls = Arc::new(Semaphore::new(CALLS_MAX));
        let link = Link(Arc::new(Shared {
            requests,
            closed,
            calls,
            ports: Ports::new(),
            process_limit: ProcessLimit::default(),
            sweeps: Arc::default(),
        }));
        link.ask::<()>(Request::Ready).await?;
        Ok(link)
    }

    /// Closes the link for every clone, which ends the sandbox.
    pub fn close(&self) {
        self.0.closed.cancel();
    }

    pub async fn closed(&self) {
        self.0.closed.cancelled().await;
    }

    pub fn is_closed(&self) -> bool {
        self.0.closed.is_cancelled()
    }

    /// Returns once all that the sandbox has written is on the disk, unless its root is a volatile overlay.
    pub async fn sync(&self) -> Result<()> {
        self.ask(Request::Sync).await
    }

    /// A call with one answer.
    pub(super) async fn ask<T: DeserializeOwned>(&self, request: Request<'_>) -> Result<T> {
        self.call(&request)?.1.value().await
    }

    /// A call that the proxy accepts or refuses before any content.
    pub(super) async fn open(&self, request: Request<'_>) -> Result<(Sender, Answers)> {
        let (sender, mut answers) = self.call(&request)?;
        answers.accepted().await?;
        Ok((sender, answers))
    }

    pub(super) fn call(&self, request: &Request) -> Result<(Sender, Answers)> {
        self.call_in(self.slot()?, request)
    }

    pub(super) fn slot(&self) -> Result<Arc<OwnedSemaphorePermit>> {
        let slot = self.0.calls.clone().try_acquire_owned().map_err(|_| {
            Failure::new("limit", format!("the sandbox has {CALLS_MAX} calls open already: let some of them end"))
        })?;
        Ok(Arc::new(slot))
    }

    pub(super) fn call_in(&self, slot: Arc<OwnedSemaphorePermit>, request: &Request) -> Result<(Sender, Answers)> {
        let body = protocol::json(request);
        if body.len() > REQUEST_BYTES_MAX {
            let error = format!("the request is over {} MiB: send it in smaller parts", REQUEST_BYTES_MAX >> 20);
            return Err(Failure::new("limit", error).into());
        }
        if self.is_closed() {
            return Err(LinkError::lost("the link is closed"));
        }
        let head = http::Request::post(format!("http://proxy{}", request.route())).body(());
        let start = || {
            let head = head.map_err(LinkError::lost)?;
            let (response, stream) = self.0.requests.clone().send_request(head, false).map_err(LinkError::lost)?;
            let mut sender = Sender::new(stream);
            sender.queue(body)?;
            if !request.continues() {
                sender.end();
            }
            Ok((sender, Answers::new(response, self.0.closed.clone(), slot)))
        };
        start().inspect_err(|_| self.close())
    }
}
