//! A turn whose model fails, stalls, speaks loosely, or runs out of budget or context.

use serde_json::json;
use towline_client::wire::api::{FailureReason, Fate, Status};
use towline_testkit::{Gate, Reply};

use crate::rig::{Rig, assert_says};

#[tokio::test]
async fn a_passing_fault_is_retried_visibly_and_its_attempt_leaves_no_trace() {
    let rig = Rig::new().await;
    let faults = [
        Reply::status(429).header("retry-after", "0"),
        Reply::status(529),
        Reply::new().text("DROPPED").raw("data: {\"error\":{\"type\":\"server_error\",\"message\":\"oops\"}}\n\n"),
        Reply::new().text("DROPPED").bash("touch DROPPED").cut(),
    ];
    for fault in faults {
        rig.model.script(fault);
        let id = rig.finish(json!({"task": "task"})).await;
        assert_eq!(rig.notices(id).await, ["retry"]);
        let traces =
            json!([rig.rows(id).await.unwrap(), rig.model.requests().pop().unwrap().body, rig.patch(id).await]);
        assert!(!traces.to_string().contains("DROPPED"), "{traces}");
    }
}

#[tokio::test]
async fn a_stop_cancels_the_wait_for_a_retry_and_a_silent_stall() {
    let rig = Rig::new().await;
    rig.model.script(Reply::status(429).header("retry-after", "590"));
    let id = rig.begin(json!({"task": "task"})).await;
    rig.says(id, "trying again in 590").await;
    assert_eq!(rig.stop(id).await.unwrap().status, Status::Cancelled);

    let stall = rig.stall_after(Reply::status(200));
    rig.resume(id).await.unwrap();
    stall.reached().await;
    assert_eq!(rig.stop(id).await.unwrap().status, Status::Cancelled);
    stall.abandoned().await;
    assert_eq!(rig.model.answered(), 2);
}

#[tokio::test]
async fn a_steer_joins_the_call_that_a_retry_makes() {
    let rig = Rig::new().await;
    let gate = Gate::new();
    rig.model.script(Reply::new().text("half").pause(&gate).cut());
    let id = rig.begin(json!({"task": "task"})).await;
    rig.says(id, "half").await;
    rig.steer(id, "the steer").await;
    gate.open();
    rig.completes(id).await;
    assert_eq!(rig.heard(), ["task", "task\n\nthe steer"]);
}

#[tokio::test]
async fn a_model_that_fails_for_good_fails_the_turn_and_resume_sends_what_was_missed() {
    let rig = Rig::new().await;
    for fault in [Reply::status(400), Reply::status(429).header("retry-after", "3600")] {
        let gate = rig.stall_after(fault);
        let id = rig.begin(json!({"task": "task"})).await;
        gate.reached().await;
        let queued = rig.queue(id, "queued").await;
        gate.open();
        assert_says(rig.fails(id, FailureReason::Model).await, &["scripted refusal"]);
        assert_eq!(rig.notices(id).await, ["failure"]);
        assert_eq!(rig.row(id, queued).await.metadata.fate, Some(Fate::Missed));
        rig.resume(id).await.unwrap();
        rig.completes(id).await;
        assert_eq!(rig.conversation(id).await[2..], ["2> queued", "2< ok"]);
    }
}

#[tokio::test]
async fn a_loose_streams_call_runs_though_it_has_no_id_no_index_and_the_wrong_finish() {
    let rig = Rig::new().await;
    let call = json!({"function": {"name": "bash", "arguments": {"command": "echo understood"}}});
    let chunk = json!({"choices": [{"delta": {"tool_calls": [call]}, "finish_reason": "stop"}]});
    (0..2).for_each(|_| rig.model.script(Reply::new().raw(format!("data:{chunk}\r\n\r\n"))));
    rig.finish(json!({"task": "task"})).await;
    assert_eq!(rig.model.request(2).await.tool_results(), ["understood\n"; 2]);
}

#[tokio::test]
async fn a_turn_ends_at_its_budget_and_the_next_has_a_new_one() {
    let rig = Rig::new().await;
    rig.model.otherwise(|_| Reply::new().bash("true").usage(40, 10));
    for (budget, name) in [(json!({"max_steps": 3}), "max_steps"), (json!({"max_tokens": 150}), "max_tokens")] {
        let id = rig.begin(json!({"task": "task", "agent": budget})).await;
        assert_says(rig.fails(id, FailureReason::Budget).await, &[name, "send a message"]);
        rig.queue(id, "go on").await;
        rig.fails(id, FailureReason::Budget).await;
        assert_eq!(rig.results(id).await.len(), 6);
        let usage = json!({"promptTokens": 240, "completionTokens": 60, "totalTokens": 300});
        assert_eq!(json!(rig.agent(id).await.unwrap().usage), usage);
    }
}

#[tokio::test]
async fn a_message_that_arrives_during_a_summary_follows_it_word_for_word() {
    let mut rig = Rig::new().await;
    rig.model.script(Reply::new().bash("echo OLD STEP").usage(9_000, 10));
    let summary = rig.stall_after(Reply::new().text("THE SUMMARY"));
    let id = rig.begin(json!({"task": "task", "agent": {"context_tokens": 10_000}})).await;
    summary.reached().await;
    rig.steer(id, "mind  the\n\"gap\"").await;
    summary.open();
    rig.completes(id).await;
    let asked = rig.model.request(1).await;
    assert!(!asked.has_tools() && asked.user_text().contains("OLD STEP"));
    assert_says(rig.model.request(2).await.user_text(), &["THE SUMMARY", "\nmind  the\n\"gap\""]);
    assert_eq!((rig.notices(id).await, rig.results(id).await), (vec!["summary".into()], vec!["OLD STEP\n".into()]));

    rig.server.kill();
    rig.restart().await;
    rig.queue(id, "later").await;
    let later = rig.model.request(3).await;
    assert_says(later.user_text(), &["THE SUMMARY", "gap", "later"]);
    assert!(!later.body.to_string().contains("OLD STEP"));
}

#[tokio::test]
async fn a_history_that_the_provider_finds_too_long_is_summarised_or_else_explained() {
    let rig = Rig::new().await;
    let overflow = || Reply::status(400).body(json!({"error": {"code": "context_length_exceeded", "message": "long"}}));
    for reply in [Reply::new().bash("true"), overflow(), Reply::new().text("THE SUMMARY")] {
        rig.model.script(reply);
    }
    rig.finish(json!({"task": "task"})).await;
    assert_says(rig.model.request(3).await.user_text(), &["THE SUMMARY"]);

    rig.model.script(overflow());
    let id = rig.begin(json!({"task": "task"})).await;
    assert_says(rig.fails(id, FailureReason::Model).await, &["larger context"]);
}
