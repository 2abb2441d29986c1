//! Writes a Messages request.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::thinking;
use crate::content::{Base64, Piece, only_text, pieces};
use crate::target::Target;
use crate::{Message, Part, Request};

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
        text: Cow<'a, str>,
    },
    Image {
        source: Source<'a>,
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
        content: Output<'a>,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        is_error: bool,
    },
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "base64")]
struct Source<'a> {
    media_type: &'a str,
    data: Base64<'a>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Output<'a> {
    Text(Cow<'a, str>),
    Blocks(Vec<Content<'a>>),
}

pub(crate) fn body(target: &Target, request: &Request<'_>) -> Vec<u8> {
    let generation = thinking::members(target, request.effort);
    let breakpoint = json!({"type": "ephemeral"});
    let mut messages = turns(target, request.messages, generation["thinking"]["type"] != "disabled");
    for turn in messages.iter_mut().rev().filter(|turn| turn.role == Role::User).take(CACHED_USER_TURNS) {
        if let Some(last) = turn.content.last_mut() {
            last.cache_control = Some(&breakpoint);
        }
    }
    let tools = request.tools.iter();
    let body = Body {
        model: &target.name,
        stream: true,
        generation,
        tools: tools
            .map(|tool| Tool { name: &tool.name, description: &tool.description, input_schema: &tool.parameters })
            .collect(),
        // This entry covers the tools too, and outlives a summary.
        system: not_blank(request.system)
            .map(|text| [Cacheable { content: Content::Text { text: text.into() }, cache_control: Some(&breakpoint) }]),
        messages,
    };
    serde_json::to_vec(&body).expect("every key is a string")
}

/// With thinking turned off, a request cannot ask for thinking that no longer fits to be dropped, so it gets none.
fn turns<'a>(target: &Target, messages: &[Message<'a>], thinks: bool) -> Vec<Turn<'a>> {
    let mut turns = Vec::new();
    for message in messages {
        match *message {
            Message::User(blocks) => {
                for piece in pieces(blocks, target) {
                    let empty = || Content::Text { text: "(empty message)".into() };
                    push(&mut turns, Role::User, user_content(piece).unwrap_or_else(empty));
                }
            }
            Message::ToolResult { id, content, is_error } => {
                let pieces = pieces(content, target);
                let content = match only_text(&pieces) {
                    Some(text) if text.trim().is_empty() => Output::Text("(no output)".into()),
                    Some(text) => Output::Text(text),
                    None => Output::Blocks(pieces.into_iter().filter_map(user_content).collect()),
                };
                push(&mut turns, Role::User, Content::ToolResult { tool_use_id: plain_id(id), content, is_error });
            }
            Message::Assistant(parts) => {
                let mut contents = assistant(parts, |replay| thinks && target.can_read(replay));
                // The API refuses a message that ends in thinking.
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

fn user_content(piece: Piece<'_>) -> Option<Content<'_>> {
    match piece {
        Piece::Text(text) => not_blank(&text).is_some().then_some(Content::Text { text }),
        Piece::Picture(picture) => {
            Some(Content::Image { source: Source { media_type: &picture.media_type, data: Base64(picture) } })
        }
    }
}

fn assistant(parts: &[Part], can_read: impl Fn(&Value) -> bool) -> Vec<Content<'_>> {
    // A progress update goes back as the thinking block that it was, in place of the text that was shown.
    let mut update = None;
    let contents = parts.iter().filter_map(|part| match part {
        Part::Text { text } if update.take() == Some(text.as_str()) => None,
        Part::Text { text } | Part::Refusal { text } => not_blank(text).map(|text| Content::Text { text: text.into() }),
        Part::Reasoning { text, replay } => {
            let replay = replay.as_ref().filter(|replay| can_read(replay))?;
            update = replay["update"].as_str();
            match replay["signature"].as_str() {
                Some(signature) => Some(Content::Thinking { thinking: update.unwrap_or(text), signature }),
                None => replay["redacted"].as_str().map(|data| Content::RedactedThinking { data }),
            }
        }
        Part::ToolCall(call) => Some(Content::ToolUse {
            id: plain_id(&call.id),
            name: call.sendable_name(),
            input: call.arguments_object(),
        }),
    });
    contents.collect()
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
