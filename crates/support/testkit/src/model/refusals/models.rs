//! What particular models refuse, by the names that their makers give them.

use serde_json::Value;

use crate::model::Heard;
use crate::model::format::{CHAT_PATH, MESSAGES_PATH};
use crate::model::heard::items;

const OPENAI_EFFORTS: [&str; 7] = ["none", "minimal", "low", "medium", "high", "xhigh", "max"];
const CLAUDE_EFFORTS: [&str; 5] = ["low", "medium", "high", "xhigh", "max"];
const CHAT_ID_BYTES_MAX: usize = 40;

pub(super) fn is_blind(model: &str) -> bool {
    ["gpt-4", "o3-mini", "deepseek-v4-pro"].contains(&model)
}

pub(super) fn check(heard: &Heard) -> Result<(), String> {
    let fault = if heard.path == MESSAGES_PATH { of_claude(heard) } else { of_openai(heard) };
    fault.map_or(Ok(()), |fault| Err(format!("{} {fault}", heard.model())))
}

fn starts_with_any(model: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| model.starts_with(start))
}

fn of_claude(heard: &Heard) -> Option<&'static str> {
    let thinking = &heard.body["thinking"];
    let effort = heard.body["output_config"]["effort"].as_str();
    let betas = heard.headers.get_all("anthropic-beta");
    let has_beta = |name| betas.iter().any(|betas| betas.to_str().is_ok_and(|betas| betas.contains(name)));
    let always_thinks = starts_with_any(heard.model(), &["claude-fable-", "claude-opus-5-6", "claude-sonnet-5-6"]);
    let budget = thinking["budget_tokens"].as_u64();
    Some(if effort.is_some_and(|effort| !CLAUDE_EFFORTS.contains(&effort)) {
        "has no such effort"
    } else if always_thinks && (thinking["type"] == "disabled" || thinking["type"] == "enabled") {
        "takes only adaptive thinking"
    } else if thinking["type"] == "adaptive" && heard.model().contains("-4-5") {
        "has no adaptive thinking"
    } else if budget.is_some_and(|budget| budget < 1_024 || Some(budget) >= heard.body["max_tokens"].as_u64()) {
        "needs a thinking budget of at least 1,024 and below max_tokens"
    } else if thinking["display"] == "updates" && !has_beta("thinking-display-updates-2026-08-18") {
        "shows progress updates only with their beta"
    } else if !thinking["block_binding"].is_null() && !has_beta("thinking-binding-controls-2026-08-01") {
        "takes block_binding only with its beta"
    } else {
        return None;
    })
}

fn of_openai(heard: &Heard) -> Option<&'static str> {
    let model = heard.model();
    let effort = heard.body["reasoning_effort"].as_str().or(heard.body["reasoning"]["effort"].as_str());
    let lacks_effort = match effort {
        None => false,
        Some(effort) if !OPENAI_EFFORTS.contains(&effort) || model.starts_with("gpt-4") => true,
        Some("none") => model.ends_with("-astra") || ["gpt-5", "o3", "gpt-6.1-sol", "gpt-6.2-sol"].contains(&model),
        Some("minimal") => starts_with_any(model, &["gpt-5.", "gpt-6", "o3"]),
        Some("max") => starts_with_any(model, &["gpt-5.1", "gpt-5.2", "gpt-5.4", "gpt-5.5", "o3"]),
        Some(_) => false,
    };
    if lacks_effort {
        return Some("has no such effort");
    }
    if heard.path == CHAT_PATH {
        return in_chat(heard, effort);
    }
    let asks_for_reasoning = items(&heard.body["include"]).iter().any(|part| part == "reasoning.encrypted_content");
    (asks_for_reasoning && model.starts_with("gpt-4")).then_some("has no encrypted content")
}

fn in_chat(heard: &Heard, effort: Option<&str>) -> Option<&'static str> {
    let model = heard.model();
    let is_gpt = model.starts_with("gpt-");
    let reasons = match effort {
        Some(effort) => effort != "none" && starts_with_any(model, &["gpt-5.4", "gpt-5.5", "gpt-5.6", "gpt-6"]),
        None => starts_with_any(model, &["gpt-5.6", "gpt-6"]),
    };
    let mut calls = heard.messages().flat_map(|message| items(&message["tool_calls"]));
    let lacks_reasoning = |message: &Value| {
        !message["tool_calls"].is_null() && message["reasoning_content"].as_str().is_none_or(str::is_empty)
    };
    Some(if is_gpt && (model.ends_with("-pro") || model.contains("-codex")) {
        "is served only at /v1/responses"
    } else if reasons && heard.has_tools() {
        "takes no function tools with reasoning in Chat Completions: use /v1/responses"
    } else if is_gpt && calls.any(|call| call["id"].as_str().is_some_and(|id| id.len() > CHAT_ID_BYTES_MAX)) {
        "takes no tool call id of over 40 characters"
    } else if model.starts_with("kimi-k3") && heard.messages().any(lacks_reasoning) {
        "needs a reasoning_content with each tool call"
    } else {
        return None;
    })
}
