//! Finds the tool calls whose results a request is the first to bring, in any of the three formats.

use super::json::{Object, each_object};

/// The ids in the results that follow the model's last words or calls. None, if the conversation cannot be read.
pub(super) fn calls(request: &Object<'_>) -> Vec<String> {
    let mut calls = Vec::new();
    let Some(conversation) = request.get("messages").or(request.get("input")) else { return calls };
    let read = each_object(conversation, |item| {
        let kind = item.text("type")?.unwrap_or_default();
        if kind.ends_with("_call") || item.text("role")?.as_deref() == Some("assistant") {
            calls.clear();
        } else if let Some(id) = item.text("tool_call_id")?.or(item.text("call_id")?) {
            calls.push(id);
        } else if let Some(blocks) = item.get("content") {
            each_object(blocks, |block| block.text("tool_use_id").map(|id| calls.extend(id)))?;
        }
        Ok(())
    });
    read.map_or(Vec::new(), |()| calls)
}

#[test]
fn only_the_results_since_the_model_last_spoke_count() {
    use serde_json::json;
    let said = json!({"role": "assistant", "content": "Running."});
    let steer = json!({"role": "user", "content": "Hurry."});
    let tool = |id| json!({"role": "tool", "tool_call_id": id, "content": ""});
    let block = |id| json!({"type": "tool_result", "tool_use_id": id});
    let blocks = |blocks| json!({"role": "user", "content": blocks});
    let call = |id| json!({"type": "custom_tool_call", "call_id": id});
    let output = |id| json!({"type": "custom_tool_call_output", "call_id": id});
    let both = ["b", "c"];
    for (request, expected) in [
        (json!({"messages": [said, tool("a"), said, tool("b"), tool("c"), steer]}), &both[..]),
        (
            json!({"messages": [said, blocks(json!([block("a")])), said, blocks(json!([block("b"), block("c")]))]}),
            &both,
        ),
        (json!({"input": [call("a"), output("a"), call("b"), call("c"), output("b"), output("c")]}), &both),
        (json!({"messages": [said, tool("a"), said, steer]}), &[]),
        (json!({"messages": [said, tool("a"), {"role": "tool", "tool_call_id": 7}]}), &[]),
        (json!({"input": "Begin."}), &[]),
    ] {
        let request = serde_json::value::to_raw_value(&request).unwrap();
        assert_eq!(calls(&Object::parse(&request).unwrap()), expected, "{request}");
    }
}
