//! A channel of each side's, as one byte stream: a database connection, or one to a port inside.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::io::StreamReader;
use tokio_util::sync::CancellationToken;

use super::outbox::{PIECE_BYTES, Responder};
use crate::Streamed;

/// A connection with a program in the container. Shutting it down ends what is sent, and dropping it closes it.
pub struct Tunnel {
    reader: StreamReader<BoxStream<'static, io::Result<Bytes>>, Bytes>,
    writer: Input,
}

impl Tunnel {
    pub(super) fn new(received: Streamed<Bytes>, writer: Input) -> Self {
        let received = received.map_err(|error| io::Error::new(io::ErrorKind::ConnectionAborted, error));
        Self { reader: StreamReader::new(received.boxed()), writer }
    }
}

impl AsyncRead for Tunnel {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.reader).poll_read(context, out)
    }
}

impl AsyncWrite for Tunnel {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.writer).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.writer).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.writer).poll_shutdown(context)
    }
}

impl fmt::Debug for Tunnel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tunnel").finish_non_exhaustive()
    }
}

/// What a program in the container reads. Shutting it down or dropping it is the end of that input.
pub struct Input {
    responder: Option<Responder>,
    /// What precedes the bytes of each piece.
    tag: &'static [u8],
    scope_ended: CancellationToken,
}

impl Input {
    pub(super) fn new(responder: Option<Responder>, tag: &'static [u8], scope_ended: CancellationToken) -> Self {
        Self { responder, tag, scope_ended }
    }
}

impl AsyncWrite for Input {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let tag = self.tag;
        let piece = &bytes[..bytes.len().min(PIECE_BYTES)];
        let ended = self.scope_ended.is_cancelled();
        let sent = match &mut self.responder {
            Some(responder) if !ended => {
                ready!(responder.poll_send(context, tag, piece))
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
        drop(self.responder.take().map(Responder::finishing));
        Poll::Ready(Ok(()))
    }
}

impl fmt::Debug for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Input").finish_non_exhaustive()
    }
}
