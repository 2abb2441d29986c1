//! A history that one model has made, sent to another.

use towline_testkit::Reply as Scripted;

use crate::rig::*;

#[tokio::test]
async fn reasoning_goes_only_to_a_model_that_can_read_it() {
    let claudes = ["anthropic/claude-opus-5-6", "anthropic/claude-haiku-4-5"];
    let others = ["openai/a", "openai/b", "anthropic/glm", "responses/gpt-6.3-astra", "responses/gpt-5.5"];
    let all = || claudes.iter().chain(&others);
    for from in all() {
        let rig = Rig::start().await;
        let parts =
            rig.answer(from, Scripted::new().reasoning("hm", "SIGNED").text("Hi").bash("a")).await.unwrap().parts;
        for to in all() {
            let heard = rig.sent_after(to, &parts).await;
            let can_read = from == to || (claudes.contains(from) && claudes.contains(to));
            assert_eq!(heard.body.to_string().contains("SIGNED"), can_read, "{from} to {to}");
            assert_eq!(heard.tool_results(), ["done"]);
        }
        let elsewhere = Rig::start().await.sent_after(from, &parts).await;
        assert!(!elsewhere.body.to_string().contains("SIGNED"), "{from}");
    }
}

#[tokio::test]
async fn call_ids_become_what_the_provider_takes() {
    let rig = Rig::start().await;
    let parts = [bash("functions.bash:0", "{}"), bash(&"x".repeat(70), "{}"), bash(&"x".repeat(71), "{}")];
    for id in ["openai/gpt-5.5", MESSAGES, RESPONSES] {
        assert_eq!(rig.sent_after(id, &parts).await.tool_results().len(), 3);
    }
    let sent = rig.sent_back("openai/Devstral-2", &parts).await;
    let id = sent["tool_calls"][0]["id"].as_str().unwrap();
    assert!(id.len() == 9 && id.bytes().all(|byte| byte.is_ascii_alphanumeric()), "{id}");
}
