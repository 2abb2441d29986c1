//! Gathers a guest's chunks into records, and bounds them. No I/O.

use std::collections::{HashMap, HashSet};

use serde::de::IgnoredAny;
use serde_json::Value;
use tokio::time::Instant;
use towline_model::{Part, ToolCall};
use towline_wire::{Chunk, Content};

use crate::{Fragment, GuestEvent, Record, ToolResult};

/// What one turn may write into the transcript. Each record counts as at least `RECORD_BYTES_MIN`.
const TURN_BYTES_MAX: usize = 128 << 20;
const RECORD_BYTES_MIN: usize = 1 << 10;

/// Text that has streamed on for this long begins a new part, so that no part is written again and again.
const OUTPUT_BYTES_MAX: usize = 256 << 10;

const ARGUMENTS_BYTES_MAX: usize = 4 << 20;
const NAME_BYTES_MAX: usize = 256;
const OPEN_CALLS_MAX: usize = 256;

/// Longer results and notices are cut.
const RESULT_BYTES_MAX: usize = 64 << 10;

/// How much of a turn's last text is kept for a recap.
const ANSWER_BYTES_MAX: usize = 4 << 10;

#[derive(Default)]
pub(super) struct RecordBuilder {
    pub records: Vec<Record>,
    /// What has come since the last record of output. Only the last can be a call.
    parts: Vec<Part>,
    part_bytes: usize,
    open_calls: HashMap<String, Instant>,
    ended_calls: HashSet<String>,
    turn_bytes: usize,
    pub answer: String,
    /// The steps (rounds of tool calls) that have ended since the guest last took a message.
    pub steps: u32,
}

fn cut(text: &str, bytes_max: usize) -> String {
    match &text[..text.floor_char_boundary(bytes_max)] {
        head if head.len() < text.len() => format!("{head}…"),
        whole => whole.into(),
    }
}

fn message_text(message: &Value) -> String {
    let text = [message, &message["error"], &message["message"]].into_iter().find_map(Value::as_str);
    cut(&text.map_or_else(|| message.to_string(), str::to_owned), RESULT_BYTES_MAX)
}

impl RecordBuilder {
    /// The error says what the guest did wrong. Kinds of chunk that a transcript has no place for are passed over.
    pub fn push_chunk(&mut self, chunk: Chunk) -> Result<(), String> {
        match chunk {
            Chunk::AssistantTextContent { text } => self.stream(Fragment::Text, text),
            Chunk::AssistantRefusal { text } => self.stream(Fragment::Refusal, text),
            Chunk::AssistantReasoning { text } => self.stream(Fragment::Reasoning, text),
            Chunk::AssistantToolCall { id, name, arguments } => self.call(id, &name, &arguments.unwrap_or_default()),
            Chunk::ToolResponse { id, content, structured_content, is_error } => {
                self.flush()?;
                let Some(began) = self.open_calls.remove(&id) else { return Ok(()) };
                self.steps += u32::from(self.open_calls.is_empty());
                self.ended_calls.insert(id.clone());
                let texts = content
                    .iter()
                    .filter_map(|block| if let Content::Text { text } = block { Some(&**text) } else { None });
                let result = ToolResult {
                    pictures: Vec::new(),
                    text: cut(&texts.collect::<Vec<_>>().join("\n"), RESULT_BYTES_MAX),
                    exit_code: structured_content.and_then(|content| content["exitCode"].as_i64()?.try_into().ok()),
                    is_error: is_error == Some(true),
                    milliseconds: began.elapsed().as_millis() as u64,
                };
                self.add(result.text.len(), GuestEvent::Result { id, result })
            }
            Chunk::Notification { is_fatal: true, message } => Err(format!("failed: {}", message_text(&message))),
            Chunk::Notification { message, .. } if message["kind"] == "retry" && message["discard"] == true => {
                self.parts.clear();
                self.part_bytes = 0;
                self.records.push(Record::Retry { cause: None, discard: true });
                self.count(RECORD_BYTES_MIN)
            }
            Chunk::Notification { message, .. } => {
                let text = message_text(&message);
                self.flush()?;
                self.add(text.len(), GuestEvent::Notice(text))
            }
            Chunk::Other(chunk) if !is_unknown_type(&chunk) => {
                Err(format!("sent a chunk that is not valid: {}", cut(&chunk.to_string(), NAME_BYTES_MAX)))
            }
            _ => Ok(()),
        }
    }

    /// Whether all of `calls` have ended since this was last asked, and no call runs. A model may use an id again.
    pub fn take_ended(&mut self, calls: &[String]) -> bool {
        let ended = std::mem::take(&mut self.ended_calls);
        self.open_calls.is_empty() && calls.iter().all(|id| ended.contains(id))
    }

    fn count(&mut self, bytes: usize) -> Result<(), String> {
        self.turn_bytes += bytes;
        let too_much = || format!("wrote over {} MiB in one turn: send a message to go on", TURN_BYTES_MAX >> 20);
        if self.turn_bytes > TURN_BYTES_MAX { Err(too_much()) } else { Ok(()) }
    }

    pub fn add(&mut self, bytes: usize, guest_event: GuestEvent) -> Result<(), String> {
        self.count(bytes.max(RECORD_BYTES_MIN))?;
        self.records.push(Record::Guest(guest_event));
        Ok(())
    }

    fn stream(&mut self, kind: Fragment, more: String) -> Result<(), String> {
        if more.is_empty() {
            return Ok(());
        }
        if self.part_bytes > OUTPUT_BYTES_MAX || matches!(self.parts.last(), Some(Part::ToolCall(_))) {
            self.flush()?;
        }
        self.part_bytes += more.len();
        match (self.parts.last_mut(), kind) {
            (Some(Part::Reasoning { text, .. }), Fragment::Reasoning)
            | (Some(Part::Text { text }), Fragment::Text | Fragment::Refusal) => *text += &more,
            (_, kind) => {
                self.part_bytes += RECORD_BYTES_MIN;
                let text = more.clone();
                self.parts.push(if kind == Fragment::Reasoning {
                    Part::Reasoning { text, replay: None }
                } else {
                    Part::Text { text }
                });
            }
        }
        self.records.push(Record::Fragment(kind, more));
        Ok(())
    }

    /// A call is recorded as soon as its arguments are whole, so that it shows while it runs.
    fn call(&mut self, id: String, name: &str, more: &str) -> Result<(), String> {
        if matches!(self.parts.last(), Some(Part::ToolCall(call)) if call.id != id) {
            self.flush()?;
        }
        if self.open_calls.contains_key(&id) {
            return Ok(());
        }
        if !matches!(self.parts.last(), Some(Part::ToolCall(_))) {
            if self.open_calls.len() >= OPEN_CALLS_MAX || id.len() > NAME_BYTES_MAX {
                return Err(format!(
                    "has over {OPEN_CALLS_MAX} calls with no result, or an id over {NAME_BYTES_MAX} bytes"
                ));
            }
            self.parts.push(Part::ToolCall(ToolCall { id, name: cut(name, NAME_BYTES_MAX), arguments: String::new() }));
        }
        let Some(Part::ToolCall(call)) = self.parts.last_mut() else { return Ok(()) };
        call.arguments += more;
        self.part_bytes += more.len();
        if call.arguments.len() > ARGUMENTS_BYTES_MAX {
            return Err(format!("sent a call whose arguments are over {} MiB", ARGUMENTS_BYTES_MAX >> 20));
        }
        // Long arguments that come in small pieces are not parsed again at each: the next chunk ends them.
        let worth_parsing = more.trim_end().ends_with('}') && call.arguments.len() <= RESULT_BYTES_MAX.max(more.len());
        if worth_parsing && serde_json::from_str::<IgnoredAny>(&call.arguments).is_ok() { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> Result<(), String> {
        let mut parts = std::mem::take(&mut self.parts);
        let bytes = std::mem::take(&mut self.part_bytes);
        match parts.last_mut() {
            None => return Ok(()),
            Some(Part::ToolCall(call)) => {
                if call.arguments.is_empty() {
                    call.arguments = "{}".into();
                }
                self.open_calls.insert(call.id.clone(), Instant::now());
            }
            Some(Part::Text { text }) => self.answer = cut(text, ANSWER_BYTES_MAX),
            Some(_) => {}
        }
        self.add(bytes, GuestEvent::Output(parts))
    }
}

/// Whether a chunk that did not decode is of a kind that Towline leaves alone, and not a broken one of its own kinds.
fn is_unknown_type(chunk: &Value) -> bool {
    const READ: [&str; 8] = [
        "assistant_text_content",
        "assistant_reasoning",
        "assistant_refusal",
        "assistant_tool_call",
        "tool_response",
        "user",
        "usage",
        "notification",
    ];
    chunk["type"].as_str().is_some_and(|kind| !READ.contains(&kind))
}

#[test]
fn a_step_has_ended_only_once_each_of_its_calls_has_and_none_runs() {
    let call = |id: &str| Chunk::AssistantToolCall { id: id.into(), name: "bash".into(), arguments: Some("{}".into()) };
    let result =
        |id: &str| Chunk::ToolResponse { id: id.into(), content: Vec::new(), structured_content: None, is_error: None };
    let mut builder = RecordBuilder::default();
    for (chunks, has_ended) in [
        (vec![call("a"), result("a")], false),
        (vec![call("a"), result("a"), call("b"), result("b")], true),
        (vec![], false),
        (vec![call("a"), call("b"), call("c"), result("a"), result("b")], false),
    ] {
        chunks.into_iter().for_each(|chunk| builder.push_chunk(chunk).unwrap());
        assert_eq!(builder.take_ended(&["a".into(), "b".into()]), has_ended);
    }
}
