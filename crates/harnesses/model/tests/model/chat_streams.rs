//! Chat Completions streams, as strict and loose servers send them.

use std::collections::HashSet;

use serde_json::{Value, json};
use towline_model::{Message, Part, Request, Usage};
use towline_testkit::Reply as Scripted;

use crate::rig::*;

const A: &str = r#"{"command":"a"}"#;
const B: &str = r#"{"command":"b"}"#;

fn deltas(deltas: impl IntoIterator<Item = Value>) -> Scripted {
    events(deltas.into_iter().map(|delta| json!({"choices": [{"delta": delta}]}))).raw("data: [DONE]\n\n")
}

/// Each fragment is `[index, id, name, arguments]`, in a chunk of its own.
async fn check_calls(fragments: Value, expected: &[(&str, &str)]) {
    let chunks = fragments.as_array().unwrap().iter().map(|fragment| {
        let function = json!({"name": fragment[2], "arguments": fragment[3]});
        json!({"content": null, "tool_calls": [{"index": fragment[0], "id": fragment[1], "function": function}]})
    });
    let parts = Rig::start().await.answer(CHAT, deltas(chunks)).await.unwrap().parts;
    let calls = calls(&parts);
    assert_eq!(calls.iter().map(|call| (&*call.name, &*call.arguments)).collect::<Vec<_>>(), expected, "{fragments}");
    let ids: HashSet<_> = calls.iter().map(|call| &call.id).filter(|id| !id.is_empty()).collect();
    assert_eq!(ids.len(), expected.len(), "{calls:?}");
}

#[tokio::test]
async fn llama_cpps_recorded_stream_is_one_call() {
    let recording = Scripted::new().raw(include_bytes!("../fixtures/llama-cpp-chat-completions.sse"));
    let reply = Rig::start().await.answer(CHAT, recording).await.unwrap();
    assert_eq!(reply.parts, [bash("3lREyc5VyVR6dBztqJ3DfRuqmW4w5Ujq", r#"{"command": "ls /tmp"}"#)]);
    assert_eq!((reply.usage, reply.finish), (None, towline_model::Finish::Complete));
}

#[tokio::test]
async fn two_calls_are_told_apart_whatever_their_indexes_and_ids() {
    let head = r#"{"command":"#;
    let a = r#""a"}"#;
    let b = r#""b"}"#;
    for fragments in [
        json!([[0, "x", "bash", head], [1, "y", "bash", head], [0, null, null, a], [1, null, null, b]]),
        json!([[0, "x", "bash", head], [0, "y", "bash", head], [0, "x", null, a], [0, "y", null, b]]),
        json!([[null, "x", "bash", head], [null, null, null, a], [null, "y", "bash", head], [null, "", "", b]]),
        json!([[0, "x", "bash", A], [0, "y", "bash", B]]),
        json!([[0, "x", "bash", A], [1, "x", "bash", B]]),
        json!([[0, "x", "bash", A], [0, "x", "bash", B]]),
        json!([[0, "", "bash", A], [0, "", "bash", B]]),
        json!([[null, null, "bash", {"command": "a"}], [null, null, "bash", {"command": "b"}]]),
        json!([[0, null, "bash", ""], [0, null, null, A], [0, null, "bash", ""], [0, null, null, B]]),
    ] {
        check_calls(fragments, &[("bash", A), ("bash", B)]).await;
    }
}

#[tokio::test]
async fn one_call_stays_one_whatever_its_fragments_repeat() {
    let head = r#"{"command":"#;
    let tail = r#""a"}"#;
    for fragments in [
        json!([[0, "x", "bash", head], [0, "x", "bash", tail], [0, "x", "bash", ""]]),
        json!([[0, "x", "bash", head], [0, "y", null, tail]]),
        json!([[0, "x", "bash", head], [1, null, null, tail]]),
        json!([[0, "x", "bash", head], [0, null, null, tail], [0, "x", "bash", A]]),
        json!([[0, "x", "bash", "{}"], [0, null, null, head], [0, null, null, tail]]),
        json!([[0, "x", "ba", null], [0, null, "sh", null], [0, null, null, A]]),
        json!([[1, "x", null, null], [1, null, "bash", A], [2, null, null, null]]),
    ] {
        check_calls(fragments, &[("bash", A)]).await;
    }
}

#[tokio::test]
async fn braces_inside_a_string_do_not_end_a_call() {
    let fragments = json!([[0, null, "bash", r#"{"command":"\"}"#], [0, null, "bash", r#"{}"}"#]]);
    check_calls(fragments, &[("bash", r#"{"command":"\"}{}"}"#)]).await;
}

#[tokio::test]
async fn a_call_without_arguments_or_a_name_can_still_be_answered() {
    check_calls(json!([[0, "x", "list", ""], [1, "y", null, A]]), &[("list", "{}"), ("unnamed", A)]).await;
}

#[tokio::test]
async fn an_id_from_an_earlier_step_is_not_used_again() {
    let rig = Rig::start().await;
    rig.model.script(deltas([json!({"tool_calls": [{"id": "call_0", "function": {"name": "bash", "arguments": B}}]})]));
    let earlier = [bash("call_0", A)];
    let messages = [user("go"), Message::Assistant(&earlier), result("call_0", "")];
    let reply = finish(rig.call(CHAT, &Request { messages: &messages, ..hello() })).await.unwrap();
    assert_ne!(calls(&reply.parts)[0].id, "call_0");
}

#[tokio::test]
async fn nulls_and_chunks_without_choices_are_passed_over() {
    let call = json!({"index": 0, "id": "x", "function": {"name": "bash", "arguments": A}});
    let usage = json!({"prompt_tokens": 9, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 4}});
    let stream = events([
        json!({"choices": [], "prompt_filter_results": [], "error": null}),
        json!({"choices": [{"delta": null, "finish_reason": ""}], "usage": null}),
        json!({"choices": [{"delta": {"content": "", "refusal": null, "tool_calls": null, "reasoning": null}}]}),
        json!({"choices": [{"delta": {"content": [{"type": "text", "text": "Hi"}]}, "finish_reason": "stop"}]}),
        json!({"choices": [{"delta": {"tool_calls": [call]}, "finish_reason": "stop"}]}),
        json!({"choices": null, "usage": usage}),
        json!({"usage": {"prompt_tokens": 0, "completion_tokens": 0}}),
    ]);
    let reply = Rig::start().await.answer(CHAT, stream).await.unwrap();
    assert_eq!(reply.parts, [text("Hi"), bash("x", A)]);
    assert_eq!(
        reply.usage,
        Some(Usage { prompt_tokens: 9, cached_tokens: 4, completion_tokens: 2, nanodollars: None })
    );
}

#[tokio::test]
async fn an_answer_that_is_not_streamed_is_read() {
    let call = |id| json!({"id": id, "function": {"name": "bash", "arguments": A}});
    let body = json!({"choices": [{"message": {"content": "Hi", "tool_calls": [call("x"), call("y")]}}]});
    let reply = Rig::start().await.answer(CHAT, Scripted::status(200).body(format!("\n{body:#}"))).await.unwrap();
    assert_eq!(reply.parts, [text("Hi"), bash("x", A), bash("y", A)]);
}

#[tokio::test]
async fn a_refusal_and_a_content_filter_are_refusals() {
    let rig = Rig::start().await;
    let refused = rig.answer(CHAT, deltas([json!({"refusal": "N"}), json!({"refusal": "o"})])).await.unwrap();
    assert_eq!(refused.parts, [Part::Refusal { text: "No".into() }]);
    let filtered = Scripted::new().bash("a").raw("data: {\"choices\":[{\"finish_reason\":\"content_filter\"}]}\n\n");
    assert!(matches!(rig.answer(CHAT, filtered).await.unwrap().parts[..], [Part::Refusal { .. }]));
}

#[tokio::test]
async fn reasoning_goes_back_in_the_member_that_it_came_in() {
    let rig = Rig::start().await;
    for field in ["reasoning_content", "reasoning"] {
        let stream = deltas([json!({field: " h"}), json!({field: "m\n"}), json!({"content": "Hi"})]);
        let parts = rig.answer(CHAT, stream).await.unwrap().parts;
        assert_eq!(rig.sent_back(CHAT, &parts).await, json!({"role": "assistant", "content": "Hi", field: " hm\n"}));
    }
}

#[tokio::test]
async fn reasoning_details_are_joined_and_go_back_with_their_signatures() {
    let rig = Rig::start().await;
    let detail = |text, signature| json!({"type": "reasoning.text", "index": 0, "text": text, "signature": signature});
    let encrypted = json!({"type": "reasoning.encrypted", "data": "c2VjcmV0"});
    let stream = deltas([
        json!({"reasoning": "h", "reasoning_details": [detail("h", None)]}),
        json!({"reasoning": "m", "reasoning_details": [detail("m", Some(""))]}),
        json!({"reasoning_details": [detail("", Some("sig")), encrypted]}),
        json!({"content": "Hi"}),
    ]);
    let sent = rig.sent_back(CHAT, &rig.answer(CHAT, stream).await.unwrap().parts).await;
    assert_eq!(sent["reasoning"], "hm");
    assert_eq!(sent["reasoning_details"], json!([detail("hm", Some("sig")), encrypted]));
}

#[tokio::test]
async fn geminis_thought_signature_goes_back_on_its_call() {
    let rig = Rig::start().await;
    let extra = json!({"google": {"thought_signature": "sig"}});
    let stream = deltas([json!({"tool_calls": [
        {"id": "", "function": {"name": "bash", "arguments": A}, "extra_content": extra},
        {"id": "", "function": {"name": "bash", "arguments": B}},
    ]})]);
    let sent = rig.sent_back(CHAT, &rig.answer(CHAT, stream).await.unwrap().parts).await;
    assert_eq!((&sent["tool_calls"][0]["extra_content"], sent["tool_calls"][1].get("extra_content")), (&extra, None));
}

#[tokio::test]
async fn a_server_that_sends_reasoning_content_gets_some_with_every_later_reply() {
    let mut rig = Rig::start().await;
    let stream = deltas([json!({"reasoning_content": ""}), json!({"content": "Hi"})]);
    let empty = rig.answer(CHAT, stream).await.unwrap().parts;
    let plain = [text("No thought")];
    let replies = [&plain[..], &empty, &plain];
    let messages: Vec<_> = replies.into_iter().flat_map(|parts| [user("go"), Message::Assistant(parts)]).collect();
    let sent = rig.sent(CHAT, &Request { messages: &messages, ..hello() }).await.body;
    assert_eq!(json!([1, 3, 5].map(|at| &sent["messages"][at]["reasoning_content"])), json!([null, " ", " "]));

    // The table knows who requires it, so it also goes with calls that another model has made.
    rig.providers.added_models = r#"{"openai/kimi-k3": {"like": "kimi-k3"}}"#.parse().unwrap();
    assert_eq!(rig.sent_back("openai/kimi-k3", &[bash("a", A)]).await["reasoning_content"], " ");
}
