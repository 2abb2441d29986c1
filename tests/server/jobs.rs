//! Tools in a real turn: a long command that a steer sends to the background, and calls that go wrong.

use serde_json::json;
use towline_client::wire::api::{AgentId, Status};
use towline_testkit::{Gate, Reply, ScriptedModel, Sleeper};

use crate::rig::{HOLD, Rig, assert_says};

fn job(action: &str) -> Reply {
    Reply::new().tool("job", json!({"action": action, "id": 1}))
}

/// An agent that has been steered while `sleeper` ran, and whose model then gives `replies`.
async fn steered(rig: &Rig, sleeper: &Sleeper, replies: impl IntoIterator<Item = Reply>) -> AgentId {
    let build = format!("echo building; {} & {HOLD}; kill $!; echo built", sleeper.command());
    rig.model.script(Reply::new().bash(build).bash("touch later"));
    replies.into_iter().for_each(|reply| rig.model.script(reply));
    let id = rig.begin(json!({"task": "task"})).await;
    sleeper.started().await;
    rig.steer(id, "the steer").await;
    id
}

#[tokio::test]
async fn a_steer_is_heard_during_a_long_command_which_goes_on_as_a_job() {
    let rig = Rig::new().await;
    let sleeper = Sleeper::unique();
    let id = steered(&rig, &sleeper, [job("read"), job("wait"), job("wait").bash("ls")]).await;
    let heard = rig.model.request(1).await;
    assert_eq!(heard.last_user_text(), "the steer");
    assert_says(heard.tool_results().concat(), &["building\n", "background job 1", "never started"]);

    rig.says(id, r#""action":"wait""#).await;
    rig.steer(id, "cuts the wait").await;
    assert_eq!(rig.model.request(3).await.last_user_text(), "cuts the wait");
    assert!(sleeper.is_running());
    rig.release(id).await;
    rig.completes(id).await;
    let results = rig.results(id).await;
    results[2..4].iter().for_each(|result| assert_says(result, &["building\n", "still running"]));
    assert_eq!(results[4..], ["building\nbuilt\n", ""]);
}

#[tokio::test]
async fn a_job_outlives_its_turn_and_keeps_its_sandbox_awake_until_the_model_ends_it() {
    let rig = Rig::with([("TOWLINE_IDLE_PARK", "1ms")]).await;
    let sleeper = Sleeper::unique();
    let id = steered(&rig, &sleeper, []).await;
    rig.completes(id).await;
    // By the time that a later agent is parked, this one would have been.
    let witness = Sleeper::unique();
    let later = rig.begin(json!({"task": format!("{} & {HOLD}", witness.command()), "model": "shell"})).await;
    witness.started().await;
    rig.release(later).await;
    witness.ended().await;
    assert!(sleeper.is_running());

    rig.model.script(job("end").tool("job", json!({"action": "read", "id": 9})));
    let next = rig.stall_after(Reply::new());
    rig.queue(id, "end it").await;
    next.reached().await;
    assert!(!sleeper.is_running());
    assert_says(rig.results(id).await[2..].concat(), &["has been ended", "no job 9"]);
}

#[tokio::test]
async fn a_stop_ends_the_turns_jobs() {
    let rig = Rig::new().await;
    let sleeper = Sleeper::unique();
    let gate = Gate::new();
    let id = steered(&rig, &sleeper, [Reply::new().pause(&gate)]).await;
    gate.reached().await;
    assert_eq!(rig.stop(id).await.unwrap().status, Status::Cancelled);
    assert!(!sleeper.is_running());
}

#[tokio::test]
async fn each_tool_works_and_no_key_is_in_the_sandbox() {
    let rig = Rig::new().await;
    let reply = Reply::new()
        .tool("write_file", json!({"path": "src/a.txt", "content": "one\ntwo\n"}))
        .tool("edit_file", json!({"path": "src/a.txt", "old": "two", "new": "three"}))
        .tool("read_file", json!({"path": "src/a.txt", "offset": 2}))
        .tool("grep", json!({"pattern": "THR", "ignore_case": true}))
        .tool("glob", json!({"pattern": "**/*.txt"}))
        .bash("env; cat /proc/*/environ");
    rig.model.script(reply);
    let setup = "echo Use tabs. > AGENTS.md";
    rig.finish(json!({"task": "task", "setup": setup, "agent": {"instructions": "Be brief."}})).await;
    let heard = rig.model.request(1).await;
    assert_says(heard.system(), &["Use tabs.", "Be brief."]);
    let results = heard.tool_results();
    assert!(results[2].contains("three") && !results[2].contains("one"), "{results:?}");
    assert_says(&results[3], &["src/a.txt", "three"]);
    assert_eq!(results[4].trim(), "src/a.txt");
    assert_says(&results[5], &["PATH="]);
    assert!(!results[5].contains(ScriptedModel::KEY) && !results[5].contains(&rig.token));
}

#[tokio::test]
async fn a_call_that_goes_wrong_is_a_result_for_the_model_and_not_a_failed_turn() {
    let rig = Rig::new().await;
    let sleeper = Sleeper::unique();
    let reply = Reply::new()
        .tool("teleport", json!({}))
        .tool("bash", json!({"cmd": "true"}))
        .tool("bash", json!({"command": sleeper.command(), "timeout_seconds": 0.05}))
        .bash("exit 3")
        .tool("bash", json!({"command": "touch elsewhere", "cwd": "/tmp"}))
        .tool("bash", json!(r#"{"command":"true","command":"touch twice"}"#))
        .tool("bash", json!(r#"{"command":"touch cut"#));
    rig.model.script(reply.truncated());
    let id = rig.finish(json!({"task": "task"})).await;
    let expected: [&[&str]; 7] = [
        &["teleport", "bash"],
        &["command"],
        &["timed out"],
        &["exit code 3"],
        &["nothing was run", "cwd", "timeout_seconds"],
        &["nothing was run", "duplicate"],
        &["nothing was run", "output limit"],
    ];
    let results = rig.model.request(1).await.tool_results();
    assert_eq!(results.len(), expected.len());
    results.iter().zip(expected).for_each(|(result, words)| assert_says(result, words));
    assert!(!sleeper.is_running());
    assert_eq!(rig.patch(id).await, "");
}
