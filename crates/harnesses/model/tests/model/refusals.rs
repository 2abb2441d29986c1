//! The scripted model refuses what the providers refuse, or the other tests would prove little.

use serde_json::{Value, json};
use towline_model::{Models, Relayed, Request};

use crate::rig::*;

#[tokio::test]
async fn requests_that_no_provider_takes_are_refused() {
    let [chat, responses, messages] = ["/openai/v1/chat/completions", "/openai/v1/responses", "/anthropic/v1/messages"];
    let said = |content: Vec<Value>| json!([{"role": "user", "content": content}]);
    let hi = json!([{"role": "user", "content": "hi"}]);
    let marked = json!({"type": "text", "text": "a", "cache_control": {"type": "ephemeral"}});
    let image = json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}});
    let by_id = json!([{"type": "reasoning", "id": "rs", "summary": []}]);
    for (path, model, mut body, expected) in [
        (chat, "gpt-5.4", json!({"messages": hi, "tools": [{}], "reasoning_effort": "low"}), "no function tools"),
        (chat, "gpt-5.5-pro", json!({"messages": hi}), "only at /v1/responses"),
        (responses, "gpt-6.3-astra", json!({"input": hi, "reasoning": {"effort": "none"}}), "no such effort"),
        (responses, "m", json!({"input": by_id, "store": false}), "none is kept"),
        (messages, "m", json!({"messages": said(vec![marked; 5])}), "cache_control"),
        (messages, "m", json!({"messages": said(vec![image; 101])}), "too many pictures"),
        (messages, "claude-opus-5-6", json!({"messages": hi, "thinking": {"type": "disabled"}}), "only adaptive"),
    ] {
        let rig = Rig::start().await;
        body["model"] = model.into();
        let call = Relayed::new(path, &Default::default(), body.to_string().into()).unwrap();
        assert_eq!(Models::default().relay(&rig.providers, call, drop, drop).await.unwrap().status(), 400);
        assert!(rig.model.faults()[0].contains(expected), "{:?}", rig.model.faults());
    }
}

#[tokio::test]
async fn a_model_that_needs_the_responses_api_names_the_setting() {
    let rig = Rig::start().await;
    let error = finish(rig.call("openai/gpt-6.3-astra", &Request { tools: &tools(), ..hello() })).await.unwrap_err();
    assert!(error.to_string().contains("TOWLINE_OPENAI_API=responses"), "{error}");
}
