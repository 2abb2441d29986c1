//! The data of server-sent events, byte for byte and in bounded memory. Other fields play no part.

use std::mem;

use towline_wire::Failure;

use super::failure;
use crate::protocol::CHUNK_BYTES_MAX;

/// Room beside a chunk for the name of its field and its line's end.
const FRAMING_BYTES: usize = 16;

#[derive(Default)]
pub struct Parser {
    line: Vec<u8>,
    data: Vec<u8>,
    /// An LF that comes next belongs to the line end before it.
    after_carriage_return: bool,
}

impl Parser {
    /// Consumes `unread` up to the end of the next event that has data.
    pub fn next(&mut self, unread: &mut &[u8]) -> Result<Option<Vec<u8>>, Failure> {
        let too_large = || failure(format!("sent a chunk of over {} MiB", CHUNK_BYTES_MAX >> 20));
        while !unread.is_empty() {
            if mem::take(&mut self.after_carriage_return) {
                *unread = unread.strip_prefix(b"\n").unwrap_or(unread);
            }
            let (text, rest) = unread.split_at(memchr::memchr2(b'\r', b'\n', unread).unwrap_or(unread.len()));
            self.line.extend_from_slice(text);
            if self.line.len() + self.data.len() > CHUNK_BYTES_MAX + FRAMING_BYTES {
                return Err(too_large());
            }
            *unread = rest.get(1..).unwrap_or_default();
            let Some(&line_end) = rest.first() else { break };
            self.after_carriage_return = line_end == b'\r';

            let line = mem::take(&mut self.line);
            if let Some(value) = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).strip_prefix(b"data:") {
                self.data.extend_from_slice(value.strip_prefix(b" ").unwrap_or(value));
                self.data.push(b'\n');
            } else if line.is_empty() {
                let mut data = mem::take(&mut self.data);
                data.pop();
                if !data.is_empty() {
                    return if data.len() > CHUNK_BYTES_MAX { Err(too_large()) } else { Ok(Some(data)) };
                }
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
            let (mut parser, mut events) = (Parser::default(), Vec::new());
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
        assert!(Parser::default().next(&mut &vec![b'x'; 2 * CHUNK_BYTES_MAX][..]).is_err());
    }
}
