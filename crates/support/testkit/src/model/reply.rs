//! One scripted reply.

use std::convert::Infallible;
use std::mem;

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use super::Gate;
use super::format::{Format, Stop, Usage};

const DEFAULT_ERROR: &str = r#"{"type":"error","error":{"type":"scripted","message":"scripted refusal"}}"#;

/// Streams its steps in order. All that lies between two pauses goes out in one write.
#[derive(Clone, Debug, Default)]
pub struct Reply {
    status: Option<StatusCode>,
    headers: HeaderMap,
    body: Option<String>,
    steps: Vec<Step>,
    usage: Option<Usage>,
    stop: Stop,
    cut: bool,
}

#[derive(Clone, Debug)]
enum Step {
    Text(String),
    Reasoning { text: String, signature: String },
    Update { text: String, signature: String },
    Tool { name: String, arguments: String },
    Raw(Vec<u8>),
    Pause(Gate),
}

impl Reply {
    pub fn new() -> Self {
        Self::default()
    }

    /// A plain HTTP answer in place of a stream. Its pauses come before the status line.
    pub fn status(status: u16) -> Self {
        Self { status: Some(StatusCode::from_u16(status).expect("an HTTP status")), ..Self::default() }
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.insert(HeaderName::try_from(name).expect("a header name"), value.parse().expect("a header value"));
        self
    }

    /// Its text and tool calls as one Chat Completions answer, for a request that asks for no stream.
    pub fn unstreamed(self) -> Self {
        let mut text = String::new();
        let mut calls = Vec::new();
        for step in &self.steps {
            match step {
                Step::Text(more) => text += more,
                Step::Tool { name, arguments } => {
                    let id = format!("call_{}", fastrand::u64(..));
                    calls.push(
                        json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}),
                    );
                }
                _ => {}
            }
        }
        let message = json!({"role": "assistant", "content": text, "tool_calls": calls});
        let usage = self.usage.map(Usage::in_chat);
        Self { status: Some(StatusCode::OK), ..self }.body(json!({"choices": [{"message": message}], "usage": usage}))
    }

    /// The body of a [`status`](Self::status) answer: text or a JSON value.
    pub fn body(mut self, body: impl ToString) -> Self {
        self.body = Some(body.to_string());
        self
    }

    pub fn text(self, text: impl Into<String>) -> Self {
        self.then(Step::Text(text.into()))
    }

    /// The signature goes in `reasoning_details` in Chat Completions, and is the encrypted content in Responses. An
    /// empty one is left out.
    pub fn reasoning(self, text: impl Into<String>, signature: impl Into<String>) -> Self {
        self.then(Step::Reasoning { text: text.into(), signature: signature.into() })
    }

    /// A note before a tool call: a thinking block if the request asks for progress updates, and otherwise text.
    pub fn update(self, text: impl Into<String>, signature: impl Into<String>) -> Self {
        self.then(Step::Update { text: text.into(), signature: signature.into() })
    }

    pub fn bash(self, command: impl Into<String>) -> Self {
        self.tool("bash", json!({"command": command.into()}))
    }

    /// A call with the id `call_REQUEST_CALL`, both counted from 0. A JSON string is sent as the arguments' text
    /// itself, which is how to script broken arguments.
    pub fn tool(self, name: impl Into<String>, arguments: Value) -> Self {
        let arguments = arguments.as_str().map_or_else(|| arguments.to_string(), Into::into);
        self.then(Step::Tool { name: name.into(), arguments })
    }

    /// Bytes for the stream as they are. A reply whose last output is raw gets no finish added.
    pub fn raw(self, bytes: impl AsRef<[u8]>) -> Self {
        self.then(Step::Raw(bytes.as_ref().into()))
    }

    pub fn pause(self, gate: &Gate) -> Self {
        self.then(Step::Pause(gate.clone()))
    }

    /// Without this, a reply reports no usage.
    pub fn usage(mut self, prompt_tokens: u64, completion_tokens: u64) -> Self {
        let usage = self.usage.get_or_insert_default();
        (usage.prompt, usage.completion) = (prompt_tokens, completion_tokens);
        self
    }

    /// How many of the prompt tokens of [`usage`](Self::usage) were read from the cache.
    pub fn cached(mut self, tokens: u64) -> Self {
        self.usage.get_or_insert_default().cached = tokens;
        self
    }

    /// How many of them were written to the cache.
    pub fn cache_written(mut self, tokens: u64) -> Self {
        self.usage.get_or_insert_default().written = tokens;
        self
    }

    /// What the call has cost in dollars, as OpenRouter reports it.
    pub fn cost(mut self, dollars: f64) -> Self {
        self.usage.get_or_insert_default().cost = Some(dollars);
        self
    }

    /// Finishes as a model does at its output limit.
    pub fn truncated(mut self) -> Self {
        self.stop = Stop::OutputLimit;
        self
    }

    /// Finishes as a reply does that a content filter has ended.
    pub fn filtered(mut self) -> Self {
        self.stop = Stop::Filtered;
        self
    }

    /// Ends the stream with no finish.
    pub fn cut(mut self) -> Self {
        self.cut = true;
        self
    }

    pub(super) fn signatures(&self) -> impl Iterator<Item = &str> {
        self.steps.iter().filter_map(|step| match step {
            Step::Reasoning { signature, .. } | Step::Update { signature, .. } => Some(signature.as_str()),
            _ => None,
        })
    }

    fn then(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }

    pub(super) async fn into_response(mut self, format: Format) -> Response {
        let content_type = if self.status.is_some() { "application/json" } else { "text/event-stream" };
        let mut headers = mem::take(&mut self.headers);
        headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(content_type));
        let Some(status) = self.status else { return (headers, self.stream(format)).into_response() };
        for step in &self.steps {
            if let Step::Pause(gate) = step {
                gate.hold().await;
            }
        }
        (status, headers, self.body.unwrap_or_else(|| DEFAULT_ERROR.into())).into_response()
    }

    fn stream(self, mut format: Format) -> Body {
        let ends_raw = matches!(self.steps.iter().rfind(|step| !matches!(step, Step::Pause(_))), Some(Step::Raw(_)));
        let mut writes = Vec::new();
        let mut after = None;
        for step in self.steps {
            match step {
                Step::Text(text) => format.text(&text),
                Step::Reasoning { text, signature } => format.reasoning(&text, &signature),
                Step::Update { text, signature } => format.update(&text, &signature),
                Step::Tool { name, arguments } => format.tool(&name, &arguments),
                Step::Raw(bytes) => format.raw(&bytes),
                Step::Pause(gate) => writes.push((after.replace(gate), format.take())),
            }
        }
        if !self.cut && !ends_raw {
            format.finish(self.stop, self.usage);
        }
        if writes.is_empty() {
            return format.take().into();
        }
        writes.push((after, format.take()));
        Body::from_stream(stream::iter(writes).then(async |(gate, bytes): (Option<Gate>, Vec<u8>)| {
            if let Some(gate) = gate {
                gate.hold().await;
            }
            Ok::<_, Infallible>(bytes)
        }))
    }
}
