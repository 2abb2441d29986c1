//! Cost in money, and changing the model between turns.

use serde_json::json;
use towline_client::wire::api::{FailureReason, ModelChange};
use towline_testkit::Reply;

use crate::rig::{MODEL, Rig, assert_says, refusal};

/// It costs $3 for a million tokens in, and $15 for a million out.
const PRICED: &str = "anthropic/claude-sonnet-4-5";

#[tokio::test]
async fn a_turn_ends_at_its_max_cost_and_the_next_has_the_budget_anew() {
    let rig = Rig::new().await;
    rig.model.script(Reply::new().bash("echo 1").usage(100_000, 10_000));
    rig.model.script(Reply::new().bash("echo 2").usage(100_000, 10_000));
    let id = rig.begin(json!({"task": "t", "model": PRICED, "agent": {"max_cost": 0.5}})).await;
    assert_says(rig.fails(id, FailureReason::Budget).await, &["$0.5 (max_cost)", "send a message"]);
    let agent = json!(rig.agent(id).await.unwrap());
    assert_eq!((&agent["usage"]["costUsd"], &agent["context"]["tokens"]), (&json!(0.9), &json!(110_000)));
    assert!(agent["context"]["limit"].as_u64() >= Some(136_000), "{agent}");

    rig.model.script(Reply::new().text("done").usage(115_000, 1_000));
    rig.queue(id, "go on").await;
    rig.completes(id).await;
    assert_eq!(rig.agent(id).await.unwrap().usage.cost_usd, Some(1.26));

    for (model, budget, words) in [(MODEL, 1, "price of openai/scripted is unknown"), (PRICED, 0, "above 0")] {
        let start = json!({"task": "t", "model": model, "agent": {"max_cost": budget}});
        assert_says(rig.refused("POST /api/agents", start).await, &["400", words]);
    }
}

#[tokio::test]
async fn the_conversation_goes_on_with_another_provider_and_an_unknown_price_stays_unknown() {
    let mut rig = Rig::new().await;
    rig.model.script(Reply::new().reasoning("Hm.", "signed").bash("echo one").usage(5_000, 10));
    let gate = rig.stall_after(Reply::new().text("Working").usage(6_000, 10));
    let id = rig.begin(json!({"task": "first", "model": PRICED})).await;
    gate.reached().await;
    let other = ModelChange::default().model(MODEL);
    assert_says(refusal(rig.change_model(id, &other).await), &["only between turns"]);
    gate.open();
    assert!(rig.idle(id).await.usage.cost_usd.is_some());

    for (wrong, words) in [
        (json!({}), "`model`"),
        (json!({"model": "x"}), "\"x\""),
        (json!({"effort": "top"}), "top"),
        (json!({"model": "shell"}), "towline exec"),
    ] {
        assert_says(rig.refused(&format!("PATCH /api/agents/{id}"), wrong).await, &["400", words]);
    }
    assert_eq!(rig.change_model(id, &other.effort(" High ")).await.unwrap().model.as_deref(), Some(MODEL));
    rig.server.kill();
    rig.restart().await;
    rig.model.script(Reply::new().text("ok").usage(7_000, 10));
    rig.queue(id, "second").await;
    let agent = rig.idle(id).await;
    assert_eq!((agent.model.as_deref(), agent.usage.cost_usd, agent.context.unwrap().limit), (Some(MODEL), None, None));
    let request = rig.model.request(2).await;
    assert_eq!((&request.body["reasoning_effort"], request.tool_results()), (&json!("high"), vec!["one\n".to_owned()]));
    assert!(!request.body.to_string().contains("signed"));

    rig.change_model(id, &ModelChange::default().model(PRICED)).await.unwrap();
    rig.queue(id, "third").await;
    assert_eq!(rig.idle(id).await.usage.cost_usd, None);
}

#[tokio::test]
async fn an_effort_that_cannot_be_honoured_is_said_once() {
    let rig = Rig::new().await;
    let id = rig.finish(json!({"task": "t", "model": "openai/gpt-4o", "agent": {"effort": "high"}})).await;
    rig.queue(id, "again").await;
    rig.completes(id).await;
    assert_eq!(rig.notices(id).await, ["model"]);
}

#[tokio::test]
async fn a_tool_name_that_a_model_made_up_is_not_sent_back() {
    let rig = Rig::new().await;
    for model in [MODEL, PRICED] {
        rig.model.script(Reply::new().tool("functions.bash", json!({})));
        rig.finish(json!({"task": "t", "model": model})).await;
        let request = rig.model.requests().pop().unwrap();
        assert!(!request.body.to_string().contains(r#""name":"functions.bash""#));
        assert_says(&request.tool_results()[0], &["no tool", "functions.bash"]);
    }
}
