//! Reads the events of a Messages stream, or a whole message.

use serde_json::{Value, json};

use crate::failure::Failure;
use crate::progress::{Progress, text, within};
use crate::{Event, Finish, Part, ToolCall};

/// Content blocks in one reply.
const BLOCKS_MAX: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Text,
    Thinking,
    Redacted,
    ToolUse,
    /// One that a later version of the API added, or a tool that the provider runs itself.
    Other,
}

struct Block {
    index: Option<u64>,
    kind: Kind,
    /// The text, the thinking or the streamed arguments.
    text: String,
    /// The signature, the redacted data, or arguments that came whole.
    opaque: String,
    id: String,
    name: String,
}

#[derive(Default)]
pub(crate) struct Parser {
    blocks: Vec<Block>,
    refusal: String,
    /// Whether the text of a thinking block is a progress update, which is for the user to read.
    shows_updates: bool,
}

impl Parser {
    pub fn new(shows_updates: bool) -> Self {
        Self { shows_updates, ..Self::default() }
    }

    fn thinking_event(&self) -> fn(String) -> Event {
        if self.shows_updates { Event::Text } else { Event::Reasoning }
    }

    pub fn event(&mut self, name: &str, event: &Value, progress: &mut Progress) -> Result<(), Failure> {
        let index = event["index"].as_u64();
        match event["type"].as_str().unwrap_or(name) {
            "message_start" => progress.counts.read(&event["message"]["usage"]),
            "content_block_start" => self.start(index, &event["content_block"], progress)?,
            "content_block_delta" => self.delta(index, &event["delta"], progress)?,
            "message_delta" => {
                progress.counts.read(&event["usage"]);
                self.stop(&event["delta"], progress)?;
            }
            "message_stop" => progress.over = true,
            "message" if event["content"].is_array() => {
                for block in event["content"].as_array().into_iter().flatten() {
                    self.start(None, block, progress)?;
                }
                progress.counts.read(&event["usage"]);
                self.stop(event, progress)?;
                progress.over = true;
            }
            _ => {}
        }
        Ok(())
    }

    pub fn into_parts(self, progress: &mut Progress) -> Vec<Part> {
        let mut parts = Vec::new();
        for Block { kind, text, opaque, id, name, .. } in self.blocks {
            match kind {
                Kind::ToolUse => {
                    let arguments = if text.is_empty() { opaque } else { text };
                    parts.push(Part::ToolCall(progress.settle(ToolCall { id, name, arguments })));
                }
                _ if text.is_empty() && opaque.is_empty() => {}
                Kind::Text => parts.push(Part::Text { text }),
                Kind::Thinking if self.shows_updates && !text.is_empty() => {
                    let replay = (!opaque.is_empty()).then(|| json!({"signature": opaque, "update": text}));
                    parts.extend(replay.map(|replay| Part::Reasoning { text: String::new(), replay: Some(replay) }));
                    parts.push(Part::Text { text });
                }
                Kind::Thinking if opaque.is_empty() => parts.push(Part::Reasoning { text, replay: None }),
                Kind::Thinking => parts.push(Part::Reasoning { text, replay: Some(json!({"signature": opaque})) }),
                Kind::Redacted => parts.push(Part::Reasoning { text, replay: Some(json!({"redacted": opaque})) }),
                Kind::Other => {}
            }
        }
        parts.extend((!self.refusal.is_empty()).then_some(Part::Refusal { text: self.refusal }));
        parts
    }

    fn open(&mut self, index: Option<u64>, kind: Kind) -> Result<usize, Failure> {
        within(self.blocks.len() + 1, BLOCKS_MAX, "content blocks in one reply")?;
        let [text, opaque, id, name] = Default::default();
        self.blocks.push(Block { index, kind, text, opaque, id, name });
        Ok(self.blocks.len() - 1)
    }

    fn start(&mut self, index: Option<u64>, start: &Value, progress: &mut Progress) -> Result<(), Failure> {
        let kind = match text(&start["type"]) {
            "text" => Kind::Text,
            "thinking" => Kind::Thinking,
            "redacted_thinking" => Kind::Redacted,
            "tool_use" => Kind::ToolUse,
            _ => Kind::Other,
        };
        let at = self.open(index, kind)?;
        let thinking_event = self.thinking_event();
        let block = &mut self.blocks[at];
        match kind {
            Kind::Text => progress.append(&mut block.text, text(&start["text"]), Event::Text)?,
            Kind::Thinking => {
                progress.append(&mut block.text, text(&start["thinking"]), thinking_event)?;
                block.opaque = text(&start["signature"]).into();
            }
            Kind::Redacted => block.opaque = text(&start["data"]).into(),
            Kind::ToolUse => {
                progress.begin_call()?;
                block.id = text(&start["id"]).into();
                block.name = text(&start["name"]).into();
                block.opaque = match &start["input"] {
                    input @ Value::Object(members) if !members.is_empty() => input.to_string(),
                    input => text(input).into(),
                };
            }
            Kind::Other => {}
        }
        progress.keep(block.opaque.len() + block.id.len() + block.name.len())
    }

    fn delta(&mut self, index: Option<u64>, delta: &Value, progress: &mut Progress) -> Result<(), Failure> {
        let (kind, member) = match text(&delta["type"]) {
            "text_delta" => (Kind::Text, "text"),
            "thinking_delta" => (Kind::Thinking, "thinking"),
            "signature_delta" => (Kind::Thinking, "signature"),
            "input_json_delta" => (Kind::ToolUse, "partial_json"),
            _ => return Ok(()),
        };
        let is_meant = |block: &Block| {
            (index.is_none() || block.index.is_none() || block.index == index)
                && (block.kind == kind || block.kind == Kind::Other)
        };
        let at = match self.blocks.iter().rposition(is_meant) {
            Some(at) if self.blocks[at].kind == kind => at,
            None if kind != Kind::ToolUse => self.open(index, kind)?,
            _ => return Ok(()),
        };
        let thinking_event = self.thinking_event();
        let block = &mut self.blocks[at];
        let fragment = text(&delta[member]);
        let kept = match member {
            "text" => return progress.append(&mut block.text, fragment, Event::Text),
            "thinking" => return progress.append(&mut block.text, fragment, thinking_event),
            "signature" => &mut block.opaque,
            _ => &mut block.text,
        };
        kept.push_str(fragment);
        progress.keep(fragment.len())
    }

    fn stop(&mut self, message: &Value, progress: &mut Progress) -> Result<(), Failure> {
        let Some(finish) = Finish::from_reason(text(&message["stop_reason"]))? else { return Ok(()) };
        if finish == Finish::Refused {
            let why = Some(text(&message["stop_details"]["explanation"])).filter(|why| !why.is_empty());
            progress.append(&mut self.refusal, why.unwrap_or("The model declined to answer."), Event::Refusal)?;
        }
        progress.stop = Some(finish);
        Ok(())
    }
}
