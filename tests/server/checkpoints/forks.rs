//! A fork begins as its parent was, and owes it nothing afterwards.

use serde_json::json;
use towline_client::wire::api::AgentId;
use towline_testkit::{Reply, Sleeper};

use super::{Checkpoints, id_of};
use crate::rig::{HOLD, Rig, assert_says};

#[tokio::test]
async fn a_fork_with_no_task_is_idle_and_outlives_its_parent() {
    let mut rig = Rig::new().await;
    let parent = rig.shell("echo 1 | tee note ~/note > /tmp/note\necho 2 > note\ntouch never").await;
    let fork = rig.post_fork(parent, json!({"checkpoint": 2})).await;
    // Before the fork has had a sandbox.
    rig.erase(parent).await.unwrap();
    rig.server.kill();
    rig.restart().await;
    let agent = json!(rig.idle(fork).await);
    assert_eq!(agent["forkOf"], json!({"id": parent, "checkpoint": 2}));
    assert_eq!(rig.results(fork).await.len(), 2);
    assert_says(rig.patch(fork).await, &["b/note", "+2"]);
    assert_eq!(rig.sh(fork, "ls; cat note ~/note /tmp/note").await, "note\n2\n1\n1\n");
    rig.rewind_to(fork, 1).await;
    assert_eq!(rig.exec(fork, "cat note").await, "1\n");
    let second = rig.post_fork(fork, json!({"checkpoint": 2, "task": "cat note"})).await;
    rig.completes(second).await;
    assert_eq!(rig.results(second).await.last().unwrap(), "2\n");
}

#[tokio::test]
async fn a_parent_in_the_middle_of_a_command_works_on_undisturbed() {
    let rig = Rig::new().await;
    let sleeper = Sleeper::unique();
    rig.model.script(Reply::new().bash(format!("touch both; {} & {HOLD}; touch parents", sleeper.command())));
    let parent = rig.begin(json!({"task": "the-task"})).await;
    sleeper.started().await;
    rig.queue(parent, "the-queued").await;
    rig.model.script(Reply::new().bash("touch forks"));
    let fork = rig.post_fork(parent, json!({"task": "the-fork"})).await;
    rig.completes(fork).await;
    let told = rig.model.request(2).await.user_text();
    assert_says(&told, &["the-task", "the-fork"]);
    assert!(!told.contains("the-queued") && sleeper.is_running(), "{told}");
    let rows = json!(rig.rows(fork).await.unwrap()).to_string();
    assert!(!rows.contains("input-available") && !rows.contains("the-queued"), "{rows}");

    rig.release(parent).await;
    rig.completes(parent).await;
    assert_eq!(rig.exec(parent, "ls").await, "both\nparents\n");
    assert_eq!(rig.exec(fork, "ls").await, "both\nforks\n");
    assert_eq!(rig.heard().last().unwrap(), "the-queued");
    assert_eq!(rig.notices(parent).await, [""; 0]);
}

#[tokio::test]
async fn a_repeated_key_makes_one_fork() {
    let rig = Rig::new().await;
    let parent = rig.shell("true").await;
    let route = format!("POST /api/agents/{parent}/fork");
    let body = json!({"task": "echo ran >> runs", "idempotencyKey": "once"});
    let (one, other) = tokio::join!(rig.http(&route, &body), rig.http(&route, &body));
    assert_eq!((one.0.min(other.0), one.0.max(other.0)), (200, 201), "{one:?} {other:?}");
    let fork = id_of(&one.1["agent"]);
    assert_eq!(id_of(&other.1["agent"]), fork);
    rig.completes(fork).await;
    assert_eq!(rig.exec(fork, "cat runs").await, "ran\n");
    assert_eq!(rig.http("GET /api/agents", "").await.1["agents"].as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn a_fork_goes_on_with_another_model_that_counts_fewer_tokens() {
    let rig = Rig::new().await;
    rig.model.script(Reply::new().reasoning("hm", "signed").bash("echo OUTPUT").usage(20_000, 10));
    let parent = rig.finish(json!({"task": "the-task", "model": "anthropic/first"})).await;
    rig.model.otherwise(|_| Reply::new().text("ok").usage(15_000, 10));
    let fork = rig.post_fork(parent, json!({"task": "the-fork", "model": "openai/second"})).await;
    rig.completes(fork).await;
    rig.queue(parent, "the-next").await;
    rig.completes(parent).await;
    let requests = rig.model.requests();
    assert_eq!(requests[2].body["model"], "second");
    assert_eq!(requests[2].tool_results(), ["OUTPUT\n"]);
    assert_eq!(requests[3].body["model"], "first");
    assert_eq!(rig.notices(fork).await, [""; 0]);
}

#[tokio::test]
async fn a_fork_of_a_clone_has_a_branch_of_its_own_also_after_a_rewind() {
    let rig = Rig::new().await;
    let repository = tempfile::tempdir().unwrap();
    let script = "git init -q; git -c user.name=a -c user.email=a@example.com commit -q --allow-empty -m first";
    assert!(
        std::process::Command::new("sh").args(["-ec", script]).current_dir(&repository).status().unwrap().success()
    );
    let parent = rig.finish(json!({"task": "touch work", "model": "shell", "repository": repository.path()})).await;
    let fork = rig.post_fork(parent, json!({})).await;
    let has_own_branch = async |id: AgentId| {
        assert_eq!(rig.sh(id, "git branch --show-current").await, format!("towline/{}\n", &id.to_string()[..8]));
    };
    has_own_branch(parent).await;
    has_own_branch(fork).await;
    assert_says(rig.patch(fork).await, &["b/work"]);
    rig.rewind_to(fork, 0).await;
    has_own_branch(fork).await;
}
