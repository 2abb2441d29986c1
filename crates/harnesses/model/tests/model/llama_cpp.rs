//! All three formats against a real `llama-server`. Any model will do, since this tries the wire and not the answers.

use serde_json::json;
use towline_model::Message::Assistant;
use towline_model::{Effort, Message, ModelError, Models, Part, Request};

use crate::rig::*;

#[tokio::test]
#[ignore = "needs `llama-server --jinja -c 8192 -n 64` at TOWLINE_TEST_LLAMA_URL"]
async fn llama_cpp_takes_each_kind_of_request() {
    let providers = providers(&std::env::var("TOWLINE_TEST_LLAMA_URL").expect("TOWLINE_TEST_LLAMA_URL"));
    let models = Models::default();
    let tools = tools();
    let long = "word ".repeat(20_000);
    let thought = Part::Reasoning { text: "hm".into(), replay: Some(json!({"field": "reasoning_content"})) };
    let step = [thought, bash("a", r#"{"command":"ls"}"#), bash("b", r#"{"comm"#)];
    let history = [user("List the files."), Assistant(&step), result("a", "a.txt"), result("b", ""), user("How many?")];
    for id in ALL {
        let ask = |messages: &[Message], tools, effort| {
            let request = Request { system: "Be brief.", messages, tools, effort };
            finish(models.call(&providers, &id.parse().unwrap(), &request))
        };
        for reply in [
            ask(&[user("Say hello.")], &[], None).await,
            ask(&[user("Run ls /tmp."), user("Use bash.")], &tools, Some(Effort::Low)).await,
            ask(&history, &tools, Some(Effort::None)).await,
        ] {
            println!("{id}: {reply:?}");
            let reply = reply.unwrap();
            assert!(!reply.parts.is_empty() && reply.usage.is_some_and(|usage| usage.prompt_tokens > 0));
        }
        let overflow = ask(&[user(&long)], &[], None).await;
        println!("{id}: {overflow:?}");
        assert!(matches!(overflow, Err(ModelError::ContextOverflow(_))));
    }
}
