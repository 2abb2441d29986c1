//! A connection as a byte stream, for libraries that expect a socket.

use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{Connection, Pieces, Pipe};
use crate::protocol::PIECE_BYTES;

/// A shutdown is a half-close. Each write is one message on the link, so bulk is fastest in writes of 256 KiB.
#[derive(Debug)]
pub struct Stream {
    pieces: Pieces,
    unread: Bytes,
    /// `None` after a shutdown.
    pipe: Option<Pipe>,
}

impl Connection {
    pub fn into_stream(self) -> Stream {
        Stream { pieces: self.from_container, unread: Bytes::new(), pipe: Some(self.to_container) }
    }
}

// Both directions make a new future for each poll. That loses no wake-up, since the link holds the waker.

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        while self.unread.is_empty() {
            let Some(piece) = ready!(pin!(self.pieces.next()).poll(context)) else { return Poll::Ready(Ok(())) };
            self.unread = piece.map_err(|error| io::Error::new(io::ErrorKind::ConnectionReset, error))?;
        }
        let length = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread.split_to(length));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let pipe = self.pipe.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
        let length = slices.iter().map(|slice| slice.len()).sum::<usize>().min(PIECE_BYTES);
        let join = || {
            let mut piece = Vec::with_capacity(length);
            for slice in slices {
                piece.extend_from_slice(&slice[..slice.len().min(length - piece.len())]);
            }
            piece.into()
        };
        let sent = ready!(pin!(pipe.send_with(join)).poll(context));
        Poll::Ready(sent.map(|()| length).map_err(|error| io::Error::new(io::ErrorKind::BrokenPipe, error)))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// The link sends what is queued by itself.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.pipe = None;
        Poll::Ready(Ok(()))
    }
}
