//! Messages streams, as strict and loose servers send them.

use serde_json::{Value, json};
use towline_model::{Event, ModelError, Part, Usage};
use towline_testkit::Reply as Scripted;

use crate::rig::*;

fn start(index: u64, block: Value) -> Value {
    json!({"type": "content_block_start", "index": index, "content_block": block})
}

fn delta(index: u64, delta: Value) -> Value {
    json!({"type": "content_block_delta", "index": index, "delta": delta})
}

fn stop(reason: &str) -> Value {
    json!({"type": "message_delta", "delta": {"stop_reason": reason}})
}

#[tokio::test]
async fn llama_cpps_recorded_stream_is_one_call() {
    let recording = Scripted::new().raw(include_bytes!("../fixtures/llama-cpp-messages.sse"));
    let reply = Rig::start().await.answer(MESSAGES, recording).await.unwrap();
    assert_eq!(reply.parts, [bash("4KzoUSx7r0Q6cRJ6UC6JF6MfIj8oHoeW", r#"{"command": "ls /tmp"}"#)]);
    assert_eq!(
        reply.usage,
        Some(Usage { prompt_tokens: 348, cached_tokens: 347, completion_tokens: 31, nanodollars: None })
    );
}

#[tokio::test]
async fn thinking_goes_back_exactly_as_it_came_and_in_its_place() {
    let rig = Rig::start().await;
    let stream = events([
        start(0, json!({"type": "thinking", "thinking": "", "signature": ""})),
        delta(0, json!({"type": "thinking_delta", "thinking": " é\r\n"})),
        delta(0, json!({"type": "signature_delta", "signature": "Er+/"})),
        delta(0, json!({"type": "signature_delta", "signature": "=="})),
        start(1, json!({"type": "redacted_thinking", "data": "c2VjcmV0"})),
        start(2, json!({"type": "text", "text": "Hi"})),
        start(3, json!({"type": "thinking", "thinking": "", "signature": "omitted"})),
        start(4, json!({"type": "thinking", "thinking": "unsigned"})),
        start(5, json!({"type": "tool_use", "id": "x", "name": "bash", "input": {}})),
        stop("tool_use"),
    ]);
    let parts = rig.answer(MESSAGES, stream).await.unwrap().parts;
    let expected = json!([
        {"type": "thinking", "thinking": " é\r\n", "signature": "Er+/=="},
        {"type": "redacted_thinking", "data": "c2VjcmV0"},
        {"type": "text", "text": "Hi"},
        {"type": "thinking", "thinking": "", "signature": "omitted"},
        {"type": "tool_use", "id": "x", "name": "bash", "input": {}},
    ]);
    assert_eq!(rig.sent_back(MESSAGES, &parts).await["content"], expected);
}

#[tokio::test]
async fn loose_and_unknown_events_are_understood_or_passed_over() {
    let stream = events([
        json!({"type": "ping"}),
        json!({"type": "content_block_delta", "delta": {"type": "text_delta", "text": "Hi"}}),
        start(1, json!({"type": "server_tool_use", "id": "s", "name": "search"})),
        delta(1, json!({"type": "input_json_delta", "partial_json": "{\"query\":1}"})),
        start(2, json!({"type": "tool_use", "id": "x", "name": "bash", "input": {"command": "a"}})),
        start(2, json!({"type": "tool_use", "id": "y", "name": "bash", "input": null})),
        delta(2, json!({"type": "input_json_delta", "partial_json": "{\"command\":\"b\"}"})),
        json!({"type": "message_stop"}),
    ]);
    let reply = Rig::start().await.answer(MESSAGES, stream).await.unwrap();
    assert_eq!(reply.parts, [text("Hi"), bash("x", r#"{"command":"a"}"#), bash("y", r#"{"command":"b"}"#)]);
}

#[tokio::test]
async fn an_answer_that_is_not_streamed_is_read_with_all_its_input_counted() {
    let usage = json!({"input_tokens": 1, "cache_creation_input_tokens": 20, "cache_read_input_tokens": 300, "output_tokens": 4});
    let body = json!({"type": "message", "content": [{"type": "text", "text": "Hi"}], "usage": usage});
    let reply = Rig::start().await.answer(MESSAGES, Scripted::status(200).body(body)).await.unwrap();
    assert_eq!(reply.parts, [text("Hi")]);
    assert_eq!(
        reply.usage,
        Some(Usage { prompt_tokens: 321, cached_tokens: 300, completion_tokens: 4, nanodollars: None })
    );
}

#[tokio::test]
async fn a_refusal_runs_no_tools() {
    let stream = events([start(0, json!({"type": "tool_use", "id": "x", "name": "bash"})), stop("refusal")]);
    assert!(matches!(Rig::start().await.answer(MESSAGES, stream).await.unwrap().parts[..], [Part::Refusal { .. }]));
}

#[tokio::test]
async fn a_context_that_fills_during_the_reply_is_an_overflow() {
    let outcome = Rig::start().await.answer(MESSAGES, events([stop("model_context_window_exceeded")])).await;
    assert!(matches!(outcome, Err(ModelError::ContextOverflow(_))), "{outcome:?}");
}

#[tokio::test]
async fn a_progress_update_is_shown_as_text_and_goes_back_as_thinking() {
    let rig = Rig::start().await;
    let id = "anthropic/claude-opus-5-6";
    let mut call = rig.begin(id, Scripted::new().reasoning("hidden", "one").update("Testing now.", "two").bash("make"));
    assert_eq!(call.next().await, Ok(Event::Text("Testing now.".into())));
    assert_eq!(call.next().await, Ok(Event::ToolCallBegun));
    let Ok(Event::Done(reply)) = call.next().await else { panic!("no reply") };
    assert!(reply.parts.contains(&text("Testing now.")));
    let expected = json!([
        {"type": "thinking", "thinking": "", "signature": "one"},
        {"type": "thinking", "thinking": "Testing now.", "signature": "two"},
        {"type": "tool_use", "id": "call_0_0", "name": "bash", "input": {"command": "make"}},
    ]);
    assert_eq!(rig.sent_back(id, &reply.parts).await["content"], expected);
    assert_eq!(
        rig.sent_back(MESSAGES, &reply.parts).await["content"][0],
        json!({"type": "text", "text": "Testing now."})
    );
}
