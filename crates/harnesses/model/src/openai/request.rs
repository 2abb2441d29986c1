//! Writes a Chat Completions request.
//!
//! It names no output limit: servers disagree on the member's name, and each has a default that fits its model.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::{Value, json};

use super::content::Content;
use crate::content::{Piece, only_text, pieces};
use crate::effort::Level;
use crate::target::{Target, accepted_id};
use crate::{Message, Part, Request};

/// OpenAI refuses a longer tool call id.
const ID_BYTES_MAX: usize = 40;
/// Mistral's models take only ids of this many letters and digits.
const MISTRAL_ID_BYTES: usize = 9;
/// For a reply that had no reasoning, at a server that requires some. Kimi refuses an empty string.
const NO_REASONING: &str = " ";

#[derive(Serialize)]
struct Body<'a> {
    model: &'a str,
    stream: bool,
    stream_options: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_effort: Option<Level>,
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
    System { content: Content<'a> },
    User { content: Content<'a> },
    Assistant(Assistant<'a>),
    Tool { tool_call_id: Cow<'a, str>, content: Content<'a> },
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
    id: Cow<'a, str>,
    function: Function<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    extra_content: Option<&'a Value>,
}

#[derive(Serialize)]
struct Function<'a> {
    name: &'a str,
    arguments: Cow<'a, str>,
}

pub(crate) fn body(target: &Target, request: &Request<'_>) -> Vec<u8> {
    let tools = request.tools.iter();
    let body = Body {
        model: &target.name,
        stream: true,
        stream_options: json!({"include_usage": true}),
        reasoning_effort: target.level(request.effort, !request.tools.is_empty()),
        tools: tools
            .map(|tool| Tool::Function {
                name: &tool.name,
                description: &tool.description,
                parameters: &tool.parameters,
            })
            .collect(),
        messages: turns(target, request),
    };
    serde_json::to_vec(&body).expect("every key is a string")
}

fn turns<'a>(target: &Target, request: &Request<'a>) -> Vec<Turn<'a>> {
    // Claude caches only what is marked, and routers pass the marks on.
    let takes_marks = target.entry.is_by("anthropic") && (target.is_openrouter || target.name.contains("anthropic/"));
    let content = |pieces| Content::new(pieces, takes_marks);
    let user = |turns: &mut Vec<Turn<'a>>, pieces: Vec<Piece<'a>>| match turns.last_mut() {
        // Many chat templates refuse two user messages in a row.
        Some(Turn::User { content }) => content.extend(pieces),
        _ => turns.push(Turn::User { content: content(pieces) }),
    };
    let mut turns = Vec::with_capacity(request.messages.len() + 1);
    if !request.system.is_empty() {
        turns.push(Turn::System { content: content(vec![Piece::Text(request.system.into())]) });
    }
    let mut needs_reasoning = target.entry.reasoning_content == Some(true);
    let mut pictures = Vec::new();
    for (at, message) in request.messages.iter().enumerate() {
        match *message {
            Message::User(blocks) => user(&mut turns, pieces(blocks, target)),
            Message::Assistant(parts) => {
                let Some(mut turn) = assistant(target, parts) else { continue };
                // Only later replies are filled in, so that what was sent before stays as it was.
                needs_reasoning |= turn.reasoning_content.is_some();
                if needs_reasoning && turn.reasoning_content.is_none_or(str::is_empty) {
                    turn.reasoning_content = Some(NO_REASONING);
                }
                turns.push(Turn::Assistant(turn));
            }
            Message::ToolResult { id, content: blocks, .. } => {
                let tool_call_id = call_id(target, id);
                let text = set_pictures_aside(pieces(blocks, target), &tool_call_id, &mut pictures);
                turns.push(Turn::Tool { tool_call_id, content: content(vec![Piece::Text(text)]) });
                if !pictures.is_empty() && !matches!(request.messages.get(at + 1), Some(Message::ToolResult { .. })) {
                    user(&mut turns, std::mem::take(&mut pictures));
                }
            }
        }
    }
    if takes_marks {
        mark(&mut turns);
    }
    turns
}

/// A tool message holds only text, so its pictures follow in a user message after the step's last result.
fn set_pictures_aside<'a>(mut pieces: Vec<Piece<'a>>, id: &str, pictures: &mut Vec<Piece<'a>>) -> Cow<'a, str> {
    for piece in pieces.iter_mut().filter(|piece| matches!(piece, Piece::Picture(_))) {
        pictures.push(Piece::Text(format!("[A picture from the result of the tool call {id}:]").into()));
        pictures.push(std::mem::replace(piece, Piece::Text("[A picture, which follows the results.]".into())));
    }
    only_text(&pieces).unwrap_or_default()
}

/// Marks the system prompt, the end of this request, and the end of the one before, which is where the cache has got to.
fn mark(turns: &mut [Turn<'_>]) {
    let last_reply = turns.iter().rposition(|turn| matches!(turn, Turn::Assistant(_)));
    let system = matches!(turns.first(), Some(Turn::System { .. })).then_some(0);
    for at in [system, last_reply.and_then(|at| at.checked_sub(1)), turns.len().checked_sub(1)].into_iter().flatten() {
        if let Turn::System { content } | Turn::User { content } | Turn::Tool { content, .. } = &mut turns[at] {
            content.mark();
        }
    }
}

/// The history may hold ids that another provider made.
fn call_id<'a>(target: &Target, id: &'a str) -> Cow<'a, str> {
    let fits_mistral = || id.len() == MISTRAL_ID_BYTES && id.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let is_mistral = ["istral", "devstral", "codestral"].iter().any(|part| target.name.to_lowercase().contains(part));
    accepted_id(id, if is_mistral { fits_mistral() } else { id.len() <= ID_BYTES_MAX })
}

/// `None` if the reply had neither text nor calls, which servers refuse.
fn assistant<'a>(target: &Target, parts: &'a [Part]) -> Option<Assistant<'a>> {
    let mut turn = Assistant::default();
    let mut extra = None;
    for part in parts {
        match part {
            Part::Text { text } | Part::Refusal { text } if !text.is_empty() => match &mut turn.content {
                Some(content) => content.to_mut().extend(["\n\n", text]),
                None => turn.content = Some(text.into()),
            },
            Part::Reasoning { replay: Some(replay), .. } if !target.can_read(replay) => {}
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
                id: call_id(target, &call.id),
                function: Function { name: call.sendable_name(), arguments: call.arguments_text() },
                extra_content: extra.filter(|extra| extra["tool_call"] == call.id).map(|extra| &extra["extra_content"]),
            }),
            _ => {}
        }
    }
    (turn.content.is_some() || !turn.tool_calls.is_empty()).then_some(turn)
}
