//! One output item of a response, from its first event to its last.

use serde_json::{Value, json};

use super::tools::custom_arguments;
use crate::failure::Failure;
use crate::progress::{Progress, text};
use crate::{Event, Part, ToolCall};

/// Between the parts of a summary.
const PARAGRAPH: &str = "\n\n";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Message,
    Reasoning,
    FunctionCall,
    CustomCall,
}

impl Kind {
    /// `None` for a tool that the provider runs itself, or a type that a later version of the API added.
    pub fn of(item: &Value) -> Option<Self> {
        match text(&item["type"]) {
            "message" => Some(Self::Message),
            "reasoning" => Some(Self::Reasoning),
            "function_call" => Some(Self::FunctionCall),
            "custom_tool_call" => Some(Self::CustomCall),
            _ => None,
        }
    }
}

pub(super) struct Item {
    pub kind: Kind,
    pub index: Option<u64>,
    pub id: String,
    pub is_done: bool,
    /// Whether the provider has said that it is whole.
    is_completed: bool,
    /// The text, the reasoning, the arguments or the input.
    text: String,
    refusal: String,
    /// Which part of a summary `text` ends in.
    summary_index: u64,
    call_id: String,
    name: String,
    replay: Option<Value>,
}

impl Item {
    pub fn new(kind: Kind, index: Option<u64>) -> Self {
        let [id, text, refusal, call_id, name] = Default::default();
        let (is_done, is_completed) = (false, false);
        Self { kind, index, id, is_done, is_completed, text, refusal, summary_index: 0, call_id, name, replay: None }
    }

    pub fn delta(&mut self, event: &Value, progress: &mut Progress) -> Result<(), Failure> {
        let fragment = text(&event["delta"]);
        match self.kind {
            Kind::Message => progress.append(&mut self.text, fragment, Event::Text),
            Kind::Reasoning => {
                let index = event["summary_index"].as_u64().unwrap_or(self.summary_index);
                if std::mem::replace(&mut self.summary_index, index) != index && !self.text.is_empty() {
                    progress.append(&mut self.text, PARAGRAPH, Event::Reasoning)?;
                }
                progress.append(&mut self.text, fragment, Event::Reasoning)
            }
            Kind::FunctionCall | Kind::CustomCall => {
                self.text.push_str(fragment);
                progress.keep(fragment.len())
            }
        }
    }

    pub fn refuse(&mut self, fragment: &str, progress: &mut Progress) -> Result<(), Failure> {
        progress.append(&mut self.refusal, fragment, Event::Refusal)
    }

    /// Reads what both the first and the last event of an item may have.
    pub fn describe(&mut self, item: &Value, progress: &mut Progress) -> Result<(), Failure> {
        for (kept, member) in [(&mut self.id, "id"), (&mut self.call_id, "call_id"), (&mut self.name, "name")] {
            if kept.is_empty() {
                *kept = text(&item[member]).into();
                progress.keep_opaque(kept.len())?;
            }
        }
        if let Some(phase) = item["phase"].as_str().filter(|_| self.kind == Kind::Message) {
            progress.keep_opaque(phase.len())?;
            self.replay = Some(json!({"phase": phase}));
        }
        Ok(())
    }

    /// Reads the whole item, which repeats what has streamed, if anything has.
    pub fn finish(&mut self, item: &Value, progress: &mut Progress) -> Result<(), Failure> {
        self.is_done = true;
        self.is_completed = item["status"] == "completed";
        let all = |list: &str, member: &str, between: &str| {
            let parts = item[list].as_array().into_iter().flatten();
            parts.filter_map(|part| part[member].as_str()).collect::<Vec<_>>().join(between)
        };
        match self.kind {
            Kind::Message => {
                if self.text.is_empty() {
                    progress.append(&mut self.text, &all("content", "text", ""), Event::Text)?;
                }
                if self.refusal.is_empty() {
                    self.refuse(&all("content", "refusal", ""), progress)?;
                }
            }
            Kind::Reasoning => {
                for list in ["summary", "content"] {
                    if self.text.is_empty() {
                        progress.append(&mut self.text, &all(list, "text", PARAGRAPH), Event::Reasoning)?;
                    }
                }
                self.replay = reasoning_to_send_back(item).map(|item| json!({"item": item}));
                progress.keep_opaque(self.replay.as_ref().map_or(0, |replay| replay.to_string().len()))?;
            }
            Kind::FunctionCall | Kind::CustomCall => {
                let whole = match item.get("arguments").unwrap_or(&item["input"]) {
                    object @ Value::Object(_) => object.to_string(),
                    whole => text(whole).into(),
                };
                if !whole.is_empty() {
                    progress.keep(whole.len().saturating_sub(self.text.len()))?;
                    self.text = whole;
                }
            }
        }
        Ok(())
    }

    /// `ends_early` says that the response was cut short in this item or after it.
    pub fn append_to(self, parts: &mut Vec<Part>, ends_early: bool, progress: &mut Progress) {
        let Self { text, refusal, replay, call_id: id, name, .. } = self;
        match self.kind {
            Kind::Message => {
                if !text.is_empty() {
                    parts.extend(replay.map(|replay| Part::Reasoning { text: String::new(), replay: Some(replay) }));
                    parts.push(Part::Text { text });
                }
                parts.extend((!refusal.is_empty()).then_some(Part::Refusal { text: refusal }));
            }
            Kind::Reasoning if text.is_empty() && replay.is_none() => {}
            Kind::Reasoning => parts.push(Part::Reasoning { text, replay }),
            Kind::FunctionCall => parts.push(Part::ToolCall(progress.settle(ToolCall { id, name, arguments: text }))),
            Kind::CustomCall => {
                let arguments = custom_arguments(&text, ends_early && !self.is_completed);
                parts.push(Part::ToolCall(progress.settle(ToolCall { id, name, arguments })));
            }
        }
    }
}

/// OpenAI encrypts its reasoning, and servers of open models give the text. With neither, only a store could help.
fn reasoning_to_send_back(item: &Value) -> Option<Value> {
    let summary = item["summary"].as_array().cloned().unwrap_or_default();
    let mut kept = json!({"type": "reasoning", "summary": summary});
    if item["content"].as_array().is_some_and(|content| !content.is_empty()) {
        kept["id"] = text(&item["id"]).into();
        kept["content"] = item["content"].clone();
    }
    if !text(&item["encrypted_content"]).is_empty() {
        kept["encrypted_content"] = item["encrypted_content"].clone();
    }
    (kept.get("content").is_some() || kept.get("encrypted_content").is_some()).then_some(kept)
}
