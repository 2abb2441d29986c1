//! Writes a reply's steps as the event stream of the API that was asked.

pub(super) mod responses;
mod usage;

use std::mem;

use serde_json::{Value, json};

use self::responses::Responses;
pub(super) use self::usage::Usage;

pub(super) const CHAT_PATH: &str = "/v1/chat/completions";
pub(super) const RESPONSES_PATH: &str = "/v1/responses";
pub(super) const MESSAGES_PATH: &str = "/v1/messages";

#[derive(Clone, Copy, Debug, Default)]
pub(super) enum Stop {
    #[default]
    Normal,
    OutputLimit,
    Filtered,
}

#[derive(Default)]
pub(super) struct Format {
    is_messages: bool,
    responses: Option<Responses>,
    request: usize,
    out: Vec<u8>,
    calls: usize,
    blocks: usize,
    /// Text in a row shares one block, as a real model's fragments do.
    in_text: bool,
    /// Whether only progress updates have text among the thinking blocks.
    shows_updates: bool,
}

impl Format {
    pub fn new(path: &str, request: usize) -> Self {
        let responses = (path == RESPONSES_PATH).then(|| Responses::new(request));
        Self { is_messages: path == MESSAGES_PATH, responses, request, ..Self::default() }
    }

    /// Takes from the request, which offers these tools, what decides the shape of a reply.
    pub fn answering<'a>(mut self, request: &Value, tools: impl Iterator<Item = &'a Value>) -> Self {
        self.shows_updates = request["thinking"]["display"] == "updates";
        if let Some(responses) = &mut self.responses {
            let custom = tools.filter(|tool| tool["type"] == "custom");
            responses.custom_tools.extend(custom.filter_map(|tool| tool["name"].as_str()).map(String::from));
        }
        self
    }

    /// All that was written since the last time.
    pub fn take(&mut self) -> Vec<u8> {
        mem::take(&mut self.out)
    }

    pub fn raw(&mut self, bytes: &[u8]) {
        self.out.extend_from_slice(bytes);
    }

    pub fn text(&mut self, text: &str) {
        if let Some(responses) = &mut self.responses {
            return responses.text(text, &mut self.out);
        }
        if !self.is_messages {
            return self.chunk(json!({"role": "assistant", "content": text}), None);
        }
        if !self.in_text {
            self.start_block(json!({"type": "text", "text": ""}));
            self.in_text = true;
        }
        self.block_delta(json!({"type": "text_delta", "text": text}));
    }

    pub fn update(&mut self, text: &str, signature: &str) {
        if self.shows_updates { self.thinking(text, signature) } else { self.text(text) }
    }

    pub fn reasoning(&mut self, text: &str, signature: &str) {
        if let Some(responses) = &mut self.responses {
            return responses.reasoning(text, signature, &mut self.out);
        }
        if self.is_messages {
            return self.thinking(if self.shows_updates { "" } else { text }, signature);
        }
        let mut delta = json!({"role": "assistant", "reasoning_content": text});
        if !signature.is_empty() {
            delta["reasoning_details"] = json!([{"type": "reasoning.text", "text": text, "signature": signature}]);
        }
        self.chunk(delta, None);
    }

    pub fn tool(&mut self, name: &str, arguments: &str) {
        let index = self.calls;
        let id = format!("call_{}_{}", self.request, self.calls);
        self.calls += 1;
        if let Some(responses) = &mut self.responses {
            return responses.tool(&id, name, arguments, &mut self.out);
        }
        if self.is_messages {
            self.start_block(json!({"type": "tool_use", "id": id, "name": name, "input": {}}));
            return self.block_delta(json!({"type": "input_json_delta", "partial_json": arguments}));
        }
        let function = json!({"name": name, "arguments": arguments});
        let call = json!({"index": index, "id": id, "type": "function", "function": function});
        self.chunk(json!({"role": "assistant", "tool_calls": [call]}), None);
    }

    pub fn finish(&mut self, stop: Stop, usage: Option<Usage>) {
        if let Some(responses) = &mut self.responses {
            return responses.finish(stop, usage, &mut self.out);
        }
        let (stop_reason, finish_reason) = match (stop, self.calls) {
            (Stop::OutputLimit, _) => ("max_tokens", "length"),
            (Stop::Filtered, _) => ("refusal", "content_filter"),
            (Stop::Normal, 0) => ("end_turn", "stop"),
            (Stop::Normal, _) => ("tool_use", "tool_calls"),
        };
        if self.is_messages {
            self.end_block();
            let usage = usage.map(Usage::in_messages);
            self.event("message_delta", json!({"delta": {"stop_reason": stop_reason}, "usage": usage}));
            return self.event("message_stop", json!({}));
        }
        self.chunk(json!({}), Some(finish_reason));
        if let Some(usage) = usage {
            self.data(&json!({"choices": [], "usage": usage.in_chat()}));
        }
        self.raw(b"data: [DONE]\n\n");
    }

    fn thinking(&mut self, text: &str, signature: &str) {
        self.start_block(json!({"type": "thinking", "thinking": "", "signature": ""}));
        self.block_delta(json!({"type": "thinking_delta", "thinking": text}));
        self.block_delta(json!({"type": "signature_delta", "signature": signature}));
    }

    fn start_block(&mut self, block: Value) {
        self.end_block();
        self.event("content_block_start", json!({"index": self.blocks, "content_block": block}));
        self.blocks += 1;
    }

    fn block_delta(&mut self, delta: Value) {
        self.event("content_block_delta", json!({"index": self.blocks - 1, "delta": delta}));
    }

    /// Ends the open block, or starts the message if there has been none.
    fn end_block(&mut self) {
        self.in_text = false;
        if let Some(index) = self.blocks.checked_sub(1) {
            return self.event("content_block_stop", json!({"index": index}));
        }
        let message = json!({"id": format!("m{}", self.request), "type": "message", "role": "assistant", "model": "scripted", "content": [], "usage": {"input_tokens": 0, "output_tokens": 0}});
        self.event("message_start", json!({"message": message}));
    }

    fn event(&mut self, name: &str, mut event: Value) {
        event["type"] = name.into();
        self.raw(format!("event: {name}\n").as_bytes());
        self.data(&event);
    }

    fn chunk(&mut self, delta: Value, finish_reason: Option<&str>) {
        let choice = json!({"index": 0, "delta": delta, "finish_reason": finish_reason});
        self.data(&json!({"id": "c", "object": "chat.completion.chunk", "model": "scripted", "choices": [choice]}));
    }

    fn data(&mut self, value: &Value) {
        self.raw(format!("data: {value}\n\n").as_bytes());
    }
}
