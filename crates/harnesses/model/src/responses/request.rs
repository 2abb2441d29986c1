//! Writes a Responses request.
//!
//! Items go back without their ids, which the provider would look for in a store that does not have them.

use std::borrow::Cow;
use std::collections::HashSet;

use serde::Serialize;
use serde_json::Value;
use xxhash_rust::xxh3::Xxh3;

use super::tools::{self, Tool};
use crate::content::{DataUrl, Piece, only_text, pieces};
use crate::effort::Level;
use crate::target::{Target, accepted_id};
use crate::{Block, Message, Part, Request};

const ID_BYTES_MAX: usize = 64;

#[derive(Serialize)]
struct Body<'a> {
    model: &'a str,
    stream: bool,
    store: bool,
    prompt_cache_key: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    include: Option<[&'a str; 1]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning: Option<Reasoning>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Tool<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    instructions: Option<&'a str>,
    input: Vec<Item<'a>>,
}

#[derive(Serialize)]
struct Reasoning {
    #[serde(skip_serializing_if = "Option::is_none")]
    effort: Option<Level>,
    #[serde(skip_serializing_if = "Option::is_none")]
    summary: Option<&'static str>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Item<'a> {
    Message {
        role: &'a str,
        content: Content<'a>,
        #[serde(skip_serializing_if = "Option::is_none")]
        phase: Option<&'a str>,
    },
    AdditionalTools {
        role: &'a str,
        tools: Vec<Tool<'a>>,
    },
    FunctionCall {
        call_id: Cow<'a, str>,
        name: &'a str,
        arguments: Cow<'a, str>,
    },
    FunctionCallOutput {
        call_id: Cow<'a, str>,
        output: Content<'a>,
    },
    CustomToolCall {
        call_id: Cow<'a, str>,
        name: &'a str,
        input: String,
    },
    CustomToolCallOutput {
        call_id: Cow<'a, str>,
        output: Content<'a>,
    },
    #[serde(untagged)]
    Reasoning(&'a Value),
}

#[derive(Serialize)]
#[serde(untagged)]
enum Content<'a> {
    Text(Cow<'a, str>),
    Parts(Vec<InputPart<'a>>),
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum InputPart<'a> {
    InputText { text: Cow<'a, str> },
    InputImage { image_url: DataUrl<'a>, detail: &'a str },
}

pub(crate) fn body(target: &Target, request: &Request<'_>) -> Vec<u8> {
    let mut tools: Vec<_> = request.tools.iter().map(|tool| tools::tool(tool, target)).collect();
    let mut input = Vec::with_capacity(request.messages.len() + 2);
    // A ChatGPT plan takes no plain tools at the top level.
    if target.is_plan && !tools.is_empty() {
        input.push(Item::AdditionalTools { role: "developer", tools: std::mem::take(&mut tools) });
    }
    // From GPT-6.2 on, `instructions` are not cached. Other makers' chat templates may not know the developer's role.
    let mut instructions = Some(request.system).filter(|system| !system.is_empty());
    if let Some(system) = instructions.take_if(|_| target.entry.is_by("openai")) {
        input.push(message("developer", vec![Piece::Text(system.into())]));
    }
    history(target, request.messages, &mut input);
    let reasons = target.entry.efforts.as_ref().map(|efforts| !efforts.is_empty());
    let effort = target.level(request.effort, true);
    let summary = (effort != Some(Level::None)).then_some("auto");
    let body = Body {
        model: &target.name,
        stream: true,
        store: false,
        prompt_cache_key: cache_key(request),
        include: (reasons != Some(false)).then_some(["reasoning.encrypted_content"]),
        reasoning: (effort.is_some() || reasons == Some(true)).then_some(Reasoning { effort, summary }),
        tools,
        instructions,
        input,
    };
    serde_json::to_vec(&body).expect("every key is a string")
}

/// Requests with one key go to one cache. A conversation keeps its start until a summary, which ends its cache anyway.
fn cache_key(request: &Request<'_>) -> String {
    let mut hasher = Xxh3::new();
    hasher.update(request.system.as_bytes());
    if let Some(Message::User(blocks)) = request.messages.first() {
        blocks.iter().filter_map(Block::as_text).take(1).for_each(|text| hasher.update(text.as_bytes()));
    }
    format!("towline-{:016x}", hasher.digest())
}

fn history<'a>(target: &Target, messages: &[Message<'a>], input: &mut Vec<Item<'a>>) {
    let mut custom_calls = HashSet::new();
    for said in messages {
        match *said {
            Message::User(blocks) => input.push(message("user", pieces(blocks, target))),
            Message::Assistant(parts) => assistant(target, parts, input, &mut custom_calls),
            Message::ToolResult { id, content, .. } => {
                let pieces = pieces(content, target);
                let output = only_text(&pieces).map_or_else(|| parts(pieces), Content::Text);
                input.push(match custom_calls.remove(id) {
                    true => Item::CustomToolCallOutput { call_id: call_id(id), output },
                    false => Item::FunctionCallOutput { call_id: call_id(id), output },
                });
            }
        }
    }
}

fn assistant<'a>(target: &Target, parts: &'a [Part], input: &mut Vec<Item<'a>>, custom_calls: &mut HashSet<&'a str>) {
    let mut phase = None;
    for part in parts {
        match part {
            Part::Text { text } | Part::Refusal { text } if !text.is_empty() => {
                input.push(Item::Message {
                    role: "assistant",
                    content: Content::Text(text.into()),
                    phase: phase.take(),
                });
            }
            Part::Reasoning { replay: Some(replay), .. } => {
                // A phase is no secret, and means the same to all of OpenAI's models.
                phase = replay["phase"].as_str().filter(|_| target.can_read(replay) || target.entry.is_by("openai"));
                input.extend(replay.get("item").filter(|_| target.can_read(replay)).map(Item::Reasoning));
            }
            Part::ToolCall(call) => input.push(match tools::custom_input(call, target) {
                Some(input) => {
                    custom_calls.insert(&call.id);
                    Item::CustomToolCall { call_id: call_id(&call.id), name: call.sendable_name(), input }
                }
                None => Item::FunctionCall {
                    call_id: call_id(&call.id),
                    name: call.sendable_name(),
                    arguments: call.arguments_text(),
                },
            }),
            _ => {}
        }
    }
    // The API refuses reasoning that led to nothing.
    while let Some(Item::Reasoning(_)) = input.last() {
        input.pop();
    }
}

fn message<'a>(role: &'a str, pieces: Vec<Piece<'a>>) -> Item<'a> {
    Item::Message { role, content: parts(pieces), phase: None }
}

fn parts(pieces: Vec<Piece<'_>>) -> Content<'_> {
    let part = |piece| match piece {
        Piece::Text(text) => InputPart::InputText { text },
        Piece::Picture(picture) => InputPart::InputImage { image_url: DataUrl(picture), detail: "auto" },
    };
    Content::Parts(pieces.into_iter().map(part).collect())
}

fn call_id(id: &str) -> Cow<'_, str> {
    accepted_id(id, id.len() <= ID_BYTES_MAX)
}
