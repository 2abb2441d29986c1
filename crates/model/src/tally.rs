//! Reads what a relayed call costs out of its answer, in the format of any of the three APIs.

use std::num::NonZeroUsize;

use serde::Deserialize;
use serde_json::Value;
use sse_core::{SseDecoder, SseEvent};

use crate::Usage;

/// The usage in a larger event, or in a larger answer that is not streamed, goes unread, and the cost is estimated.
const READ_BYTES_MAX: NonZeroUsize = NonZeroUsize::new(16 << 20).unwrap();

const BYTES_PER_TOKEN: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Cost {
    /// What the provider has reported since the last time.
    Reported(Usage),
    /// Tokens of a call whose usage never came, as when its caller hung up.
    Estimated(u64),
}

enum Framing {
    Unknown,
    Events(SseDecoder),
    Json(Vec<u8>),
}

pub(crate) struct Tally {
    framing: Framing,
    request_bytes: usize,
    events: u64,
    reported: Usage,
    whole: bool,
    spend: Box<dyn FnMut(Cost) + Send>,
    /// Told of an error that comes inside the stream.
    pub fail: Box<dyn FnMut(Value) + Send>,
}

#[derive(Deserialize)]
struct Carrier {
    usage: Option<Counts>,
    /// In `message_start`, with the input alone.
    message: Option<Box<Carrier>>,
    response: Option<Box<Carrier>>,
}

/// Running totals.
#[derive(Deserialize)]
struct Counts {
    input_tokens: Option<u64>,
    prompt_tokens: Option<u64>,
    output_tokens: Option<u64>,
    completion_tokens: Option<u64>,
    /// These two are the Messages API's, and are not part of its `input_tokens`.
    cache_creation_input_tokens: Option<u64>,
    cache_read_input_tokens: Option<u64>,
    input_tokens_details: Option<Details>,
    prompt_tokens_details: Option<Details>,
}

#[derive(Deserialize)]
struct Details {
    cached_tokens: Option<u64>,
}

impl Tally {
    pub fn new(request_bytes: usize, spend: impl FnMut(Cost) + Send + 'static) -> Self {
        let (framing, reported) = (Framing::Unknown, Usage::default());
        Self { framing, request_bytes, events: 0, reported, whole: false, spend: Box::new(spend), fail: Box::new(drop) }
    }

    /// The provider did no work.
    pub fn waive(&mut self) {
        self.whole = true;
    }

    /// Whether the usage that closes an answer has come.
    pub fn is_whole(&self) -> bool {
        self.whole
    }

    pub fn feed(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            match &mut self.framing {
                Framing::Unknown => {
                    bytes = bytes.trim_ascii_start();
                    self.framing = match bytes.first() {
                        None => Framing::Unknown,
                        Some(b'{') => Framing::Json(Vec::new()),
                        Some(_) => Framing::Events(SseDecoder::with_limit(READ_BYTES_MAX)),
                    };
                }
                Framing::Json(body) => return body.extend(bytes.iter().take(READ_BYTES_MAX.get() - body.len())),
                Framing::Events(decoder) => {
                    if let Some(Ok(SseEvent::Message(event))) = decoder.next(&mut bytes) {
                        self.events += 1;
                        if matches!(&*event.event, "error" | "response.failed") {
                            let mut data: Value = serde_json::from_str(&event.data).unwrap_or_default();
                            (self.fail)(data.get_mut("response").map(Value::take).unwrap_or(data));
                        }
                        if event.data.contains("\"usage\"") {
                            self.read(event.data.as_bytes());
                        }
                    }
                }
            }
        }
    }

    pub fn end(&mut self) {
        if let Framing::Json(body) = std::mem::replace(&mut self.framing, Framing::Unknown) {
            self.read(&body);
        }
    }

    fn read(&mut self, json: &[u8]) {
        let Ok(Carrier { usage, message, response }) = serde_json::from_slice(json) else { return };
        let closing = usage.or(response.and_then(|response| response.usage));
        self.whole |= closing.is_some();
        let Some(counts) = closing.or(message.and_then(|message| message.usage)) else { return };
        let apart = [counts.cache_creation_input_tokens, counts.cache_read_input_tokens].into_iter().flatten();
        let input = apart.fold(counts.input_tokens.or(counts.prompt_tokens).unwrap_or(0), u64::saturating_add);
        let details = counts.input_tokens_details.or(counts.prompt_tokens_details);
        let cached = counts.cache_read_input_tokens.or(details.and_then(|details| details.cached_tokens));
        let raise = |known: &mut u64, total: Option<u64>| {
            let total = total.unwrap_or(0).max(*known);
            total - std::mem::replace(known, total)
        };
        let more = Usage {
            prompt_tokens: raise(&mut self.reported.prompt_tokens, Some(input)),
            cached_tokens: raise(&mut self.reported.cached_tokens, cached),
            completion_tokens: raise(
                &mut self.reported.completion_tokens,
                counts.output_tokens.or(counts.completion_tokens),
            ),
        };
        if more != Usage::default() {
            (self.spend)(Cost::Reported(more));
        }
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        let unread_input = if self.reported.prompt_tokens == 0 { self.request_bytes / BYTES_PER_TOKEN } else { 0 };
        let tokens = unread_input as u64 + self.events;
        if !self.whole && tokens > 0 {
            (self.spend)(Cost::Estimated(tokens));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    /// Of a request of 400 bytes, with the answer cut into pieces of every size.
    fn costs(answer: &str) -> Vec<Cost> {
        let in_pieces = |size| {
            let (spend, spent) = mpsc::channel();
            let mut tally = Tally::new(400, move |cost| spend.send(cost).unwrap());
            answer.as_bytes().chunks(size).for_each(|piece| tally.feed(piece));
            tally.end();
            drop(tally);
            spent.into_iter().collect::<Vec<_>>()
        };
        assert!((1..answer.len()).all(|size| in_pieces(size) == in_pieces(answer.len())));
        in_pieces(answer.len())
    }

    fn reported(prompt_tokens: u64, cached_tokens: u64, completion_tokens: u64) -> Cost {
        Cost::Reported(Usage { prompt_tokens, cached_tokens, completion_tokens })
    }

    const MESSAGE_START: &str = r#"data: {"message":{"usage":{"input_tokens":5,"cache_read_input_tokens":90,"cache_creation_input_tokens":10,"output_tokens":1}}}"#;

    #[test]
    fn each_api_reports_its_usage_once() {
        let messages = format!("{MESSAGE_START}\n\ndata: {}\n\n", r#"{"usage":{"output_tokens":7}}"#);
        assert_eq!(costs(&messages), [reported(105, 90, 1), reported(0, 0, 6)]);
        let chat = r#"{"usage":{"prompt_tokens":9,"completion_tokens":2,"prompt_tokens_details":{"cached_tokens":4}}}"#;
        assert_eq!(
            costs(&format!("data: {{\"usage\":null}}\r\n\r\ndata: {chat}\r\n\r\ndata: [DONE]\r\n\r\n")),
            [reported(9, 4, 2)]
        );
        assert_eq!(costs(&format!("\n{chat}")), [reported(9, 4, 2)]);
        let done =
            r#"{"response":{"usage":{"input_tokens":9,"output_tokens":2,"input_tokens_details":{"cached_tokens":4}}}}"#;
        assert_eq!(costs(&format!("event: response.completed\ndata: {done}\n\n")), [reported(9, 4, 2)]);
    }

    #[test]
    fn a_call_whose_usage_never_comes_is_not_free() {
        assert_eq!(costs("data: {}\n\ndata: {}\n\n"), [Cost::Estimated(102)]);
        assert_eq!(costs(&format!("{MESSAGE_START}\n\ndata: {{}}\n\n")), [reported(105, 90, 1), Cost::Estimated(2)]);
    }
}
