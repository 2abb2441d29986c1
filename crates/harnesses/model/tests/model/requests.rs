//! What each API is sent.

use serde_json::{Value, json};
use towline_model::Message::{Assistant, ToolResult};
use towline_model::{Effort, Part, Request};
use towline_testkit::{Heard, ScriptedModel};

use crate::rig::*;

/// A history with all that providers are strict about.
async fn awkward_history(id: &str) -> Heard {
    let empty = [text(""), Part::Reasoning { text: "hm".into(), replay: Some(json!({"signature": "s"})) }];
    let step = [text("On it"), bash("a:0", r#"{"command": "ls"}"#), bash("b", r#"{"comm"#)];
    let messages = [
        user("one"),
        Assistant(&empty),
        user("two"),
        Assistant(&step),
        result("a:0", ""),
        ToolResult { id: "b", content: blocks("cut off"), is_error: true },
        user("three"),
    ];
    Rig::start()
        .await
        .sent(id, &Request { system: "Be brief", messages: &messages, tools: &tools(), effort: None })
        .await
}

#[tokio::test]
async fn a_messages_request_alternates_and_marks_its_cache_entries() {
    let heard = awkward_history(MESSAGES).await;
    let cache = json!({"type": "ephemeral"});
    let expected = json!({
        "model": "scripted",
        "stream": true,
        "max_tokens": 16000,
        "tools": [{"name": "bash", "description": "Runs a command", "input_schema": tools()[0].parameters}],
        "system": [{"type": "text", "text": "Be brief", "cache_control": cache}],
        "messages": [
            {"role": "user", "content": [
                {"type": "text", "text": "one"},
                {"type": "text", "text": "two", "cache_control": cache},
            ]},
            {"role": "assistant", "content": [
                {"type": "text", "text": "On it"},
                {"type": "tool_use", "id": "a_3a0", "name": "bash", "input": {"command": "ls"}},
                {"type": "tool_use", "id": "b", "name": "bash", "input": {"invalid_arguments": "{\"comm"}},
            ]},
            {"role": "user", "content": [
                {"type": "tool_result", "tool_use_id": "a_3a0", "content": "(no output)"},
                {"type": "tool_result", "tool_use_id": "b", "content": "cut off", "is_error": true},
                {"type": "text", "text": "three", "cache_control": cache},
            ]},
        ],
    });
    assert_eq!(heard.body, expected);
    assert_eq!(heard.headers["x-api-key"], ScriptedModel::KEY);
    assert_eq!(heard.headers["anthropic-version"], "2023-06-01");
}

#[tokio::test]
async fn a_chat_request_alternates_and_asks_for_usage() {
    let heard = awkward_history(CHAT).await;
    let call =
        |id, arguments| json!({"id": id, "type": "function", "function": {"name": "bash", "arguments": arguments}});
    let tool = json!({"name": "bash", "description": "Runs a command", "parameters": tools()[0].parameters});
    let expected = json!({
        "model": "scripted",
        "stream": true,
        "stream_options": {"include_usage": true},
        "tools": [{"type": "function", "function": tool}],
        "messages": [
            {"role": "system", "content": "Be brief"},
            {"role": "user", "content": "one\n\ntwo"},
            {"role": "assistant", "content": "On it", "tool_calls": [
                call("a:0", r#"{"command": "ls"}"#),
                call("b", r#"{"invalid_arguments":"{\"comm"}"#),
            ]},
            {"role": "tool", "tool_call_id": "a:0", "content": ""},
            {"role": "tool", "tool_call_id": "b", "content": "cut off"},
            {"role": "user", "content": "three"},
        ],
    });
    assert_eq!(heard.body, expected);
    assert_eq!(heard.headers["authorization"], format!("Bearer {}", ScriptedModel::KEY));
}

#[tokio::test]
async fn the_scripted_model_reads_all_formats_alike() {
    for id in ALL {
        let heard = awkward_history(id).await;
        assert_eq!(heard.user_text().split_whitespace().collect::<Vec<_>>(), ["one", "two", "three"]);
        assert_eq!([heard.system(), heard.last_user_text()], ["Be brief", "three"]);
        assert_eq!((&*heard.tool_results()[1], heard.has_tools()), ("cut off", true));
    }
}

#[tokio::test]
async fn the_scripted_model_refuses_calls_and_results_that_do_not_pair() {
    let step = [bash("a", "{}")];
    for id in ALL {
        for messages in
            [&[user("go"), Assistant(&step), user("stop")][..], &[user("go"), Assistant(&step)], &[result("a", "")]]
        {
            let rig = Rig::start().await;
            let error = finish(rig.call(id, &Request { messages, ..hello() })).await.unwrap_err();
            assert!(error.to_string().contains(&format!("400: {}", rig.model.faults()[0])), "{error}");
        }
    }
}

#[tokio::test]
async fn arguments_that_are_no_json_object_go_back_wrapped() {
    let rig = Rig::start().await;
    for arguments in ["", "[1]", "null", "{} {}", r#"{"half":"\ud83e"}"#] {
        let sent = rig.sent_back(MESSAGES, &[bash("a", arguments)]).await;
        assert_eq!(sent["content"][0]["input"], json!({"invalid_arguments": arguments}));
    }
}

#[tokio::test]
async fn an_address_may_hold_some_of_the_route_and_needs_no_key() {
    let mut rig = Rig::start().await;
    rig.providers.openai_api_key = Some(" ".into());
    rig.providers.anthropic_api_key = None;
    for (chat, messages) in [("/v1/ ", "/ "), ("/v1/chat/completions", "/v1")] {
        rig.providers.openai_base_url = Some(format!(" {}{chat}", rig.model.url()));
        rig.providers.anthropic_base_url = Some(format!(" {}{messages}", rig.model.url()));
        for id in BOTH {
            let headers = rig.sent(id, &hello()).await.headers;
            assert!(!headers.contains_key("authorization") && !headers.contains_key("x-api-key"));
        }
    }
}

#[tokio::test]
async fn thinking_fits_each_generation_of_claude() {
    let rig = Rig::start().await;
    let adaptive = json!({"type": "adaptive", "display": "summarized"});
    let mut bound = adaptive.clone();
    bound["block_binding"] = json!({"prefix_mismatch_behavior": "drop_block"});
    bound["display"] = "updates".into();
    let budget = |tokens| json!({"type": "enabled", "budget_tokens": tokens});
    for (name, effort, expected) in [
        ("claude-opus-5-5", None, json!([128000, bound, null])),
        ("claude-opus-5-5", Some(Effort::None), json!([128000, bound, "low"])),
        ("claude-opus-7", Some(Effort::High), json!([128000, bound, "high"])),
        ("claude-mythos-5", Some(Effort::None), json!([128000, adaptive, "low"])),
        ("claude-sonnet-5", Some(Effort::None), json!([128000, {"type": "disabled"}, null])),
        ("claude-opus-4-6", Some(Effort::Max), json!([128000, adaptive, "max"])),
        ("claude-haiku-4-5-20251001", None, json!([64000, budget(8000), null])),
        ("claude-haiku-4-5", Some(Effort::None), json!([64000, null, null])),
        ("claude-opus-4-20250514", Some(Effort::Max), json!([32000, budget(16000), null])),
        ("claude-3-5-haiku-latest", Some(Effort::High), json!([8192, null, null])),
        ("glm-5", Some(Effort::Low), json!([16000, budget(2000), null])),
    ] {
        let Heard { body, headers, .. } = rig.sent(&format!("anthropic/{name}"), &Request { effort, ..hello() }).await;
        assert_eq!(json!([body["max_tokens"], body["thinking"], body["output_config"]["effort"]]), expected, "{name}");
        let has_beta = headers
            .get("anthropic-beta")
            .is_some_and(|beta| beta.to_str().unwrap().contains("thinking-binding-controls"));
        assert_eq!(has_beta, body["thinking"] == bound, "{name}");
    }
}

#[tokio::test]
async fn effort_fits_each_generation_of_gpt() {
    let rig = Rig::start().await;
    for (name, effort, expected) in [
        ("qwen3", None, None),
        ("qwen3", Some(Effort::Max), Some("high")),
        ("gpt-4.1", Some(Effort::High), None),
        ("o3", Some(Effort::None), Some("low")),
        ("gpt-5", Some(Effort::None), Some("minimal")),
        ("gpt-5.2", Some(Effort::Max), Some("xhigh")),
        ("gpt-5.5", Some(Effort::High), None),
        ("gpt-5.6-sol", None, Some("none")),
        ("openai/gpt-5.6-sol", Some(Effort::High), Some("high")),
    ] {
        let heard = rig.sent(&format!("openai/{name}"), &Request { effort, tools: &tools(), ..hello() }).await;
        assert_eq!(heard.body.get("reasoning_effort"), expected.map(Value::from).as_ref(), "{name}");
    }
}

#[test]
fn the_stored_form_of_parts_does_not_change() {
    let parts = vec![
        text("a"),
        Part::Refusal { text: "b".into() },
        Part::Reasoning { text: "c".into(), replay: None },
        Part::Reasoning { text: "d".into(), replay: Some(json!({"signature": "s"})) },
        bash("x", "{}"),
    ];
    let stored = json!([
        {"type": "text", "text": "a"},
        {"type": "refusal", "text": "b"},
        {"type": "reasoning", "text": "c"},
        {"type": "reasoning", "text": "d", "replay": {"signature": "s"}},
        {"type": "tool_call", "id": "x", "name": "bash", "arguments": "{}"},
    ]);
    assert_eq!(json!(parts), stored);
    assert_eq!(serde_json::from_value::<Vec<Part>>(stored).unwrap(), parts);
}
