//! What `towline doctor --model` asks a model, and how it judges the answers.
//!
//! A thing that fails is broken if the table of models says that the model has it. Otherwise it does not apply.

use std::time::Duration;

use bytes::Bytes;
use serde_json::{Value, json};
use towline_model::{Block, Effort, Format, Message, ModelError, Part, Picture, Reply, ToolSpec};
use uuid::Uuid;

use super::probe::Probe;
use crate::print::text;

/// A model that chooses when to think skips it for an easy question, or at a low effort.
const TOOL_QUESTION: &str = "Work out the least number above 100 that leaves 3 when divided by 7, and 5 when divided \
                             by 11. Call open_locker with it, once. Then tell me the code that was inside.";
const TOOL_EFFORT: Effort = Effort::High;
const TOOL: &str = "open_locker";

const STRIPES: [&str; 4] = ["blue", "yellow", "red", "green"];

/// Providers cache nothing shorter than a minimum, which is 4,096 tokens at most. These lines make about 5,000.
const CACHED_LINES: usize = 460;
/// A cache may take a moment to fill, and a request may reach a machine that lacks it.
const CACHE_TRIES_MAX: usize = 3;
const CACHE_PAUSE: Duration = Duration::from_secs(1);

/// Of a model's answer in a message.
const QUOTED_COLUMNS_MAX: usize = 100;

pub enum Outcome {
    Works(String),
    Broken(String),
    DoesNotApply(String),
}

use Outcome::{Broken, DoesNotApply, Works};

/// A reply that calls the tool, and that call's id.
pub struct ToolStep {
    parts: Vec<Part>,
    id: String,
}

fn tools() -> [ToolSpec; 1] {
    let parameters = json!({"type": "object", "properties": {"number": {"type": "integer"}}, "required": ["number"]});
    [ToolSpec { name: TOOL.into(), description: "Opens a locker, and gives the code inside.".into(), parameters }]
}

/// The first call. An error means that the model cannot be asked anything.
pub async fn tool_call(probe: &mut Probe) -> Result<(Outcome, Option<ToolStep>), ModelError> {
    let reply = probe.ask(&[Message::User(&[Block::text(TOOL_QUESTION)])], &tools(), Some(TOOL_EFFORT)).await?;
    let mut calls =
        reply.parts.iter().filter_map(|part| if let Part::ToolCall(call) = part { Some(call) } else { None });
    let Some(call) = calls.next().cloned() else {
        return Ok((Broken(format!("it called no tool, and answered {}", quoted(&answer(&reply)))), None));
    };
    let arguments = serde_json::from_str::<Value>(&call.arguments).unwrap_or_default();
    if call.name != TOOL || !arguments["number"].is_number() {
        let made = quoted(&format!("{} {}", call.name, call.arguments));
        return Ok((Broken(format!("its call does not fit the tool: {made}")), None));
    }
    // Each further call would need a result of its own.
    let is_kept = |part: &Part| !matches!(part, Part::ToolCall(other) if other.id != call.id);
    let parts = reply.parts.into_iter().filter(is_kept).collect();
    Ok((Works("it called the tool, with arguments that fit".into()), Some(ToolStep { parts, id: call.id })))
}

/// Gives the tool's result, and with it the step's reasoning. Judges the first, and then the second.
pub async fn result_and_reasoning(probe: &mut Probe, step: &ToolStep) -> [Outcome; 2] {
    let has_reasoning = step.parts.iter().any(Part::is_reasoning);
    let code = Uuid::new_v4().simple().to_string()[..8].to_owned();
    let mut replied = give_result(probe, &step.parts, &step.id, &code).await;
    let reasoning = match &replied {
        _ if !has_reasoning => without_reasoning(probe),
        Ok(_) if probe.lost_reasoning => {
            Broken("the provider refused its own reasoning when that was sent back".into())
        }
        Ok(_) => Works("it reasoned, and the provider took that back".into()),
        Err(error) => {
            // Only the same request without it can show that the reasoning was the cause.
            let refusal = matches!(error, ModelError::Fatal(_)).then(|| error.to_string());
            if refusal.is_some() {
                let parts: Vec<_> = step.parts.iter().filter(|part| !part.is_reasoning()).cloned().collect();
                replied = give_result(probe, &parts, &step.id, &code).await.or(replied);
            }
            match refusal.filter(|_| replied.is_ok()) {
                Some(refusal) => Broken(format!("it is refused when it is sent back: {refusal}")),
                None => Broken("the request that sent it back failed, as above".into()),
            }
        }
    };
    let result = match replied.map(|reply| answer(&reply)) {
        Ok(answer) if answer.to_lowercase().contains(&code) => Works("it read the tool's result".into()),
        Ok(answer) => Broken(format!("the result had the code {code}, and it answered {}", quoted(&answer))),
        Err(error) => Broken(error.to_string()),
    };
    [result, reasoning]
}

async fn give_result(probe: &mut Probe, parts: &[Part], id: &str, code: &str) -> Result<Reply, ModelError> {
    let question = [Block::text(TOOL_QUESTION)];
    let content = &[Block::text(format!("The code is {code}"))];
    let messages =
        [Message::User(&question), Message::Assistant(parts), Message::ToolResult { id, content, is_error: false }];
    probe.ask(&messages, &tools(), Some(TOOL_EFFORT)).await
}

fn without_reasoning(probe: &Probe) -> Outcome {
    let is_chat = probe.providers.format(&probe.model) == Some(Format::ChatCompletions);
    match (probe.facts.reasons, probe.providers.effort_remark(&probe.model, TOOL_EFFORT)) {
        (Some(false), _) => DoesNotApply("this model does not reason".into()),
        (None, _) => DoesNotApply("it sent none, and is not known to reason".into()),
        (Some(true), Some(remark)) => Broken(format!("it sent none: {remark}")),
        (Some(true), None) if is_chat => DoesNotApply("it sent none, as is usual in Chat Completions".into()),
        (Some(true), None) => Broken("it sent none at the effort high, so an agent would lose it between steps".into()),
    }
}

pub async fn picture(probe: &mut Probe) -> Outcome {
    if probe.facts.sees_pictures == Some(false) {
        return DoesNotApply("this model does not see pictures".into());
    }
    let data = Bytes::from_static(include_bytes!("stripes.png"));
    let picture = Picture { id: "stripes".into(), media_type: "image/png".into(), width: 256, height: 128, data };
    let blocks =
        [Block::Picture(picture), Block::text("Name the colours of these stripes from left to right, in English.")];
    let fault = match probe.ask(&[Message::User(&blocks)], &[], None).await.map(|reply| answer(&reply)) {
        Ok(answer) if names_stripes(&answer) => return Works("it named the colours in a picture".into()),
        Ok(answer) => format!("the stripes were {}, and it answered {}", STRIPES.join(", "), quoted(&answer)),
        Err(error @ ModelError::Transient { .. }) => return Broken(error.to_string()),
        Err(error) => error.to_string(),
    };
    match probe.facts.sees_pictures {
        Some(_) => Broken(fault),
        None => DoesNotApply(format!("it is not known to see pictures: {fault}")),
    }
}

fn names_stripes(answer: &str) -> bool {
    let answer = answer.to_lowercase();
    let colours: Vec<_> = answer.split(|c: char| !c.is_alphabetic()).filter(|word| STRIPES.contains(word)).collect();
    colours.starts_with(&STRIPES)
}

/// Sends a long message, and then the conversation that grows from it, as an agent's does.
pub async fn cache(probe: &mut Probe) -> Outcome {
    if probe.facts.has_cache == Some(false) {
        return DoesNotApply("this model has no price for cached input".into());
    }
    let lines = (0..CACHED_LINES).map(|line| format!("Line {line} of this text is only here to fill it.\n"));
    let long = [Block::text(lines.collect::<String>() + "Answer with the word yes.")];
    let yes = [Part::Text { text: "yes".into() }];
    let again = [Block::text("Once more.")];
    let mut messages = vec![Message::User(&long)];
    let mut fault = String::new();
    for attempt in 0..=CACHE_TRIES_MAX {
        let usage = match probe.ask(&messages, &[], None).await {
            Ok(reply) => reply.usage,
            Err(ModelError::ContextOverflow(cause)) => {
                return Broken(format!("its context is too small for an agent: {cause}"));
            }
            Err(error) => return Broken(error.to_string()),
        };
        let Some(usage) = usage else {
            fault = "the provider reports no usage".into();
            break;
        };
        let share = format!("{} of {} tokens came from the cache", usage.cached_tokens, usage.prompt_tokens);
        if attempt > 0 && usage.cached_tokens > usage.prompt_tokens / 2 {
            return Works(share);
        }
        fault = format!("{share}, after {CACHE_TRIES_MAX} tries");
        if (1..CACHE_TRIES_MAX).contains(&attempt) {
            tokio::time::sleep(CACHE_PAUSE).await;
        }
        messages.extend([Message::Assistant(&yes), Message::User(&again)]);
    }
    match probe.facts.has_cache {
        Some(_) => Broken(format!("{fault}, so each step may cost the full price")),
        None => DoesNotApply(format!("it is not known to have a cache: {fault}")),
    }
}

fn answer(reply: &Reply) -> String {
    let texts = reply.parts.iter().filter_map(|part| match part {
        Part::Text { text } | Part::Refusal { text } => Some(text.as_str()),
        _ => None,
    });
    texts.collect::<Vec<_>>().join(" ")
}

fn quoted(answer: &str) -> String {
    let line = text::one_line(answer);
    let start = text::fitting(&line, QUOTED_COLUMNS_MAX);
    format!("`{start}{}`", if start.len() < line.len() { "…" } else { "" })
}
