//! A provider's cache serves a request only as far as it starts with an earlier one.

use towline_model::Message::{Assistant, ToolResult};
use towline_model::Request;
use towline_testkit::Reply as Scripted;

use crate::rig::*;

const MARK: &str = r#","cache_control":{"type":"ephemeral"}"#;
const ROUTED_CLAUDE: &str = "openai/anthropic/claude-opus-5.6";

#[tokio::test]
async fn each_request_starts_with_the_one_before() {
    for id in ALL.into_iter().chain([ROUTED_CLAUDE, "anthropic/claude-opus-5-6", "responses/gpt-6.3-astra"]) {
        let rig = Rig::start().await;
        let tools = tools();
        let mut messages = vec![user("task")];
        for (reply, content, then) in [
            // A steer cuts the first reply, so two of the user's messages meet.
            (Scripted::new(), blocks(""), Some("steer")),
            (Scripted::new().reasoning("hm", "one").update("Look", "two").bash("a").bash("b"), blocks(""), None),
            (Scripted::new().bash("c"), vec![picture(b"dots")].leak(), None),
            (Scripted::new(), blocks(""), Some("steer")),
            (Scripted::new().reasoning("hm", "three").text("Done"), blocks(""), Some("next")),
            (Scripted::new().text("Done"), blocks(""), None),
        ] {
            rig.model.script(reply);
            let request = Request { system: "Be brief", messages: &messages, tools: &tools, effort: None };
            let parts = finish(rig.call(id, &request)).await.unwrap().parts.leak();
            messages.push(Assistant(parts));
            messages.extend(calls(parts).iter().map(|call| ToolResult { id: &call.id, content, is_error: false }));
            messages.extend(then.map(user));
        }
        let bodies: Vec<_> =
            rig.model.requests().iter().map(|heard| heard.body.to_string().replace(MARK, "")).collect();
        for pair in bodies.windows(2) {
            let start = pair[0].trim_end_matches(['"', '}', ']']);
            assert!(pair[1].starts_with(start), "{id}\n{}\n{}", pair[0], pair[1]);
        }
    }
}

#[tokio::test]
async fn claude_through_a_router_has_marks_where_the_cache_is_and_where_it_will_be() {
    let rig = Rig::start().await;
    let step = [bash("a", "{}")];
    let end = [text("Done")];
    let messages = [user("one"), Assistant(&step), result("a", "two"), Assistant(&end), user("three")];
    let request = Request { system: "Be brief", messages: &messages, ..hello() };
    let body = rig.sent(ROUTED_CLAUDE, &request).await.body;
    let parts = body["messages"].as_array().unwrap().iter().map(|message| &message["content"][0]);
    let marked: Vec<_> = parts.filter(|part| part["cache_control"].is_object()).map(|part| &part["text"]).collect();
    assert_eq!(marked, ["Be brief", "two", "three"]);
    assert!(!rig.sent("openai/openai/gpt-5.5", &request).await.body.to_string().contains("cache_control"));
}

#[tokio::test]
async fn conversations_have_cache_keys_of_their_own() {
    let rig = Rig::start().await;
    let other = rig.sent(RESPONSES, &Request { messages: &[user("other")], ..hello() }).await;
    assert_ne!(rig.sent(RESPONSES, &hello()).await.body["prompt_cache_key"], other.body["prompt_cache_key"]);
}
