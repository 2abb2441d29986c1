//! Server-sent events, from the bytes of an answer.

use std::io;
use std::num::NonZeroUsize;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use reqwest::RequestBuilder;
use sse_core::{MessageEvent, SseDecoder, SseEvent};

use crate::client::ANSWER_WAIT_MAX;
use crate::{Client, Error, Result, Streamed};

/// The server sends a comment every 15 s, so a stream that is silent for this long is dead.
const SILENCE_MAX: Duration = Duration::from_secs(50);
/// One event, which is at most one row.
const EVENT_BYTES_MAX: NonZeroUsize = NonZeroUsize::new(256 << 20).unwrap();

pub(crate) fn decode(body: impl Stream<Item = io::Result<Bytes>> + Send + 'static) -> Streamed<MessageEvent> {
    let start = (body.boxed(), Bytes::new(), SseDecoder::with_limit(EVENT_BYTES_MAX));
    let messages = stream::try_unfold(start, async |(mut body, mut unread, mut decoder)| {
        loop {
            match decoder.next(&mut unread).transpose().map_err(|_| Error::unexpected("an endless event"))? {
                Some(SseEvent::Message(message)) => return Ok(Some((message, (body, unread, decoder)))),
                Some(_) => {}
                None => match tokio::time::timeout(SILENCE_MAX, body.next()).await.map_err(Error::lost)? {
                    Some(piece) => unread = piece.map_err(Error::lost)?,
                    None => return Ok(None),
                },
            }
        }
    });
    messages.fuse().boxed()
}

impl Client {
    pub(crate) async fn open_events(&self, request: RequestBuilder) -> Result<Streamed<MessageEvent>> {
        let response = tokio::time::timeout(ANSWER_WAIT_MAX, self.open(request)).await.map_err(Error::lost)??;
        Ok(decode(response.bytes_stream().map_err(io::Error::other)))
    }
}
