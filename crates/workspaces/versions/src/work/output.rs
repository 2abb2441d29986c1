//! A streamed answer, which a task of its own writes no faster than it is read.

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::input::PIECE_BYTES;
use crate::{Error, Result};

const QUEUED_PIECES_MAX: usize = 2;

pub struct Output {
    /// `None` throws everything away.
    pieces: Option<mpsc::Sender<Bytes>>,
    buffer: Vec<u8>,
}

impl Output {
    /// `write` must end with [`Self::flush`]. It is aborted when the stream is dropped.
    pub fn stream<F>(write: impl FnOnce(Self) -> F) -> BoxStream<'static, Result<Bytes>>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let (pieces, mut queued) = mpsc::channel(QUEUED_PIECES_MAX);
        let task = AbortOnDropHandle::new(tokio::spawn(write(Self { pieces: Some(pieces), buffer: Vec::new() })));
        let failure = stream::once(task).filter_map(|ended| async {
            ended.unwrap_or_else(|error| Err(Error::Damaged(format!("the diff was cut short: {error}")))).err().map(Err)
        });
        stream::poll_fn(move |context| queued.poll_recv(context)).map(Ok).chain(failure).boxed()
    }

    pub fn sink() -> Self {
        Self { pieces: None, buffer: Vec::new() }
    }

    pub async fn write(&mut self, bytes: &[u8]) {
        for piece in bytes.chunks(PIECE_BYTES) {
            if self.buffer.len() + piece.len() > PIECE_BYTES {
                self.flush().await;
            }
            self.buffer.extend_from_slice(piece);
        }
    }

    pub async fn flush(&mut self) {
        let piece = Bytes::from(std::mem::take(&mut self.buffer));
        if let Some(pieces) = self.pieces.as_ref().filter(|_| !piece.is_empty()) {
            // With no reader, this task is being aborted.
            let _ = pieces.send(piece).await;
        }
    }
}
