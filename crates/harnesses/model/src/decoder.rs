//! Turns the bytes of a response into events and a reply. No I/O or clock.

use std::mem;
use std::num::NonZeroUsize;

use serde_json::{Value, json};
use sse_core::{SseDecoder, SseEvent};

use crate::estimate::Traffic;
use crate::failure::{Failure, has_error};
use crate::price::Tariff;
use crate::progress::{Progress, within};
use crate::{Event, Format, Message, Reply, anthropic, openai, responses};

/// One event of a stream, or an answer that is not streamed.
const EVENT_BYTES_MAX: NonZeroUsize = NonZeroUsize::new(8 << 20).unwrap();
const EVENT_BYTES: &str = "bytes in one event";
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Detected from the first byte that is not blank, since servers mislabel their bodies.
enum Framing {
    Unknown,
    Events(SseDecoder),
    Json(Vec<u8>),
}

enum Parser {
    Messages(anthropic::Parser),
    ChatCompletions(openai::Parser),
    Responses(responses::Parser),
}

pub(crate) struct Decoder {
    framing: Framing,
    parser: Parser,
    progress: Progress,
}

impl Decoder {
    /// `shows_updates` says that the text of a thinking block is a progress update.
    pub fn new(format: Format, shows_updates: bool, history: &[Message<'_>]) -> Self {
        let parser = match format {
            Format::Messages => Parser::Messages(anthropic::Parser::new(shows_updates)),
            Format::ChatCompletions => Parser::ChatCompletions(openai::Parser::default()),
            Format::Responses => Parser::Responses(responses::Parser::default()),
        };
        Self { framing: Framing::Unknown, parser, progress: Progress::after(history) }
    }

    pub fn feed(&mut self, mut bytes: &[u8]) -> Result<(), Failure> {
        while !bytes.is_empty() && !self.is_over() {
            match &mut self.framing {
                Framing::Unknown => match bytes[0] {
                    byte if byte.is_ascii_whitespace() || BYTE_ORDER_MARK.contains(&byte) => bytes = &bytes[1..],
                    b'<' => return Err(Failure::WebPage),
                    b'{' => self.framing = Framing::Json(Vec::new()),
                    _ => self.framing = Framing::Events(SseDecoder::with_limit(EVENT_BYTES_MAX)),
                },
                Framing::Json(body) => {
                    within(body.len() + bytes.len(), EVENT_BYTES_MAX.get(), EVENT_BYTES)?;
                    body.extend_from_slice(mem::take(&mut bytes));
                }
                Framing::Events(events) => match events.next(&mut bytes) {
                    Some(Ok(SseEvent::Message(event))) => self.data(&event.event, &event.data)?,
                    Some(Err(_)) => return Err(Failure::TooLarge { what: EVENT_BYTES, limit: EVENT_BYTES_MAX.get() }),
                    Some(Ok(SseEvent::Retry(_))) | None => {}
                },
            }
        }
        Ok(())
    }

    /// No more bytes will come, for the reason `why`. That is a failure only if the reply is not whole.
    pub fn end(&mut self, why: Failure) -> Result<(), Failure> {
        let rest = match &mut self.framing {
            Framing::Json(body) => {
                let body = mem::take(body);
                self.data("message", &String::from_utf8_lossy(&body))
            }
            // The last event may lack its blank line.
            _ => self.feed(b"\n\n"),
        };
        match rest {
            Ok(()) | Err(Failure::Malformed(_)) if self.has_stopped() || self.is_over() => Ok(()),
            Ok(()) | Err(Failure::Malformed(_)) => Err(why),
            Err(failure) => Err(failure),
        }
    }

    pub fn next_event(&mut self) -> Option<Event> {
        self.progress.events.pop_front()
    }

    pub fn has_stopped(&self) -> bool {
        self.progress.stop.is_some()
    }

    pub fn is_over(&self) -> bool {
        self.progress.over
    }

    pub fn reply_bytes(&self) -> usize {
        self.progress.bytes()
    }

    pub fn traffic(&self, request_bytes: usize) -> Traffic {
        Traffic {
            request_bytes,
            reply_bytes: self.reply_bytes(),
            reported: self.progress.counts,
            is_final: self.has_stopped() || self.is_over(),
        }
    }

    pub fn into_reply(mut self, tariff: &Tariff) -> Reply {
        let parts = match self.parser {
            Parser::Messages(parser) => parser.into_parts(&mut self.progress),
            Parser::ChatCompletions(parser) => parser.into_parts(&mut self.progress),
            Parser::Responses(parser) => parser.into_parts(&mut self.progress),
        };
        self.progress.into_reply(parts, tariff)
    }

    /// Reads one event's data, which holds several values if the server left out the blank lines between them.
    fn data(&mut self, name: &str, mut data: &str) -> Result<(), Failure> {
        if name == "error" {
            return Err(Failure::Reported(serde_json::from_str(data).unwrap_or_else(|_| json!(data))));
        }
        while !self.is_over() {
            data = data.trim_start();
            if !data.starts_with('{') {
                self.progress.over = data.starts_with("[DONE]");
                break;
            }
            let mut values = serde_json::Deserializer::from_str(data).into_iter();
            let Some(value) = values.next() else { break };
            self.value(name, value.map_err(Failure::Malformed)?)?;
            data = &data[values.byte_offset()..];
        }
        Ok(())
    }

    fn value(&mut self, name: &str, value: Value) -> Result<(), Failure> {
        if has_error(&value) {
            return Err(Failure::Reported(value));
        }
        match &mut self.parser {
            Parser::Messages(parser) => parser.event(name, &value, &mut self.progress),
            Parser::ChatCompletions(parser) => parser.chunk(&value, &mut self.progress),
            Parser::Responses(parser) => parser.event(name, &value, &mut self.progress),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Part;

    const CHAT: &str = include_str!("../tests/fixtures/llama-cpp-chat-completions.sse");
    const MESSAGES: &str = include_str!("../tests/fixtures/llama-cpp-messages.sse");
    const RESPONSES: &str = include_str!("../tests/fixtures/llama-cpp-responses.sse");
    const RECORDINGS: [(Format, &str); 3] =
        [(Format::ChatCompletions, CHAT), (Format::Messages, MESSAGES), (Format::Responses, RESPONSES)];

    fn decode<'a>(format: Format, pieces: impl IntoIterator<Item = &'a [u8]>) -> Result<Reply, Failure> {
        let mut decoder = Decoder::new(format, false, &[]);
        pieces.into_iter().try_for_each(|piece| decoder.feed(piece))?;
        decoder.end(Failure::Cut)?;
        Ok(decoder.into_reply(&Tariff::Unknown))
    }

    /// The recordings with characters of several bytes in them, in each framing that servers use.
    fn variants() -> impl Iterator<Item = (Format, String)> {
        RECORDINGS.into_iter().flat_map(|(format, recording)| {
            let stream = recording.replace("tmp", "tmp/é🦀");
            [
                format!("\u{feff}{stream}"),
                stream.replace('\n', "\r\n"),
                stream.replace('\n', "\r"),
                stream.replace("\n\n", "\n\n: alive\n\nevent: ping\ndata: alive\n\n"),
                stream.replace("data: ", "data:"),
                stream.replace("\n\n", "\n"),
                stream.trim_end().into(),
            ]
            .map(|variant| (format, variant))
        })
    }

    #[track_caller]
    fn check(reply: Result<Reply, Failure>) {
        let parts = reply.unwrap().parts;
        let [Part::ToolCall(call)] = &parts[..] else { panic!("{parts:?}") };
        assert_eq!((&*call.name, &*call.arguments), ("bash", r#"{"command": "ls /tmp/é🦀"}"#));
    }

    #[test]
    fn a_stream_may_be_split_at_every_byte() {
        for (format, stream) in variants() {
            check(decode(format, stream.as_bytes().chunks(1)));
        }
    }

    #[test]
    fn a_stream_may_be_split_at_random() {
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            for (format, stream) in variants() {
                let mut rest = stream.as_bytes();
                check(decode(
                    format,
                    std::iter::from_fn(|| rest.split_off(..random.usize(1..400).min(rest.len().max(1)))),
                ));
            }
        }
    }

    #[test]
    fn a_stream_that_ends_anywhere_before_its_finish_reason_is_cut() {
        let recordings = [
            (Format::ChatCompletions, CHAT, r#""finish_reason":"tool_calls""#),
            (Format::Messages, MESSAGES, "message_delta"),
            (Format::Responses, RESPONSES, "response.completed"),
        ];
        for (format, stream, finish) in recordings {
            for end in 0..stream.find(finish).unwrap() {
                assert!(
                    matches!(decode(format, [&stream.as_bytes()[..end]]), Err(Failure::Cut)),
                    "{format:?} at {end}"
                );
            }
        }
    }

    #[test]
    fn a_damaged_stream_gives_an_error_or_calls_that_can_be_answered() {
        for seed in 0..2000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (format, stream) = random.choice(RECORDINGS).unwrap();
            let mut bytes = stream.as_bytes().to_vec();
            let from = random.usize(..bytes.len());
            let to = random.usize(..bytes.len());
            bytes.drain(from..to.max(from));
            bytes.insert(random.usize(..bytes.len()), random.u8(..));
            for part in decode(format, [&bytes[..]]).map(|reply| reply.parts).unwrap_or_default() {
                assert!(!matches!(part, Part::ToolCall(call) if call.id.is_empty() || call.name.is_empty()), "{seed}");
            }
        }
    }

    #[test]
    fn an_event_and_a_whole_answer_are_bounded() {
        let filler = [b'x'; 1 << 16];
        for start in ["data: {\"a\":\"", "{\"a\":\""] {
            let endless = std::iter::once(start.as_bytes()).chain(std::iter::repeat(&filler[..]));
            assert!(matches!(
                decode(Format::ChatCompletions, endless),
                Err(Failure::TooLarge { what: EVENT_BYTES, .. })
            ));
        }
    }

    #[test]
    fn no_part_of_a_reply_grows_for_ever() {
        let long = "x".repeat(1 << 18);
        let chat = |delta| (Format::ChatCompletions, json!({"choices": [{"delta": delta}]}));
        let messages = |event| (Format::Messages, event);
        let responses = |event| (Format::Responses, event);
        for (format, event) in [
            chat(json!({"content": long})),
            chat(json!({"tool_calls": [{"function": {"arguments": long}}]})),
            chat(json!({"tool_calls": [{"function": {"name": "a", "arguments": "{}"}}]})),
            chat(json!({"reasoning_details": [{"type": "reasoning.encrypted"}]})),
            responses(json!({"type": "response.output_item.added", "item": {"type": "message"}})),
            responses(json!({"type": "response.custom_tool_call_input.delta", "delta": long})),
            responses(
                json!({"type": "response.output_item.done", "item": {"type": "reasoning", "encrypted_content": long}}),
            ),
            messages(json!({"type": "content_block_start", "content_block": {"type": "text"}})),
            messages(json!({"type": "content_block_delta", "delta": {"type": "signature_delta", "signature": long}})),
        ] {
            let event = format!("data: {event}\n\n");
            assert!(matches!(decode(format, std::iter::repeat(event.as_bytes())), Err(Failure::TooLarge { .. })));
        }
    }
}
