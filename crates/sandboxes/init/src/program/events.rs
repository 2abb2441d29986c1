//! The chunks in a program's server-sent events. Only the events' data plays a part.

use std::num::NonZeroUsize;

use sse_core::{SseDecoder, SseEvent};
use towline_wire::Failure;

use super::failure;
use towline_link::protocol::CHUNK_BYTES_MAX;

pub struct Parser(SseDecoder);

impl Default for Parser {
    fn default() -> Self {
        Self(SseDecoder::with_limit(const { NonZeroUsize::new(CHUNK_BYTES_MAX).unwrap() }))
    }
}

impl Parser {
    /// Consumes `unread` up to the end of the next event that has data.
    pub fn next(&mut self, unread: &mut &[u8]) -> Result<Option<Vec<u8>>, Failure> {
        while let Some(event) = self.0.next(unread) {
            match event {
                // Bytes that are not UTF-8 grow as they are replaced.
                Ok(SseEvent::Message(message)) if (1..=CHUNK_BYTES_MAX).contains(&message.data.len()) => {
                    return Ok(Some(message.data.into_bytes()));
                }
                Ok(SseEvent::Message(message)) if message.data.is_empty() => {}
                Ok(SseEvent::Retry(_)) => {}
                _ => return Err(failure(format!("sent a chunk of over {} MiB", CHUNK_BYTES_MAX >> 20))),
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_are_the_same_wherever_the_stream_is_split() {
        let stream = b"\xef\xbb\xbfdata: a\r\n\r\n: ping\n\nevent: x\ndata:b\r\ndata:  c\r\rdata:\n\ndata: d\n\n";
        for size in 1..=stream.len() {
            let mut parser = Parser::default();
            let mut events = Vec::new();
            for mut piece in stream.chunks(size) {
                while let Some(data) = parser.next(&mut piece).unwrap() {
                    events.push(String::from_utf8(data).unwrap());
                }
            }
            assert_eq!(events, ["a", "b\n c", "d"], "in pieces of {size}");
        }
    }

    #[test]
    fn a_line_without_end_is_refused() {
        assert!(Parser::default().next(&mut format!("data: {}", "x".repeat(2 * CHUNK_BYTES_MAX)).as_bytes()).is_err());
    }
}
