//! Turns the bytes of a response into events and a reply. No I/O or clock.

use std::mem;
use std::num::NonZeroUsize;

use serde_json::{Value, json};
use sse_core::{SseDecoder, SseEvent};

use crate::endpoint::Api;
use crate::estimate::Traffic;
use crate::failure::{Failure, has_error};
use crate::progress::{Progress, within};
use crate::{Event, Message, Reply, anthropic, openai};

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

enum Format {
    Anthropic(anthropic::Parser),
    OpenAi(openai::Parser),
}

pub(crate) struct Decoder {
    framing: Framing,
    format: Format,
    progress: Progress,
}

impl Decoder {
    pub fn new(api: Api, history: &[Message<'_>]) -> Self {
        let format = match api {
            Api::Anthropic => Format::Anthropic(anthropic::Parser::default()),
            Api::OpenAi => Format::OpenAi(openai::Parser::default()),
        };
        Self { framing: Framing::Unknown, format, progress: Progress::after(history) }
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
        let reported = self.progress.usage.unwrap_or_default();
        Traffic {
            request_bytes,
            reply_bytes: self.reply_bytes(),
            reported,
            is_final: self.has_stopped() || self.is_over(),
        }
    }

    pub fn into_reply(mut self) -> Reply {
        let parts = match self.format {
            Format::Anthropic(parser) => parser.into_parts(&mut self.progress),
            Format::OpenAi(parser) => parser.into_parts(&mut self.progress),
        };
        self.progress.into_reply(parts)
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
        match &mut self.format {
            Format::Anthropic(parser) => parser.event(name, &value, &mut self.progress),
            Format::OpenAi(parser) => parser.chunk(&value, &mut self.progress),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Part;

    const CHAT: &str = include_str!("../tests/fixtures/llama-cpp-chat-completions.sse");
    const MESSAGES: &str = include_str!("../tests/fixtures/llama-cpp-messages.sse");

    fn decode<'a>(api: Api, pieces: impl IntoIterator<Item = &'a [u8]>) -> Result<Reply, Failure> {
        let mut decoder = Decoder::new(api, &[]);
        pieces.into_iter().try_for_each(|piece| decoder.feed(piece))?;
        decoder.end(Failure::Cut)?;
        Ok(decoder.into_reply())
    }

    /// The recordings with characters of several bytes in them, in each framing that servers use.
    fn variants() -> impl Iterator<Item = (Api, String)> {
        [(Api::OpenAi, CHAT), (Api::Anthropic, MESSAGES)].into_iter().flat_map(|(api, recording)| {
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
            .map(|variant| (api, variant))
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
        for (api, stream) in variants() {
            check(decode(api, stream.as_bytes().chunks(1)));
        }
    }

    #[test]
    fn a_stream_may_be_split_at_random() {
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            for (api, stream) in variants() {
                let mut rest = stream.as_bytes();
                check(decode(
                    api,
                    std::iter::from_fn(|| rest.split_off(..random.usize(1..400).min(rest.len().max(1)))),
                ));
            }
        }
    }

    #[test]
    fn a_stream_that_ends_anywhere_before_its_finish_reason_is_cut() {
        let recordings =
            [(Api::OpenAi, CHAT, r#""finish_reason":"tool_calls""#), (Api::Anthropic, MESSAGES, "message_delta")];
        for (api, stream, finish) in recordings {
            for end in 0..stream.find(finish).unwrap() {
                assert!(matches!(decode(api, [&stream.as_bytes()[..end]]), Err(Failure::Cut)), "{api:?} at {end}");
            }
        }
    }

    #[test]
    fn a_damaged_stream_gives_an_error_or_calls_that_can_be_answered() {
        for seed in 0..2000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (api, stream) = random.choice([(Api::OpenAi, CHAT), (Api::Anthropic, MESSAGES)]).unwrap();
            let mut bytes = stream.as_bytes().to_vec();
            let from = random.usize(..bytes.len());
            let to = random.usize(..bytes.len());
            bytes.drain(from..to.max(from));
            bytes.insert(random.usize(..bytes.len()), random.u8(..));
            for part in decode(api, [&bytes[..]]).map(|reply| reply.parts).unwrap_or_default() {
                assert!(!matches!(part, Part::ToolCall(call) if call.id.is_empty() || call.name.is_empty()), "{seed}");
            }
        }
    }

    #[test]
    fn an_event_and_a_whole_answer_are_bounded() {
        let filler = [b'x'; 1 << 16];
        for start in ["data: {\"a\":\"", "{\"a\":\""] {
            let endless = std::iter::once(start.as_bytes()).chain(std::iter::repeat(&filler[..]));
            assert!(matches!(decode(Api::OpenAi, endless), Err(Failure::TooLarge { what: EVENT_BYTES, .. })));
        }
    }

    #[test]
    fn no_part_of_a_reply_grows_for_ever() {
        let long = "x".repeat(1 << 18);
        let chat = |delta| (Api::OpenAi, json!({"choices": [{"delta": delta}]}));
        let messages = |event| (Api::Anthropic, event);
        for (api, event) in [
            chat(json!({"content": long})),
            chat(json!({"tool_calls": [{"function": {"arguments": long}}]})),
            chat(json!({"tool_calls": [{"function": {"name": "a", "arguments": "{}"}}]})),
            chat(json!({"reasoning_details": [{"type": "reasoning.encrypted"}]})),
            messages(json!({"type": "content_block_start", "content_block": {"type": "text"}})),
            messages(json!({"type": "content_block_delta", "delta": {"type": "signature_delta", "signature": long}})),
        ] {
            let event = format!("data: {event}\n\n");
            assert!(matches!(decode(api, std::iter::repeat(event.as_bytes())), Err(Failure::TooLarge { .. })));
        }
    }
}
