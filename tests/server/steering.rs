//! Where a steer and a queued message enter the conversation.

use serde_json::json;
use towline_testkit::{Gate, Reply};

use crate::rig::{HOLD, Rig, assert_says};

#[tokio::test]
async fn a_steer_cuts_a_call_that_has_said_nothing_or_only_reasoned() {
    let rig = Rig::new().await;
    let silent = rig.stall_after(Reply::new());
    let thinking = rig.stall_after(Reply::new().reasoning("Hm", ""));
    let id = rig.begin(json!({"task": "task"})).await;
    silent.reached().await;
    rig.steer(id, "one").await;
    silent.abandoned().await;
    rig.says(id, "Hm").await;
    rig.steer(id, "two").await;
    thinking.abandoned().await;
    rig.completes(id).await;
    assert_eq!(rig.heard(), ["task", "task\n\none", "task\n\none\n\ntwo"]);
    assert!(!json!(rig.rows(id).await.unwrap()).to_string().contains("Hm"));
    assert!(!rig.model.request(2).await.body.to_string().contains("Hm"));
}

#[tokio::test]
async fn steers_wait_for_an_answer_enter_together_and_overtake_the_queue() {
    let rig = Rig::new().await;
    let (id, gate) = rig.busy_agent().await;
    rig.queue(id, "queued").await;
    rig.steer(id, "one").await;
    rig.steer(id, "two").await;
    gate.open();
    rig.completes(id).await;
    assert_eq!(rig.heard(), ["task", "one\n\ntwo", "queued"]);
    assert_eq!(
        rig.conversation(id).await,
        ["1> task", "1< Working", "1> one", "1> two", "1< ok", "2> queued", "2< ok"]
    );
}

#[tokio::test]
async fn queued_messages_stay_out_of_a_turn_of_several_steps_and_each_gets_its_own() {
    let rig = Rig::new().await;
    let gate = rig.stall_after(Reply::new().bash("true"));
    rig.model.script(Reply::new().bash("true"));
    let id = rig.begin(json!({"task": "task"})).await;
    gate.reached().await;
    rig.queue(id, "one").await;
    rig.queue(id, "two").await;
    gate.open();
    rig.completes(id).await;
    assert_eq!(rig.heard(), ["task", "task", "task", "one", "two"]);
    assert_eq!(rig.conversation(id).await, ["1> task", "1< ok", "2> one", "2< ok", "3> two", "3< ok"]);
}

#[tokio::test]
async fn a_steer_between_two_tool_results_follows_all_of_them() {
    let rig = Rig::new().await;
    for model in ["openai/scripted", "anthropic/scripted"] {
        rig.model.script(Reply::new().bash("echo first").bash(HOLD).bash("echo third"));
        let id = rig.begin(json!({"task": "task", "model": model})).await;
        rig.says(id, r"first\n").await;
        rig.steer(id, "the steer").await;
        rig.release(id).await;
        rig.completes(id).await;
        // The model refuses a request in which anything comes between a call and its result.
        let heard = rig.model.requests().pop().unwrap();
        assert_eq!((heard.tool_results().len(), heard.user_text().as_str()), (3, "task\nthe steer"));
        assert_says(&heard.body["messages"], &[r"first\n", "the steer"]);
    }
}

#[tokio::test]
async fn a_steer_that_races_the_end_of_the_turn_is_seen_exactly_once() {
    let rig = Rig::new().await;
    let id = rig.finish(json!({"task": "task"})).await;
    let mut sent = vec!["task".to_owned()];
    for round in 0..24 {
        let gate = Gate::new();
        rig.model.script(Reply::new().text(format!("round {round}.")).pause(&gate).text("The end."));
        sent.extend([format!("open {round}"), format!("race {round}")]);
        rig.queue(id, &sent[sent.len() - 2]).await;
        rig.says(id, &format!("round {round}.")).await;
        gate.open();
        // Each round sends a little later.
        for _ in 0..round % 8 {
            rig.agent(id).await.unwrap();
        }
        rig.steer(id, &sent[sent.len() - 1]).await;
        rig.completes(id).await;
        assert_eq!(rig.model.requests().pop().unwrap().user_text(), sent.join("\n"));
    }
}
