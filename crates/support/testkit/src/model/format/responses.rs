//! The event stream of the Responses API.

use serde_json::{Value, json};

use super::{Stop, Usage};

/// Codex's tool for GPT-5.6 and later, which takes JavaScript in place of JSON.
pub(crate) const SCRIPT_TOOL: &str = "exec";

pub(super) struct Responses {
    /// Those that take free text in place of JSON.
    pub custom_tools: Vec<String>,
    request: usize,
    items: usize,
    /// The text of the message that is open.
    said: Option<String>,
}

fn event(name: &str, mut event: Value, out: &mut Vec<u8>) {
    event["type"] = format!("response.{name}").into();
    out.extend(format!("event: response.{name}\ndata: {event}\n\n").bytes());
}

impl Responses {
    pub fn new(request: usize) -> Self {
        Self { custom_tools: vec![SCRIPT_TOOL.into()], request, items: 0, said: None }
    }

    fn message_id(&self) -> String {
        format!("msg_{}_{}", self.request, self.items)
    }

    fn message(&self, content: Value) -> Value {
        let id = self.message_id();
        json!({"item": {"type": "message", "id": id, "role": "assistant", "content": content}})
    }

    /// Ends the open message, or starts the response if there has been no item.
    fn end_item(&mut self, out: &mut Vec<u8>) {
        if let Some(text) = self.said.take() {
            event("output_item.done", self.message(json!([{"type": "output_text", "text": text}])), out);
        } else if self.items == 0 {
            event("created", json!({"response": {"id": format!("resp_{}", self.request)}}), out);
        }
        self.items += 1;
    }

    pub fn text(&mut self, text: &str, out: &mut Vec<u8>) {
        if self.said.is_none() {
            self.end_item(out);
            event("output_item.added", self.message(json!([])), out);
        }
        self.said.get_or_insert_default().push_str(text);
        event("output_text.delta", json!({"item_id": self.message_id(), "content_index": 0, "delta": text}), out);
    }

    pub fn reasoning(&mut self, text: &str, encrypted: &str, out: &mut Vec<u8>) {
        self.end_item(out);
        let id = format!("rs_{}_{}", self.request, self.items);
        let mut item = json!({"type": "reasoning", "id": id, "summary": []});
        event("output_item.added", json!({"item": item}), out);
        event("reasoning_summary_text.delta", json!({"item_id": id, "summary_index": 0, "delta": text}), out);
        item["summary"] = json!([{"type": "summary_text", "text": text}]);
        item["encrypted_content"] = Some(encrypted).filter(|encrypted| !encrypted.is_empty()).into();
        event("output_item.done", json!({"item": item}), out);
    }

    /// A custom tool gets the argument `input`, or else the arguments' text.
    pub fn tool(&mut self, id: &str, name: &str, arguments: &str, out: &mut Vec<u8>) {
        self.end_item(out);
        let parsed: Value = serde_json::from_str(arguments).unwrap_or_default();
        let (kind, member, arguments) = match self.custom_tools.iter().any(|custom| custom == name) {
            true => ("custom_tool_call", "input", parsed["input"].as_str().unwrap_or(arguments)),
            false => ("function_call", "arguments", arguments),
        };
        let item = json!({"type": kind, "id": format!("fc_{id}"), "call_id": id, "name": name, member: arguments});
        event("output_item.done", json!({"item": item}), out);
    }

    pub fn finish(&mut self, stop: Stop, usage: Option<Usage>, out: &mut Vec<u8>) {
        self.end_item(out);
        let usage = usage.map(Usage::in_responses);
        let (status, details) = match stop {
            Stop::Normal => ("completed", Value::Null),
            Stop::OutputLimit => ("incomplete", json!({"reason": "max_output_tokens"})),
            Stop::Filtered => ("incomplete", json!({"reason": "content_filter"})),
        };
        let id = format!("resp_{}", self.request);
        let response = json!({"id": id, "status": status, "incomplete_details": details, "usage": usage});
        event(status, json!({"response": response}), out);
    }
}
