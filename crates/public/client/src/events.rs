//! An agent's event stream.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::{Stream, StreamExt, stream};
use serde::Serialize;
use sse_core::MessageEvent;
use towline_wire::api::{Agent, Cursor, Delta, Row};

use crate::{Error, Result, Streamed};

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
    messages: Streamed<MessageEvent>,
    cursor: Cursor,
}

impl Events {
    pub(crate) fn new(messages: Streamed<MessageEvent>, cursor: Cursor) -> Self {
        Self { messages, cursor }
    }

    /// Covers exactly the events that this stream has yielded.
    pub fn cursor(&self) -> Cursor {
        self.cursor
    }

    /// `None` for an event of an unknown kind.
    fn decode(&mut self, message: MessageEvent) -> Result<Option<Event>> {
        let event = match &*message.event {
            "row" => serde_json::from_str(&message.data).map(Event::Row),
            "delta" => serde_json::from_str(&message.data).map(Event::Delta),
            "status" => serde_json::from_str(&message.data).map(Event::Status),
            _ => return Ok(None),
        };
        let event = event.map_err(Error::unexpected)?;
        if let Some(id) = message.last_event_id {
            self.cursor = id.parse().map_err(Error::unexpected)?;
        }
        Ok(Some(event))
    }
}

impl Stream for Events {
    type Item = Result<Event>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        while let Some(message) = ready!(self.messages.poll_next_unpin(context)) {
            let Some(event) = message.and_then(|message| self.decode(message)).transpose() else { continue };
            // An error is the last item.
            if event.is_err() {
                self.messages = stream::empty().boxed();
            }
            return Poll::Ready(Some(event));
        }
        Poll::Ready(None)
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events").field("cursor", &self.cursor).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::*;
    use crate::sse::decode;

    const ROW: &str = concat!(
        r#"{"id":"00000000-0000-0000-0000-000000000001","role":"user","metadata":{},"#,
        r#""parts":[{"type":"text","text":"é😀"}]}"#
    );

    #[tokio::test]
    async fn the_cursor_covers_only_whole_events_however_the_bytes_are_cut() {
        let text =
            format!(": hello\n\nevent: new\ndata: 1\n\nevent: row\r\nid: 1:2\r\ndata: {ROW}\r\n\r\nid: 3:4\nevent: r");
        let bytes = text.into_bytes().into_iter().map(|byte| Ok(Bytes::from(vec![byte])));
        let mut events = Events::new(decode(stream::iter(bytes)), Cursor::default());
        assert!(matches!(events.next().await, Some(Ok(Event::Row(row))) if row.text() == "é😀"));
        assert!(events.next().await.is_none());
        assert_eq!(events.cursor().to_string(), "1:2");
    }

    #[tokio::test(start_paused = true)]
    async fn silence_ends_the_stream() {
        let mut events = Events::new(decode(stream::pending()), Cursor::default());
        assert!(events.next().await.unwrap().unwrap_err().is_transient());
        assert!(events.next().await.is_none());
    }
}
