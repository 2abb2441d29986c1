//! Background jobs: those that the model starts, and a long command that a steer sends there.

use serde_json::json;
use towline_client::wire::api::{AgentId, Status};
use towline_testkit::{Gate, Reply, Sleeper};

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
async fn the_model_starts_a_job_goes_on_at_once_and_waits_for_it_later() {
    let rig = Rig::new().await;
    let background = |command: &str| json!({"command": command, "background": true});
    let reply = Reply::new()
        .tool("bash", background("echo \0"))
        .tool("bash", background(&format!("{HOLD}; echo built; exit 3")))
        .bash("touch /tmp/released")
        .tool("job", json!({"action": "wait", "id": 1}));
    rig.model.script(reply);
    rig.finish(json!({"task": "task"})).await;
    let results = rig.model.request(1).await.tool_results();
    assert_says(&results[0], &["NUL"]);
    assert_says(&results[1], &["started as background job 1"]);
    assert_eq!(results[3], "built\n[exit code 3]");
}

#[tokio::test]
async fn a_job_past_the_limit_is_refused_and_a_stop_ends_the_others() {
    let rig = Rig::new().await;
    let sleeper = Sleeper::unique();
    let start = json!({"command": sleeper.command(), "background": true});
    rig.model.script((0..65).fold(Reply::new(), |reply, _| reply.tool("bash", start.clone())));
    let gate = rig.stall_after(Reply::new());
    let id = rig.begin(json!({"task": "task"})).await;
    gate.reached().await;
    assert_says(rig.results(id).await[63..].concat(), &["background job 64", "64 jobs are running"]);
    rig.stop(id).await.unwrap();
    assert!(!sleeper.is_running());
}
