//! A turn whose model fails, stalls, speaks loosely, or runs out of budget or context.

use serde_json::json;
use towline_client::wire::api::{FailureReason, Fate, Status};
use towline_testkit::{Gate, Heard, Reply};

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
        let usage = json!({"promptTokens": 240, "completionTokens": 60, "totalTokens": 300, "cachedTokens": 0});
        assert_eq!(json!(rig.agent(id).await.unwrap().usage), usage);
    }
}

#[tokio::test]
async fn a_reply_that_falls_short_is_followed_by_a_request_to_go_on() {
    let rig = Rig::new().await;
    for model in ["openai/scripted", "anthropic/scripted"] {
        let cut = Reply::new().text("HALF").truncated();
        let filtered = Reply::new().text("FILTERED").bash("touch never").filtered();
        let empty = Reply::new().reasoning("hm", "signed").text("\n");
        for reply in [cut.clone(), empty, filtered, Reply::new().bash("true"), cut] {
            rig.model.script(reply);
        }
        let id = rig.finish(json!({"task": "task", "model": model})).await;
        let last = rig.model.requests().pop().unwrap().body["messages"].to_string();
        assert_says(&last, &["HALF", "output limit", "was empty", "refused or filtered", "true", "HALF", "Go on"]);
        assert!(!last.contains("FILTERED"), "{last}");
        assert_eq!(rig.notices(id).await, ["retry"; 4]);
        assert_eq!(rig.patch(id).await, "");
    }
}

#[tokio::test]
async fn calls_that_are_cut_again_and_again_fail_the_turn() {
    let rig = Rig::new().await;
    rig.model.otherwise(|heard| {
        let arguments = format!(r#"{{"path":"f","content":"{}"#, "x".repeat(heard.tool_results().len()));
        Reply::new().tool("write_file", arguments.into()).truncated()
    });
    let id = rig.begin(json!({"task": "task"})).await;
    assert_says(rig.fails(id, FailureReason::Model).await, &["output limit"]);
    assert_eq!(rig.model.answered(), 4);
}

#[tokio::test]
async fn a_turn_that_a_filter_blocks_is_gone_from_later_requests_also_after_a_restart() {
    let mut rig = Rig::new().await;
    rig.model.script(Reply::new().bash("echo POISON"));
    rig.model.otherwise(|heard| match heard.body.to_string().contains("POISON") {
        true => Reply::status(400).body(json!({"error": {"code": "content_filter", "message": "flagged"}})),
        false => Reply::new().text("ok"),
    });
    let id = rig.begin(json!({"task": "task"})).await;
    assert_says(rig.fails(id, FailureReason::Model).await, &["refused or filtered", "flagged", "other words"]);
    rig.server.kill();
    rig.restart().await;
    assert_says(crate::rig::refusal(rig.resume(id).await), &["invalid-request", "other words"]);
    rig.queue(id, "later").await;
    rig.completes(id).await;
    assert_eq!(rig.results(id).await, ["POISON\n"]);
}

#[tokio::test]
async fn the_same_failing_call_is_warned_of_at_the_third_and_fails_the_turn_at_the_tenth() {
    let rig = Rig::new().await;
    rig.model.otherwise(|_| Reply::new().tool("edit_file", json!({"path": "f", "old": "a", "new": "b"})));
    let id = rig.begin(json!({"task": "task"})).await;
    assert_says(rig.fails(id, FailureReason::Model).await, &["edit_file", "10 times", "send a message"]);
    let heard = rig.heard();
    assert_eq!((heard.len(), &*heard[2]), (10, "task"));
    assert_says(&heard[3], &["<towline>", "3 times"]);
    rig.model.script(Reply::new().text("done"));
    rig.queue(id, "give up").await;
    rig.completes(id).await;
}

#[tokio::test]
async fn calls_with_no_usage_and_dropped_calls_count_against_the_turn_and_refused_ones_do_not() {
    let rig = Rig::new().await;
    let start = json!({"task": "task", "agent": {"max_tokens": 10_000}});
    let long = || Reply::new().text("x".repeat(24_000));
    for reply in [long().bash("true"), long().cut()] {
        let before = rig.model.answered();
        rig.model.otherwise(move |_| reply.clone());
        rig.fails(rig.begin(start.clone()).await, FailureReason::Budget).await;
        assert_eq!(rig.model.answered() - before, 2);
    }
    rig.model.script(Reply::status(429).header("retry-after", "0"));
    rig.model.script(Reply::new().text("done"));
    rig.finish(json!({"task": "task", "agent": {"max_tokens": 100}})).await;
}

#[tokio::test]
async fn a_call_that_a_steer_or_a_stop_cuts_counts_against_the_account() {
    let rig = Rig::new().await;
    let grants = json!({"host": true, "tokensPerDay": 500});
    for is_stopped in [false, true] {
        let user = rig.account(&format!("guest-{is_stopped}"), grants.clone()).await;
        let gate = rig.stall_after(Reply::status(200));
        let id = user.begin(json!({"task": "task"})).await;
        gate.reached().await;
        if is_stopped {
            user.stop(id).await.unwrap();
        }
        user.steer(id, "more").await;
        assert_says(user.fails(id, FailureReason::Budget).await, &["for today"]);
    }
}

/// Says ten steps that each print about 1,000 tokens, and then "done". A summary says how many there have been.
fn ten_steps(heard: &Heard) -> Reply {
    let text = heard.body["messages"].to_string();
    let step = (1..=10).rfind(|step| text.contains(&format!("step-{step}."))).unwrap_or(0);
    match step {
        _ if !heard.has_tools() => Reply::new().text(format!("THE SUMMARY: step-{step}.")),
        10 => Reply::new().text("done"),
        _ => Reply::new().bash(format!("echo step-{}.; yes word | head -700", step + 1)),
    }
}

/// Counts as Ollama does, which drops the oldest messages until the rest fit. A model that has lost some gives up.
fn truncating(context_tokens: usize) -> impl Fn(&Heard) -> Reply {
    move |heard| {
        let tokens = |value: &serde_json::Value| value.to_string().len() / 4;
        let messages = &heard.body["messages"].as_array().unwrap()[1..];
        let whole = tokens(&heard.body);
        let mut counted = whole;
        for message in messages {
            counted -= if counted > context_tokens { tokens(message) } else { 0 };
        }
        let reply = if counted == whole { ten_steps(heard) } else { Reply::new().text("What was the task?") };
        reply.usage(counted as u64, 10)
    }
}

#[tokio::test]
async fn a_server_that_drops_the_start_of_the_history_gets_a_summary_that_fits() {
    let rig = Rig::new().await;
    rig.model.otherwise(truncating(8_192));
    let id = rig.finish(json!({"task": "task"})).await;
    assert_eq!(rig.results(id).await.len(), 10);
    let rows = json!(rig.rows(id).await.unwrap()).to_string();
    assert_says(&rows, &["takes only about", "summarised", "done"]);
    assert!(!rows.contains("What was the task?"));
}

#[tokio::test]
async fn a_server_whose_context_is_too_small_fails_the_turn_until_it_is_larger() {
    let rig = Rig::new().await;
    rig.model.otherwise(truncating(4_096));
    let id = rig.begin(json!({"task": "task"})).await;
    assert_says(rig.fails(id, FailureReason::Model).await, &["takes only about", "OLLAMA_CONTEXT_LENGTH", "resume"]);
    rig.model.otherwise(truncating(32_768));
    rig.resume(id).await.unwrap();
    rig.completes(id).await;
    assert_eq!(rig.results(id).await.len(), 10);
}

#[tokio::test]
async fn a_server_that_counts_only_uncached_tokens_raises_no_alarm_and_still_gets_summaries() {
    let rig = Rig::new().await;
    let cached = std::sync::Mutex::new(String::new());
    rig.model.otherwise(move |heard| {
        let prompt = format!("{}{}", heard.body["tools"], heard.body["messages"]);
        let before = std::mem::replace(&mut *cached.lock().unwrap(), prompt.clone());
        let shared = before.bytes().zip(prompt.bytes()).take_while(|(a, b)| a == b).count();
        ten_steps(heard).usage((prompt.len() - shared) as u64 / 4, 10)
    });
    let id = rig.finish(json!({"task": "task"})).await;
    assert_eq!((rig.notices(id).await.len(), rig.model.answered()), (0, 12));
    let id = rig.finish(json!({"task": "task", "agent": {"context_tokens": 12_000}})).await;
    assert_eq!(rig.notices(id).await, ["summary"]);
}

#[tokio::test]
async fn a_summary_that_is_cut_is_asked_for_again() {
    let rig = Rig::new().await;
    rig.model.script(Reply::new().bash("true").usage(9_000, 10));
    rig.model.script(Reply::new().text("HALF A SUMMARY").truncated());
    rig.model.script(Reply::new().text("THE SUMMARY"));
    rig.finish(json!({"task": "task", "agent": {"context_tokens": 10_000}})).await;
    assert_says(rig.model.request(3).await.user_text(), &["THE SUMMARY"]);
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

#[tokio::test]
async fn a_turn_in_the_responses_api_patches_a_file_and_its_reasoning_outlives_a_restart() {
    let mut rig = Rig::with([("TOWLINE_OPENAI_API", "responses")]).await;
    let patch = "*** Begin Patch\n*** Add File: a.txt\n+patched\n*** End Patch";
    rig.model.script(Reply::new().reasoning("hm", "ENCRYPTED").tool("apply_patch", json!({"input": patch})));
    let id = rig.finish(json!({"task": "task", "model": "openai/gpt-6.3-astra", "agent": {"effort": "max"}})).await;
    assert_says(rig.patch(id).await, &["+patched"]);
    rig.server.kill();
    rig.restart().await;
    rig.queue(id, "later").await;
    rig.completes(id).await;
    let later = rig.model.request(2).await;
    assert_eq!(later.body["reasoning"]["effort"], "max");
    assert_says(&later.body["input"], &["ENCRYPTED", "custom_tool_call", "custom_tool_call_output", "later"]);
}

#[tokio::test]
async fn a_context_that_the_settings_give_a_model_decides_when_it_is_summarised() {
    let rig = Rig::with([("TOWLINE_MODELS", r#"{"openai/small": {"context_tokens": 10000}}"#)]).await;
    rig.model.script(Reply::new().bash("true").usage(9_000, 10));
    let id = rig.finish(json!({"task": "task", "model": "openai/small"})).await;
    assert_eq!(rig.notices(id).await, ["summary"]);
}
