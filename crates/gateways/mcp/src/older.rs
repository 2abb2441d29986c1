//! Puts a newer server's tools and results in the shape of revision 2025-11-25, which the channels carry.

use rmcp::model::Tool;
use serde_json::{Value, json};

/// Older clients refuse a whole list for one tool whose structured result is not an object.
pub fn tool(mut tool: Tool) -> Tool {
    tool.output_schema.take_if(|schema| schema.get("type").is_none_or(|kind| kind != "object"));
    tool
}

pub fn result(mut result: Value) -> Value {
    let Some(members) = result.as_object_mut() else { return result };
    members.retain(|name, _| !["resultType", "ttlMs", "cacheScope"].contains(&name.as_str()));
    if let Some(Value::Object(meta)) = members.get_mut("_meta") {
        meta.shift_remove("io.modelcontextprotocol/serverInfo");
        if meta.is_empty() {
            members.shift_remove("_meta");
        }
    }
    if members.get("structuredContent").is_some_and(|structured| !structured.is_object())
        && let Some(structured) = members.shift_remove("structuredContent")
        && let Some(Value::Array(blocks)) = members.get_mut("content")
        && blocks
            .iter()
            .all(|block| serde_json::from_str(block["text"].as_str().unwrap_or("")).ok().as_ref() != Some(&structured))
    {
        blocks.push(json!({ "type": "text", "text": structured.to_string() }));
    }
    result
}
