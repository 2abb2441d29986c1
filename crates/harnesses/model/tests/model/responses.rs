//! The Responses API: what it is sent, and its streams.

use serde_json::{Value, json};
use towline_model::Message::Assistant;
use towline_model::{Effort, Finish, ModelError, Part, Request, ToolSpec};
use towline_testkit::Reply as Scripted;

use crate::rig::*;

const GPT: &str = "responses/gpt-6.3-astra";
const PATCH: &str = "*** Begin Patch\n*** Add File: a\n+\"é\"\n*** End Patch";

fn event(name: &str, mut members: Value) -> Value {
    members["type"] = format!("response.{name}").into();
    members
}

fn done(item: Value) -> Value {
    event("output_item.done", json!({"item": item}))
}

fn completed() -> Value {
    event("completed", json!({"response": {"status": "completed", "error": null}}))
}

#[tokio::test]
async fn nothing_is_stored_and_reasoning_and_phases_go_back() {
    let rig = Rig::start().await;
    let summary = json!([{"type": "summary_text", "text": "One"}, {"type": "summary_text", "text": "Two"}]);
    let stream = events([
        event("output_item.added", json!({"item": {"type": "reasoning", "id": "rs", "encrypted_content": "half"}})),
        event("reasoning_summary_text.delta", json!({"item_id": "rs", "summary_index": 0, "delta": "One"})),
        event("reasoning_summary_text.delta", json!({"item_id": "rs", "summary_index": 1, "delta": "Two"})),
        done(json!({"type": "reasoning", "id": "rs", "summary": summary, "content": [], "encrypted_content": "whole"})),
        done(json!({"type": "message", "id": "m", "phase": "commentary", "content": [{"text": "On it"}]})),
        done(json!({"type": "web_search_call", "id": "w"})),
        done(json!({"type": "function_call", "id": "fc", "call_id": "a", "name": "bash", "arguments": "{ }"})),
        completed(),
    ]);
    let parts = rig.answer(GPT, stream).await.unwrap().parts;
    assert!(matches!(&parts[0], Part::Reasoning { text, .. } if text == "One\n\nTwo"), "{parts:?}");
    let messages = [user("go"), Assistant(&parts), result("a", "done")];
    let request = Request { system: "Be brief", messages: &messages, tools: &tools(), effort: Some(Effort::Max) };
    let heard = rig.sent(GPT, &request).await;
    let said = |role, text| json!({"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]});
    let parameters = &tools()[0].parameters;
    let expected = json!({
        "model": "gpt-6.3-astra",
        "stream": true,
        "store": false,
        "prompt_cache_key": heard.body["prompt_cache_key"].as_str().unwrap(),
        "include": ["reasoning.encrypted_content"],
        "reasoning": {"effort": "max", "summary": "auto"},
        "tools": [
            {"type": "function", "name": "bash", "description": "Runs a command", "parameters": parameters, "strict": false},
        ],
        "input": [
            said("developer", "Be brief"),
            said("user", "go"),
            {"type": "reasoning", "summary": summary, "encrypted_content": "whole"},
            {"type": "message", "role": "assistant", "content": "On it", "phase": "commentary"},
            {"type": "function_call", "call_id": "a", "name": "bash", "arguments": "{ }"},
            {"type": "function_call_output", "call_id": "a", "output": "done"},
        ],
    });
    assert_eq!((&*heard.path, heard.body), ("/v1/responses", expected));
}

#[tokio::test]
async fn effort_fits_each_model() {
    let rig = Rig::start().await;
    for (name, effort, expected) in [
        ("gpt-6.3-astra", None, json!({"summary": "auto"})),
        ("gpt-6.3-astra", Some(Effort::None), json!({"effort": "low", "summary": "auto"})),
        ("gpt-5.6-sol", Some(Effort::None), json!({"effort": "none"})),
        ("gpt-5.4", Some(Effort::Max), json!({"effort": "xhigh", "summary": "auto"})),
        ("gpt-4.1", Some(Effort::High), json!(null)),
        ("qwen3", None, json!(null)),
    ] {
        let heard = rig.sent(&format!("responses/{name}"), &Request { effort, tools: &tools(), ..hello() }).await;
        assert_eq!(heard.body["reasoning"], expected, "{name}");
    }
}

#[tokio::test]
async fn reasoning_that_only_a_store_has_or_that_led_to_nothing_stays_behind() {
    let rig = Rig::start().await;
    let reply = Scripted::new().reasoning("by id", "").text("Hi").reasoning("cut", "secret").truncated();
    let parts = rig.answer(GPT, reply).await.unwrap().parts;
    assert!(!rig.sent_after(GPT, &parts).await.body["input"].to_string().contains("reasoning"));
}

#[tokio::test]
async fn a_response_may_be_whole_incomplete_refused_or_failed() {
    let rig = Rig::start().await;
    let said = json!({"type": "message", "content": [{"type": "output_text", "text": "Hi"}]});
    for (status, reason, finish) in [
        ("completed", "", Finish::Complete),
        ("incomplete", "max_output_tokens", Finish::OutputLimit),
        ("incomplete", "reasoning_deadline_exceeded", Finish::Interrupted),
        ("incomplete", "content_filter", Finish::Refused),
    ] {
        let response = json!({"status": status, "incomplete_details": {"reason": reason}, "output": [said]});
        for answer in [Scripted::status(200).body(&response), events([event(status, json!({"response": response}))])] {
            let reply = rig.answer(GPT, answer).await.unwrap();
            assert_eq!((&reply.parts[0], reply.finish), (&text("Hi"), finish));
        }
    }
    let refusal = events([event("refusal.delta", json!({"delta": "No"})), completed()]);
    assert_eq!(rig.answer(GPT, refusal).await.unwrap().parts, [Part::Refusal { text: "No".into() }]);

    let failed = async |code| {
        let response =
            json!({"status": "failed", "error": {"code": code, "message": "why"}, "instructions": "billing_error"});
        rig.answer(GPT, events([event("failed", json!({"response": response}))])).await.unwrap_err()
    };
    assert!(matches!(failed("server_error").await, ModelError::Transient { message, .. } if message.ends_with("why")));
    assert!(matches!(failed("context_length_exceeded").await, ModelError::ContextOverflow(_)));
    assert!(matches!(failed("bio_policy").await, ModelError::Refused(_)));
    assert!(matches!(failed("invalid_image").await, ModelError::Fatal(_)));
    assert!(matches!(rig.answer(GPT, Scripted::new().bash("a").cut()).await, Err(ModelError::Transient { .. })));
}

#[tokio::test]
async fn a_patch_is_free_text_for_openais_models_and_json_for_callers() {
    let rig = Rig::start().await;
    let tools = [ToolSpec { name: "apply_patch".into(), ..tools()[0].clone() }];
    let arguments = json!({"input": PATCH});
    for (id, kind, call) in [(GPT, "custom", "custom_tool_call"), (RESPONSES, "function", "function_call")] {
        rig.model.script(Scripted::new().tool("apply_patch", arguments.clone()));
        let parts = finish(rig.call(id, &Request { tools: &tools, ..hello() })).await.unwrap().parts;
        assert_eq!(calls(&parts)[0].arguments, arguments.to_string());
        assert_eq!(rig.model.requests().pop().unwrap().body["tools"][0]["type"], kind);
        assert_eq!(rig.sent_after(id, &parts).await.body["input"][1]["type"], call);
        assert_eq!(rig.sent_after(GPT, &parts).await.body["input"][1]["input"], PATCH);
    }
    rig.model.script(Scripted::new().tool("apply_patch", arguments).truncated());
    let parts = finish(rig.call(GPT, &Request { tools: &tools, ..hello() })).await.unwrap().parts;
    assert!(serde_json::from_str::<Value>(&calls(&parts)[0].arguments).is_err());
}

#[tokio::test]
async fn a_refused_summary_or_another_accounts_reasoning_is_left_out() {
    let rig = Rig::start().await;
    let parts = rig.answer(GPT, Scripted::new().reasoning("hm", "secret").bash("a")).await.unwrap().parts;
    let refusal = |error| Scripted::status(400).body(json!({"error": error}));
    let unverified = refusal(json!({"param": "reasoning.summary", "message": "verify"}));
    rig.model.script(unverified.clone());
    rig.model.script(refusal(json!({"code": "invalid_encrypted_content"})));
    let body = rig.sent_after(GPT, &parts).await.body;
    assert_eq!((&body["reasoning"], &body["input"][1]["type"]), (&json!({}), &json!("function_call")));
    rig.model.otherwise(move |_| unverified.clone());
    assert!(matches!(finish(rig.call(GPT, &hello())).await, Err(ModelError::Fatal(_))));
    assert_eq!(rig.model.answered(), 6);
}
