//! Writes a Messages request.

use std::borrow::Cow;

use reqwest::header::{HeaderMap, HeaderValue};
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::capabilities::{self, Claude};
use crate::{Block, Message, Part, Request};

/// The last user turn is written to the cache. The one before is marked as well, because the API looks back only
/// 20 blocks for an earlier entry, and one step's calls and results can be more.
const CACHED_USER_TURNS: usize = 2;

#[derive(Serialize)]
struct Body<'a> {
    model: &'a str,
    stream: bool,
    #[serde(flatten)]
    generation: Value,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Tool<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    system: Option<[Cacheable<'a>; 1]>,
    messages: Vec<Turn<'a>>,
}

#[derive(Serialize)]
struct Tool<'a> {
    name: &'a str,
    description: &'a str,
    input_schema: &'a Value,
}

#[derive(Serialize)]
struct Turn<'a> {
    role: Role,
    content: Vec<Cacheable<'a>>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Role {
    User,
    Assistant,
}

#[derive(Serialize)]
struct Cacheable<'a> {
    #[serde(flatten)]
    content: Content<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache_control: Option<&'a Value>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Content<'a> {
    Text {
        text: &'a str,
    },
    Thinking {
        thinking: &'a str,
        signature: &'a str,
    },
    RedactedThinking {
        data: &'a str,
    },
    ToolUse {
        id: Cow<'a, str>,
        name: &'a str,
        input: Cow<'a, RawValue>,
    },
    ToolResult {
        tool_use_id: Cow<'a, str>,
        content: Cow<'a, str>,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        is_error: bool,
    },
}

pub(crate) fn headers(model: &str) -> HeaderMap {
    let mut headers = HeaderMap::new();
    headers.insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
    if let Some(beta) = Claude::named(model).and_then(Claude::beta) {
        headers.insert("anthropic-beta", HeaderValue::from_static(beta));
    }
    headers
}

pub(crate) fn body(model: &str, request: &Request<'_>) -> Vec<u8> {
    let breakpoint = json!({"type": "ephemeral"});
    let mut messages = turns(request.messages);
    for turn in messages.iter_mut().rev().filter(|turn| turn.role == Role::User).take(CACHED_USER_TURNS) {
        if let Some(last) = turn.content.last_mut() {
            last.cache_control = Some(&breakpoint);
        }
    }
    let tools = request.tools.iter();
    let body = Body {
        model,
        stream: true,
        generation: capabilities::generation(model, request.effort),
        tools: tools
            .map(|tool| Tool { name: &tool.name, description: &tool.description, input_schema: &tool.parameters })
            .collect(),
        // This entry covers the tools too, and outlives a summary.
        system: not_blank(request.system)
            .map(|text| [Cacheable { content: Content::Text { text }, cache_control: Some(&breakpoint) }]),
        messages,
    };
    serde_json::to_vec(&body).expect("every key is a string")
}

fn turns<'a>(messages: &[Message<'a>]) -> Vec<Turn<'a>> {
    let mut turns = Vec::new();
    for message in messages {
        match *message {
            Message::User(blocks) => {
                for text in blocks.iter().filter_map(Block::as_text) {
                    push(&mut turns, Role::User, Content::Text { text: not_blank(text).unwrap_or("(empty message)") });
                }
            }
            Message::ToolResult { id, content, is_error } => {
                let text = Block::join_text(content);
                let content = if text.trim().is_empty() { "(no output)".into() } else { text };
                push(&mut turns, Role::User, Content::ToolResult { tool_use_id: plain_id(id), content, is_error });
            }
            Message::Assistant(parts) => {
                // The API refuses a message that ends in thinking.
                let mut contents: Vec<_> = parts.iter().filter_map(content).collect();
                while let Some(Content::Thinking { .. } | Content::RedactedThinking { .. }) = contents.last() {
                    contents.pop();
                }
                contents.into_iter().for_each(|content| push(&mut turns, Role::Assistant, content));
            }
        }
    }
    for turn in &mut turns {
        turn.content.sort_by_key(|block| !matches!(block.content, Content::ToolResult { .. }));
    }
    turns
}

fn push<'a>(turns: &mut Vec<Turn<'a>>, role: Role, content: Content<'a>) {
    let block = Cacheable { content, cache_control: None };
    match turns.last_mut() {
        Some(turn) if turn.role == role => turn.content.push(block),
        _ => turns.push(Turn { role, content: vec![block] }),
    }
}

fn content(part: &Part) -> Option<Content<'_>> {
    match part {
        Part::Text { text } | Part::Refusal { text } => not_blank(text).map(|text| Content::Text { text }),
        Part::Reasoning { text, replay } => {
            let replay = replay.as_ref()?;
            match replay["signature"].as_str() {
                Some(signature) => Some(Content::Thinking { thinking: text, signature }),
                None => replay["redacted"].as_str().map(|data| Content::RedactedThinking { data }),
            }
        }
        Part::ToolCall(call) => {
            Some(Content::ToolUse { id: plain_id(&call.id), name: &call.name, input: call.arguments_object() })
        }
    }
}

/// The API refuses a text block that holds only white space.
fn not_blank(text: &str) -> Option<&str> {
    (!text.trim().is_empty()).then_some(text)
}

/// Other providers' ids, such as `functions.bash:0`, have characters that the API refuses.
fn plain_id(id: &str) -> Cow<'_, str> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-');
    if id.chars().all(is_plain) {
        return id.into();
    }
    id.chars().map(|c| if is_plain(c) { c.to_string() } else { format!("_{:x}", u32::from(c)) }).collect()
}
