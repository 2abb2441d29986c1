//! Histories that providers refuse, whatever the model.

use serde_json::Value;

use crate::model::Heard;
use crate::model::heard::{blocks_of, items, results};

const RESPONSES_ID_BYTES_MAX: usize = 64;

pub(super) fn check(heard: &Heard) -> Result<(), String> {
    check_messages(items(&heard.body["messages"]))?;
    check_items(items(&heard.body["input"]), heard.body["store"] != false)
}

fn check_messages(messages: &[Value]) -> Result<(), String> {
    let mut open = Vec::new();
    for message in messages {
        for (id, _) in results(message) {
            let at = open.iter().position(|call| *call == id);
            open.remove(at.ok_or_else(|| format!("a result with no open call: {id}"))?);
        }
        let mut blocks = items(&message["content"]).iter().skip_while(|block| block["type"] == "tool_result");
        if let Some(late) = blocks.find(|block| block["type"] == "tool_result") {
            return Err(format!("a result after other content: {}", late["tool_use_id"]));
        }
        if message["role"] != "tool" && !open.is_empty() {
            break;
        }
        let is_plain = |id: &str| id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        let mut uses = blocks_of(&message["content"], "tool_use");
        if let Some(call) = uses.find(|call| !call["id"].as_str().is_some_and(is_plain)) {
            return Err(format!("an id with other characters than letters, digits, _ and -: {}", call["id"]));
        }
        let calls = items(&message["tool_calls"]).iter().chain(blocks_of(&message["content"], "tool_use"));
        open.extend(calls.map(|call| &call["id"]));
    }
    open.first().map_or(Ok(()), |id| Err(format!("a call with no result directly after it: {id}")))
}

fn check_items(input: &[Value], is_stored: bool) -> Result<(), String> {
    let mut open = Vec::new();
    for (at, item) in input.iter().enumerate() {
        let id = item["call_id"].as_str().unwrap_or_default();
        match item["type"].as_str().unwrap_or_default() {
            _ if id.len() > RESPONSES_ID_BYTES_MAX => return Err(format!("a call_id that is too long: {id}")),
            kind @ ("function_call" | "custom_tool_call") => open.push((kind, id)),
            output @ ("function_call_output" | "custom_tool_call_output") => {
                let call = open.iter().position(|call| *call == (output.trim_end_matches("_output"), id));
                open.remove(call.ok_or_else(|| format!("a result with no open call: {id}"))?);
            }
            "reasoning" | "item_reference"
                if !is_stored && item["encrypted_content"].is_null() && item["content"].is_null() =>
            {
                return Err(format!("no item {} is found: none is kept when `store` is false", item["id"]));
            }
            "reasoning" if !item["summary"].is_array() => return Err("a reasoning item with no summary".into()),
            "reasoning" if input.get(at + 1).is_none_or(|next| next["role"] == "user") => {
                return Err("a reasoning item without the item that followed it".into());
            }
            _ => {}
        }
    }
    open.first().map_or(Ok(()), |(_, id)| Err(format!("a call with no result: {id}")))
}
