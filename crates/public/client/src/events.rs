//! An agent's event stream.

use std::num::NonZeroUsize;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::{fmt, io};

use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, stream};
use serde::Serialize;
use sse_core::{SseDecoder, SseEvent};
use towline_wire::api::{Agent, Cursor, Delta, Row};

use crate::{Error, Result};

/// The server sends a comment every 15 s, so a stream that is silent for this long is dead.
const SILENCE_MAX: Duration = Duration::from_secs(50);
/// One event, which is at most one row.
const EVENT_BYTES_MAX: NonZeroUsize = NonZeroUsize::new(256 << 20).unwrap();

/// Serializes as `{"event": name, "data": …}`, with the names and the data of the stream itself.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "event", content = "data", rename_all = "lowercase")]
#[non_exhaustive]
#[expect(clippy::large_enum_variant, reason = "callers match on the agent itself")]
pub enum Event {
    /// A new row, or the whole of a changed one.
    Row(Row),
    /// More text for a streaming part.
    Delta(Delta),
    /// The first one says that the stream has caught up. Later ones follow the rows that led to them.
    Status(Agent),
}

/// Stays open while the agent is idle. After an error or its end, open another from [`cursor`](Self::cursor).
pub struct Events {
    body: BoxStream<'static, io::Result<Bytes>>,
    /// What has come and is not decoded yet.
    unread: Bytes,
    decoder: SseDecoder,
    cursor: Cursor,
}

impl Events {
    pub(crate) fn new(body: impl Stream<Item = io::Result<Bytes>> + Send + 'static, cursor: Cursor) -> Self {
        let body = stream::try_unfold(body.boxed(), async |mut body| {
            let piece = tokio::time::timeout(SILENCE_MAX, body.next()).await?.transpose()?;
            io::Result::Ok(piece.map(|piece| (piece, body)))
        });
        Self { body: body.boxed(), unread: Bytes::new(), decoder: SseDecoder::with_limit(EVENT_BYTES_MAX), cursor }
    }

    /// Covers exactly the events that this stream has yielded.
    pub fn cursor(&self) -> Cursor {
        self.cursor
    }

    /// `None` when more bytes are needed. Events of unknown kinds are skipped.
    fn decode(&mut self) -> Result<Option<Event>> {
        while let Some(decoded) = self.decoder.next(&mut self.unread) {
            let SseEvent::Message(message) = decoded.map_err(|_| Error::unexpected("an endless event"))? else {
                continue;
            };
            let event = match &*message.event {
                "row" => serde_json::from_str(&message.data).map(Event::Row),
                "delta" => serde_json::from_str(&message.data).map(Event::Delta),
                "status" => serde_json::from_str(&message.data).map(Event::Status),
                _ => continue,
            };
            let event = event.map_err(Error::unexpected)?;
            if let Some(id) = message.last_event_id {
                self.cursor = id.parse().map_err(Error::unexpected)?;
            }
            return Ok(Some(event));
        }
        Ok(None)
    }
}

impl Stream for Events {
    type Item = Result<Event>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let error = loop {
            match self.decode() {
                Ok(Some(event)) => return Poll::Ready(Some(Ok(event))),
                Ok(None) => {}
                Err(error) => break error,
            }
            match ready!(self.body.poll_next_unpin(context)) {
                Some(Ok(piece)) => self.unread = piece,
                Some(Err(error)) => break Error::lost(error),
                None => return Poll::Ready(None),
            }
        };
        // An error is the last item.
        self.body = stream::empty().boxed();
        self.unread.clear();
        Poll::Ready(Some(Err(error)))
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events").field("cursor", &self.cursor).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROW: &str = concat!(
        r#"{"id":"00000000-0000-0000-0000-000000000001","role":"user","metadata":{},"#,
        r#""parts":[{"type":"text","text":"é😀"}]}"#
    );

    #[tokio::test]
    async fn the_cursor_covers_only_whole_events_however_the_bytes_are_cut() {
        let text =
            format!(": hello\n\nevent: new\ndata: 1\n\nevent: row\r\nid: 1:2\r\ndata: {ROW}\r\n\r\nid: 3:4\nevent: r");
        let bytes = text.into_bytes().into_iter().map(|byte| Ok(Bytes::from(vec![byte])));
        let mut events = Events::new(stream::iter(bytes), Cursor::default());
        assert!(matches!(events.next().await, Some(Ok(Event::Row(row))) if row.text() == "é😀"));
        assert!(events.next().await.is_none());
        assert_eq!(events.cursor().to_string(), "1:2");
    }

    #[tokio::test(start_paused = true)]
    async fn silence_ends_the_stream() {
        let mut events = Events::new(stream::pending(), Cursor::default());
        assert!(events.next().await.unwrap().unwrap_err().is_transient());
        assert!(events.next().await.is_none());
    }
}
