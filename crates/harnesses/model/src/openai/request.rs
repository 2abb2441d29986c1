//! Writes a Chat Completions request.
//!
//! It names no output limit: servers disagree on the member's name, and each has a default that fits its model.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::{Value, json};

use super::capabilities;
use crate::{Block, Message, Part, Request, ToolCall};

#[derive(Serialize)]
struct Body<'a> {
    model: &'a str,
    stream: bool,
    stream_options: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_effort: Option<&'a str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Tool<'a>>,
    messages: Vec<Turn<'a>>,
}

#[derive(Serialize)]
#[serde(tag = "type", content = "function", rename_all = "lowercase")]
enum Tool<'a> {
    Function { name: &'a str, description: &'a str, parameters: &'a Value },
}

#[derive(Serialize)]
#[serde(tag = "role", rename_all = "lowercase")]
enum Turn<'a> {
    System { content: &'a str },
    User { content: Cow<'a, str> },
    Assistant(Assistant<'a>),
    Tool { tool_call_id: &'a str, content: Cow<'a, str> },
}

#[derive(Default, Serialize)]
struct Assistant<'a> {
    content: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_content: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_details: Option<&'a Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<Call<'a>>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Call<'a> {
    id: &'a str,
    function: Function<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    extra_content: Option<&'a Value>,
}

#[derive(Serialize)]
struct Function<'a> {
    name: &'a str,
    arguments: Cow<'a, str>,
}

pub(crate) fn body(model: &str, request: &Request<'_>) -> Vec<u8> {
    let tools = request.tools.iter();
    let body = Body {
        model,
        stream: true,
        stream_options: json!({"include_usage": true}),
        reasoning_effort: capabilities::reasoning_effort(model, request.effort, !request.tools.is_empty()),
        tools: tools
            .map(|tool| Tool::Function {
                name: &tool.name,
                description: &tool.description,
                parameters: &tool.parameters,
            })
            .collect(),
        messages: turns(request),
    };
    serde_json::to_vec(&body).expect("every key is a string")
}

fn turns<'a>(request: &Request<'a>) -> Vec<Turn<'a>> {
    let mut turns = Vec::with_capacity(request.messages.len() + 1);
    if !request.system.is_empty() {
        turns.push(Turn::System { content: request.system });
    }
    for message in request.messages {
        match (*message, turns.last_mut()) {
            // Many chat templates refuse two user messages in a row.
            (Message::User(blocks), Some(Turn::User { content })) => {
                content.to_mut().extend(["\n\n", &Block::join_text(blocks)])
            }
            (Message::User(blocks), _) => turns.push(Turn::User { content: Block::join_text(blocks) }),
            (Message::Assistant(parts), _) => turns.extend(assistant(parts).map(Turn::Assistant)),
            (Message::ToolResult { id, content, .. }, _) => {
                turns.push(Turn::Tool { tool_call_id: id, content: Block::join_text(content) })
            }
        }
    }
    turns
}

/// `None` if the reply had neither text nor calls, which servers refuse.
fn assistant(parts: &[Part]) -> Option<Assistant<'_>> {
    let mut turn = Assistant::default();
    let mut extra = None;
    for part in parts {
        match part {
            Part::Text { text } | Part::Refusal { text } if !text.is_empty() => match &mut turn.content {
                Some(content) => content.to_mut().extend(["\n\n", text]),
                None => turn.content = Some(text.into()),
            },
            Part::Reasoning { replay: Some(replay), .. } if replay["tool_call"].is_string() => extra = Some(replay),
            Part::Reasoning { text, replay: Some(replay) } => {
                match replay["field"].as_str() {
                    Some("reasoning_content") => turn.reasoning_content = Some(text),
                    Some("reasoning") => turn.reasoning = Some(text),
                    _ => {}
                }
                turn.reasoning_details = replay.get("details").or(turn.reasoning_details);
            }
            Part::ToolCall(call) => turn.tool_calls.push(Call {
                id: &call.id,
                function: function(call),
                extra_content: extra.filter(|extra| extra["tool_call"] == call.id).map(|extra| &extra["extra_content"]),
            }),
            _ => {}
        }
    }
    (turn.content.is_some() || !turn.tool_calls.is_empty()).then_some(turn)
}

fn function(call: &ToolCall) -> Function<'_> {
    let arguments = match call.arguments_object() {
        Cow::Borrowed(_) => Cow::Borrowed(call.arguments.as_str()),
        Cow::Owned(wrapped) => Cow::Owned(wrapped.get().into()),
    };
    Function { name: &call.name, arguments }
}
