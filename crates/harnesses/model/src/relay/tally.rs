//! Reads what a relayed call costs, and how it ends, out of its answer, in the format of any of the three APIs.

use std::num::NonZeroUsize;

use serde_json::Value;
use sse_core::{SseDecoder, SseEvent};

use super::outcome::Outcome;
use crate::estimate::{self, Traffic};
use crate::failure::Failure;
use crate::price::Tariff;
use crate::{Finish, Usage};

/// The usage in a larger event, or in a larger answer that is not streamed, goes unread, and the cost is estimated.
const READ_BYTES_MAX: NonZeroUsize = NonZeroUsize::new(16 << 20).unwrap();

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Cost {
    /// What the provider has reported since the last time.
    Reported(Usage),
    /// Tokens of a call whose usage never came, as when its caller hung up.
    Estimated { tokens: u64, nanodollars: Option<u64> },
}

enum Framing {
    Unknown,
    Events(SseDecoder),
    Json(Vec<u8>),
}

pub(crate) struct Tally {
    framing: Framing,
    outcome: Outcome,
    traffic: Traffic,
    tariff: Tariff,
    /// The sum of what `spend` has been told was reported.
    spent: Usage,
    has_ended: bool,
    /// Whether the finish was an early one or an error, which nothing overrules.
    is_cut_short: bool,
    /// Whether the cost is final, so that no estimate will be charged.
    is_settled: bool,
    spend: Box<dyn FnMut(Cost) + Send>,
    /// Called with the finish or the error, and again if a later event overrules that.
    pub ended: Box<dyn FnMut(Result<Finish, Failure>) + Send>,
}

impl Tally {
    pub fn new(request: &[u8], tariff: Tariff, spend: impl FnMut(Cost) + Send + 'static) -> Self {
        Self {
            framing: Framing::Unknown,
            outcome: Outcome::default(),
            traffic: Traffic { request_bytes: estimate::request_bytes(request), ..Traffic::default() },
            tariff,
            spent: Usage::default(),
            has_ended: false,
            is_cut_short: false,
            is_settled: false,
            spend: Box::new(spend),
            ended: Box::new(drop),
        }
    }

    /// The provider bills nothing for this call.
    pub fn waive(&mut self) {
        self.is_settled = true;
    }

    /// Whether the usage that closes an answer has come.
    pub fn is_whole(&self) -> bool {
        self.traffic.is_final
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
                        self.read_event(&event.event, &event.data);
                    }
                }
            }
        }
    }

    /// No more of the answer will come.
    pub fn end(&mut self) {
        // The last event may lack its blank line.
        self.feed(b"\n\n");
        if let Framing::Json(body) = std::mem::replace(&mut self.framing, Framing::Unknown) {
            match serde_json::from_slice(&body) {
                Ok(answer) => {
                    self.read(&answer);
                    self.finish(Ok(Finish::Complete));
                }
                Err(_) => self.traffic.reply_bytes = body.len(),
            }
            self.traffic.is_final = true;
        }
        self.finish(Err(Failure::Cut));
        self.charge_estimate();
    }

    /// Does nothing if the answer has ended already.
    fn finish(&mut self, ending: Result<Finish, Failure>) {
        if !std::mem::replace(&mut self.has_ended, true) {
            (self.ended)(ending);
        }
    }

    fn read_event(&mut self, name: &str, data: &str) {
        let event = serde_json::from_str::<Value>(data);
        match event {
            _ if name == "error" => self.finish(Err(Failure::Reported(event.unwrap_or_else(|_| data.into())))),
            Ok(event) => self.read(&event),
            Err(_) if data.trim() == "[DONE]" => self.finish(Ok(Finish::Complete)),
            Err(_) => self.traffic.reply_bytes += data.len(),
        }
    }

    fn read(&mut self, event: &Value) {
        if let Some(ending) = self.outcome.read(event).transpose().filter(|_| !self.is_cut_short) {
            // Some servers give a normal finish with every chunk, so a later chunk can overrule it.
            self.is_cut_short = !matches!(ending, Ok(Finish::Complete | Finish::Empty));
            self.has_ended = true;
            (self.ended)(ending);
        }
        self.read_usage(event);
    }

    fn charge_estimate(&mut self) {
        self.traffic.reply_bytes = self.traffic.reply_bytes.max(self.outcome.reply_bytes());
        let tokens = self.traffic.unreported_tokens();
        if !std::mem::replace(&mut self.is_settled, true) && tokens > 0 {
            let whole = self.tariff.nanodollars(&self.traffic.estimated());
            let nanodollars = whole.map(|whole| whole.saturating_sub(self.spent.nanodollars.unwrap_or(0)));
            (self.spend)(Cost::Estimated { tokens, nanodollars });
        }
    }

    fn read_usage(&mut self, event: &Value) {
        let closing = [&event["usage"], &event["response"]["usage"]].into_iter().find(|usage| usage.is_object());
        self.traffic.is_final |= closing.is_some() && self.has_ended;
        // `message_start` has the input alone.
        let Some(usage) = closing.or(event["message"].get("usage")) else { return };
        self.traffic.reported.read(usage);
        // The whole call is priced anew, since its size decides the rates of all its tokens.
        let total = self.tariff.usage(&self.traffic.reported);
        let raise = |spent: &mut u64, total: u64| total.saturating_sub(std::mem::replace(spent, total.max(*spent)));
        let more = Usage {
            prompt_tokens: raise(&mut self.spent.prompt_tokens, total.prompt_tokens),
            cached_tokens: raise(&mut self.spent.cached_tokens, total.cached_tokens),
            completion_tokens: raise(&mut self.spent.completion_tokens, total.completion_tokens),
            nanodollars: total.nanodollars.map(|total| raise(self.spent.nanodollars.get_or_insert(0), total)),
        };
        if (Usage { nanodollars: more.nanodollars.filter(|more| *more > 0), ..more }) != Usage::default() {
            (self.spend)(Cost::Reported(more));
        }
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        self.charge_estimate();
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
            let mut tally = Tally::new(&[0; 400], Tariff::Unknown, move |cost| spend.send(cost).unwrap());
            answer.as_bytes().chunks(size).for_each(|piece| tally.feed(piece));
            tally.end();
            drop(tally);
            spent.into_iter().collect::<Vec<_>>()
        };
        assert!((1..answer.len()).all(|size| in_pieces(size) == in_pieces(answer.len())));
        in_pieces(answer.len())
    }

    fn reported(prompt_tokens: u64, cached_tokens: u64, completion_tokens: u64) -> Cost {
        Cost::Reported(Usage { prompt_tokens, cached_tokens, completion_tokens, nanodollars: None })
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
        let chat = format!(r#"{{"choices":[{{"delta":{{"content":"{}"}}}}]}}"#, "x".repeat(40));
        let zeros = r#"{"usage":{"prompt_tokens":0,"completion_tokens":0}}"#;
        assert_eq!(
            costs(&format!("data: {chat}\n\ndata: {chat}\n\ndata: {zeros}\n\n")),
            [Cost::Estimated { tokens: 120, nanodollars: None }]
        );
        assert_eq!(costs(&chat.replace("delta", "message")), [Cost::Estimated { tokens: 110, nanodollars: None }]);
        let delta = format!(r#"{{"delta":{{"type":"text_delta","text":"{}"}}}}"#, "x".repeat(40));
        assert_eq!(
            costs(&format!("{MESSAGE_START}\n\ndata: {delta}\n\n")),
            [reported(105, 90, 1), Cost::Estimated { tokens: 9, nanodollars: None }]
        );
    }

    /// `None` for a failure.
    fn finish(events: &[&str]) -> Option<Finish> {
        let (tell, told) = mpsc::channel();
        let mut tally = Tally::new(b"", Tariff::Unknown, drop);
        tally.ended = Box::new(move |ending| tell.send(ending.ok()).unwrap());
        events.iter().for_each(|event| tally.feed(format!("data: {event}\n\n").as_bytes()));
        tally.end();
        told.try_iter().last().unwrap()
    }

    #[test]
    fn each_api_tells_how_its_reply_ended() {
        let chat = |reason| format!(r#"{{"choices":[{{"delta":{{}},"finish_reason":"{reason}"}}]}}"#);
        let said = r#"{"choices":[{"delta":{"content":"a"}}]}"#;
        assert_eq!(finish(&[said, &chat("stop"), "[DONE]"]), Some(Finish::Complete));
        assert_eq!(finish(&[said, &chat("length"), &chat("stop")]), Some(Finish::OutputLimit));
        assert_eq!(finish(&[&chat("stop"), "[DONE]"]), Some(Finish::Empty));
        assert_eq!(finish(&[said, r#"{"error":{"message":"oops"}}"#, "[DONE]"]), None);
        assert_eq!(finish(&[said]), None);

        let messages = |reason| format!(r#"{{"type":"message_delta","delta":{{"stop_reason":"{reason}"}}}}"#);
        let block = |kind| format!(r#"{{"type":"content_block_start","content_block":{{"type":"{kind}"}}}}"#);
        assert_eq!(finish(&[&block("tool_use"), &messages("tool_use")]), Some(Finish::Complete));
        assert_eq!(finish(&[&block("thinking"), &block("text"), &messages("end_turn")]), Some(Finish::Empty));
        assert_eq!(finish(&[&messages("refusal")]), Some(Finish::Refused));

        let item = |item| format!(r#"{{"type":"response.output_item.done","item":{item}}}"#);
        let completed = r#"{"type":"response.completed","response":{"error":null}}"#;
        let refusal = r#"{"type":"message","content":[{"type":"refusal","refusal":"no"}]}"#;
        let cut = r#"{"type":"response.incomplete","response":{"incomplete_details":{"reason":"max_output_tokens"}}}"#;
        assert_eq!(finish(&[&item(r#"{"type":"function_call"}"#), completed]), Some(Finish::Complete));
        assert_eq!(finish(&[&item(r#"{"type":"reasoning"}"#), completed]), Some(Finish::Empty));
        assert_eq!(finish(&[&item(refusal), completed]), Some(Finish::Refused));
        assert_eq!(finish(&[cut]), Some(Finish::OutputLimit));
    }
}
