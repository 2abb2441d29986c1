//! The members and headers of a request that set how much a model thinks and writes.

use reqwest::header::{HeaderMap, HeaderValue};
use serde_json::{Value, json};

use crate::Effort;
use crate::effort::Level;
use crate::table::Thinking;
use crate::target::Target;

/// `max_tokens` is required, and other makers' models behind this API accept at least about this much.
const UNKNOWN_OUTPUT_TOKENS: u64 = 16_000;
/// The output counts against the context, of which it gets at most one part in this many.
const CONTEXT_PER_OUTPUT: u64 = 3;
/// Thinking budgets by effort, for models that do not set their own.
const BUDGET_TOKENS_LOW: u64 = 2_000;
const BUDGET_TOKENS_MEDIUM: u64 = 8_000;
const BUDGET_TOKENS_HIGH: u64 = 16_000;
const BUDGET_TOKENS_MAX: u64 = 32_000;

/// Whether the only thinking blocks with text are progress updates. In a summary, nothing tells those from reasoning.
pub(crate) fn shows_updates(target: &Target) -> bool {
    target.entry.progress_updates == Some(true) && is_adaptive(target)
}

pub(crate) fn is_adaptive(target: &Target) -> bool {
    matches!(target.entry.thinking, Some(Thinking::Adaptive | Thinking::Bound))
}

pub(crate) fn headers(target: &Target) -> HeaderMap {
    let mut headers = HeaderMap::new();
    headers.insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
    let betas = [
        (target.entry.thinking == Some(Thinking::Budget), "interleaved-thinking-2025-05-14"),
        (target.entry.thinking == Some(Thinking::Bound), "thinking-binding-controls-2026-08-01"),
        (shows_updates(target), "thinking-display-updates-2026-08-18"),
    ];
    let betas: Vec<_> = betas.into_iter().filter_map(|(is_used, beta)| is_used.then_some(beta)).collect();
    if !betas.is_empty() {
        headers.insert("anthropic-beta", betas.join(",").try_into().expect("the names are printable"));
    }
    headers
}

pub(super) fn members(target: &Target, effort: Option<Effort>) -> Value {
    let room = target.entry.context_tokens.map_or(u64::MAX, |context| context / CONTEXT_PER_OUTPUT);
    let output_tokens = target.entry.output_tokens.unwrap_or(UNKNOWN_OUTPUT_TOKENS).min(room);
    let mut members = json!({"max_tokens": output_tokens});
    if is_adaptive(target) {
        adaptive(target, target.level(effort, true), &mut members);
    } else if let Some(budget) = budget_tokens(target, effort) {
        // Thinking counts towards `max_tokens`, and the answer needs room too.
        members["thinking"] = json!({"type": "enabled", "budget_tokens": budget.min(output_tokens / 2)});
    }
    members
}

fn adaptive(target: &Target, level: Option<Level>, members: &mut Value) {
    if level == Some(Level::None) {
        members["thinking"] = json!({"type": "disabled"});
        return;
    }
    // Newer models send no text of their thinking unless asked.
    let display = if shows_updates(target) { "updates" } else { "summarized" };
    members["thinking"] = json!({"type": "adaptive", "display": display});
    if target.entry.thinking == Some(Thinking::Bound) {
        // A summary, or a change of instructions or tools, would otherwise make every later request a 400.
        members["thinking"]["block_binding"] = json!({"prefix_mismatch_behavior": "drop_block"});
    }
    if let Some(level) = level {
        members["output_config"] = json!({"effort": level});
    }
}

pub(crate) fn budget_tokens(target: &Target, effort: Option<Effort>) -> Option<u64> {
    let effort = effort.or(target.entry.thinking.map(|_| Effort::Medium))?;
    match target.level(Some(effort), true)? {
        Level::None => None,
        _ if effort == Effort::Max => Some(BUDGET_TOKENS_MAX),
        Level::Minimal | Level::Low => Some(BUDGET_TOKENS_LOW),
        Level::Medium => Some(BUDGET_TOKENS_MEDIUM),
        Level::High | Level::Xhigh | Level::Max => Some(BUDGET_TOKENS_HIGH),
    }
}
