//! The two halves of a tunnelled database connection, as one byte stream.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::sync::CancellationToken;

use super::inbox::Inbox;
use super::outbox::{PIECE_BYTES, Responder};

/// Reads what a program in the container sends, and writes what its database answers.
///
/// Shutting it down or dropping it tells the program that the database has closed.
pub struct DatabaseConnection {
    inbox: Inbox,
    unread: Bytes,
    responder: Option<Responder>,
    scope_ended: CancellationToken,
}

impl DatabaseConnection {
    pub(super) fn new(inbox: Inbox, responder: Responder, scope_ended: CancellationToken) -> Self {
        Self { inbox, unread: Bytes::new(), responder: Some(responder), scope_ended }
    }
}

impl AsyncRead for DatabaseConnection {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        while self.unread.is_empty() {
            let Some(bytes) = ready!(self.inbox.poll_next(context)) else { return Poll::Ready(Ok(())) };
            self.unread = bytes.map_err(|error| io::Error::new(io::ErrorKind::ConnectionAborted, error))?;
        }
        let length = self.unread.len().min(out.remaining());
        out.put_slice(&self.unread.split_to(length));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for DatabaseConnection {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let (piece, ended) = (&bytes[..bytes.len().min(PIECE_BYTES)], self.scope_ended.is_cancelled());
        let sent = match &mut self.responder {
            Some(responder) if !ended => {
                ready!(responder.poll_send(context, piece.len(), || Bytes::copy_from_slice(piece)))
            }
            _ => false,
        };
        Poll::Ready(if sent { Ok(piece.len()) } else { Err(io::ErrorKind::BrokenPipe.into()) })
    }

    /// What was written is on its way already.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.responder = None;
        Poll::Ready(Ok(()))
    }
}

impl fmt::Debug for DatabaseConnection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DatabaseConnection").finish_non_exhaustive()
    }
}
