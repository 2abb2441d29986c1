//! The check that ends a turn, and several attempts at one task.

use serde_json::json;
use towline_testkit::{Reply, until};

use super::{Checkpoints, id_of};
use crate::rig::{Rig, assert_says};

const CHECK: &str = "test -e fixed || { echo NOT $((6 * 7)); exit 1; }";

#[tokio::test]
async fn a_failed_check_goes_back_to_the_model_three_times_and_then_fails_the_turn() {
    let rig = Rig::new().await;
    let id = rig.begin(json!({"task": "task", "check": CHECK})).await;
    let agent = json!(rig.idle(id).await);
    assert_eq!((&agent["status"], &agent["check"]), (&json!("failed"), &json!({"command": CHECK, "passed": false})));
    assert_says(&agent["failure"]["message"], &["check"]);
    assert_eq!(rig.model.answered(), 4);
    assert_eq!(rig.model.request(3).await.user_text().matches("NOT 42").count(), 3);

    // The next turn has its own three.
    rig.model.script(Reply::new().text("done, I think"));
    rig.model.script(Reply::new().bash("touch fixed"));
    rig.queue(id, "try again").await;
    rig.completes(id).await;
    assert_says(rig.model.request(5).await.last_user_text(), &["NOT 42"]);
    assert_eq!(rig.model.answered(), 7);
    assert_eq!(rig.read(id, "").await["agent"]["check"]["passed"], true);
    assert!(rig.notices(id).await.contains(&"check".into()));
}

#[tokio::test]
async fn attempts_are_prepared_once_and_each_runs_its_own_model() {
    let rig = Rig::new().await;
    rig.model.otherwise(|request| match request.body["model"].as_str().unwrap() {
        _ if !request.tool_results().is_empty() => Reply::new().text("done"),
        "good" => Reply::new().bash("touch fixed"),
        other => Reply::new().bash(format!("touch {other}")),
    });
    let setup = "od -N16 /dev/urandom > /tmp/seed";
    let models = ["openai/bad", "anthropic/good", ""];
    let first = rig.begin(json!({"task": "task", "setup": setup, "check": CHECK, "attempts": models})).await;
    let group = until("three attempts", async || {
        rig.read(first, "/attempts").await["agents"].as_array().filter(|agents| agents.len() == 3).cloned()
    })
    .await;
    let seed = rig.exec(format!("{first}@0"), "cat /tmp/seed").await;
    for (index, file) in ["bad", "fixed", "scripted"].into_iter().enumerate() {
        let id = id_of(&group[index]);
        let agent = json!(rig.idle(id).await);
        assert_eq!(agent["attempt"], json!({"group": first, "number": index + 1, "of": 3}));
        assert_eq!(agent["check"]["passed"], file == "fixed");
        assert_eq!(rig.conversation(id).await[0], "1> task");
        assert_eq!(rig.exec(id, "ls; cat /tmp/seed").await, format!("{file}\n{seed}"));
        assert_eq!(rig.read(id, "/diffstat").await["files"][0]["path"], file);
        assert_eq!(rig.read(id, "/attempts").await["agents"].as_array().unwrap().len(), 3);
    }
}

#[tokio::test]
async fn bad_attempts_or_a_blank_check_start_nothing() {
    let rig = Rig::new().await;
    for (start, cause) in [
        (json!({"task": "task", "attempts": [""]}), "attempts"),
        (json!({"task": "task", "attempts": vec![""; 17]}), "16"),
        (json!({"task": "task", "attempts": ["", "nonsense"]}), "nonsense"),
        (json!({"task": "task", "check": " "}), "check"),
    ] {
        assert_says(rig.refused("POST /api/agents", start).await, &["400 invalid-request", cause]);
    }
    assert_eq!(rig.http("GET /api/agents", "").await.1["agents"], json!([]));
}
