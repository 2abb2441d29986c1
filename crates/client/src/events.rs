//! An agent's event stream.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::{fmt, io, mem};

use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, stream};
use serde::Serialize;
use tokio_util::codec::{FramedRead, LinesCodec, LinesCodecError};
use tokio_util::io::StreamReader;
use towline_wire::api::{Agent, Cursor, Delta, Row};

use crate::{Error, Result};

/// The server sends a comment every 15 s, so a stream that is silent for this long is dead.
const SILENCE_MAX: Duration = Duration::from_secs(50);
/// One event, which is at most one row.
const EVENT_BYTES_MAX: usize = 256 << 20;

/// Serializes as `{"event": name, "data": …}`, with the names and the data of the stream itself.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "event", content = "data", rename_all = "lowercase")]
#[non_exhaustive]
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
    lines: BoxStream<'static, Result<String, LinesCodecError>>,
    fields: Fields,
    cursor: Cursor,
}

#[derive(Default)]
struct Fields {
    name: String,
    data: String,
    id: Option<Cursor>,
}

impl Events {
    pub(crate) fn new(body: impl Stream<Item = io::Result<Bytes>> + Send + 'static, cursor: Cursor) -> Self {
        let body = stream::try_unfold(body.boxed(), async |mut body| {
            let piece = tokio::time::timeout(SILENCE_MAX, body.next()).await?.transpose()?;
            io::Result::Ok(piece.map(|piece| (piece, body)))
        });
        // The SSE crates scan a line again for each piece of it that arrives, and a row can be megabytes.
        let lines = FramedRead::new(StreamReader::new(body), LinesCodec::new_with_max_length(EVENT_BYTES_MAX));
        Self { lines: lines.boxed(), fields: Fields::default(), cursor }
    }

    /// Covers exactly the events that this stream has yielded.
    pub fn cursor(&self) -> Cursor {
        self.cursor
    }

    fn take_line(&mut self, line: &str) -> Result<Option<Event>> {
        if line.is_empty() {
            return self.take_event();
        }
        let (field, value) = line.split_once(':').unwrap_or((line, ""));
        match field {
            "event" => self.fields.name = value.trim().into(),
            "id" => self.fields.id = Some(value.trim().parse().map_err(Error::unexpected)?),
            "data" if self.fields.data.len() > EVENT_BYTES_MAX => return Err(Error::unexpected("an endless event")),
            "data" => self.fields.data.extend([value, "\n"]),
            _ => {}
        }
        Ok(None)
    }

    fn take_event(&mut self) -> Result<Option<Event>> {
        let Fields { name, data, id } = mem::take(&mut self.fields);
        let event = match name.as_str() {
            "row" => Some(serde_json::from_str(&data).map(Event::Row)),
            "delta" => Some(serde_json::from_str(&data).map(Event::Delta)),
            "status" => Some(serde_json::from_str(&data).map(Event::Status)),
            _ => None,
        };
        let event = event.transpose().map_err(Error::unexpected)?;
        self.cursor = id.unwrap_or(self.cursor);
        Ok(event)
    }
}

impl Stream for Events {
    type Item = Result<Event>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        while let Some(line) = ready!(self.lines.poll_next_unpin(context)) {
            let line = line.map_err(|error| match error {
                LinesCodecError::Io(error) => Error::lost(error),
                LinesCodecError::MaxLineLengthExceeded => Error::unexpected("an endless event"),
            });
            if let Some(event) = line.and_then(|line| self.take_line(&line)).transpose() {
                if event.is_err() {
                    self.lines = stream::empty().boxed();
                }
                return Poll::Ready(Some(event));
            }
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
