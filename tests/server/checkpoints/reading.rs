//! The list of checkpoints, the diff between two, and a throw-away container at one.

use serde_json::{Value, json};
use towline_testkit::{Sleeper, until};

use super::{Checkpoints, number};
use crate::rig::{Rig, assert_says, failure};

#[tokio::test]
async fn number_0_is_the_prepared_agent_and_one_follows_each_step_and_each_turn() {
    let rig = Rig::new().await;
    let start = json!({"task": "touch a b\ntrue\nrm a", "model": "shell", "setup": "touch prepared"});
    let id = rig.finish(start).await;
    let list = rig.list(id).await;
    let brief: Value = list.iter().map(|it| json!([it["number"], it["kind"], it["changedFiles"]])).collect();
    assert_eq!(brief, json!([[0, "start", 0], [1, "step", 2], [2, "step", 0], [3, "step", 1], [4, "turn-end", 0]]));
    assert_eq!(rig.exec(format!("{id}@0"), "ls").await, "prepared\n");
    assert_says(&list[1]["label"], &["touch a b"]);
    assert!(list.is_sorted_by_key(|checkpoint| checkpoint["createdAt"].as_u64().unwrap()));

    let agent = rig.read(id, "").await["agent"].take();
    let rows = rig.read(id, "/messages").await["messages"].take();
    assert_eq!(agent["checkpoint"], 4);
    assert_eq!(rows[0]["metadata"]["checkpoint"], 0);
    assert_eq!((&list[1]["rowId"], &list[1]["turnId"]), (&rows[1]["id"], &agent["turnId"]));

    let page = rig.read(id, "/checkpoints?limit=3").await;
    assert_eq!(page["checkpoints"], json!(list[..3]));
    let rest = rig.read(id, &format!("/checkpoints?after={}", page["next"].as_str().unwrap())).await;
    assert_eq!(rest, json!({"checkpoints": list[3..]}));
}

#[tokio::test]
async fn what_exec_wrote_is_kept_before_a_message_a_rewind_and_a_fork() {
    let rig = Rig::new().await;
    let id = rig.shell("true").await;
    rig.exec(id, "echo before-message > note").await;
    rig.sh(id, "echo by-the-turn > note").await;
    let rows = rig.read(id, "/messages").await["messages"].take();
    let undo = rows[2]["metadata"]["checkpoint"].as_u64().unwrap();
    assert_eq!(rig.numbers(id, "outside").await, [undo]);

    rig.exec(id, "echo before-rewind > note").await;
    rig.rewind_to(id, undo).await;
    assert_eq!(rig.exec(id, "cat note").await, "before-message\n");
    assert_eq!(rig.conversation(id).await.len(), 2);
    rig.rewind_to(id, rig.numbers(id, "before-rewind").await[0]).await;
    assert_eq!(rig.exec(id, "cat note").await, "before-rewind\n");

    rig.exec(id, "echo before-fork > note").await;
    assert_eq!(rig.exec(rig.post_fork(id, json!({})).await, "cat note").await, "before-fork\n");
    assert!(rig.list(id).await.iter().map(number).is_sorted_by(|one, next| one < next));
}

#[tokio::test]
async fn a_diff_between_checkpoints_finds_renames_and_needs_no_sandbox() {
    let rig = Rig::with([("TOWLINE_MAX_SANDBOXES", "1")]).await;
    let id = rig.shell("seq 100 > old; echo ignored > .gitignore\nmv old new; echo x | tee other > ignored").await;
    // This parks the agent, and leaves no room to wake it.
    let _busy = rig.busy_agent().await;
    let step = rig.diff_text(id, "from=1&to=2").await;
    assert_says(&step, &["rename from old", "rename to new", "b/other", "+x"]);
    assert!(!step.contains("ignored"), "{step}");
    assert_says(rig.diff_text(id, "from=2&to=1").await, &["rename from new", "rename to old"]);
    assert!(!rig.diff_text(id, "from=1&path=other").await.contains("rename"));
    assert_says(rig.patch(id).await, &[".gitignore", "b/new", "+100", "b/other"]);
    assert_eq!(rig.diff_text(id, "from=2&to=2").await, "");
    let files = json!([
        {"path": "new", "oldPath": "old", "added": 0, "removed": 0, "binary": false},
        {"path": "other", "added": 1, "removed": 0, "binary": false},
    ]);
    assert_eq!(rig.read(id, "/diffstat?from=1&to=2").await["files"], files);
}

#[tokio::test]
async fn a_container_at_a_checkpoint_is_a_copy_that_ends_with_its_scope() {
    let rig = Rig::new().await;
    let id = rig.shell("echo 1 | tee note > ~/note\necho 2 | tee note > ~/note").await;
    let before = rig.list(id).await;
    let at_first = format!("{id}@1");
    for _ in 0..2 {
        assert_eq!(rig.exec(&at_first, "cat note ~/note; echo spoilt > note; touch only-in-the-copy").await, "1\n1\n");
    }
    let sleeper = Sleeper::unique();
    let copy = rig.attach(&at_first).await.unwrap();
    let _process = copy.exec(&super::Exec::new(["sh", "-c", &sleeper.command()])).await.unwrap();
    sleeper.started().await;
    copy.stop().await;
    sleeper.ended().await;
    until("the copies' files to go", async || (!rig.keeps_file("only-in-the-copy")).then_some(())).await;
    assert_eq!(rig.exec(id, "cat note").await, "2\n");
    assert_eq!(rig.list(id).await, before);
}

#[tokio::test]
async fn a_bad_number_is_refused_by_name_and_changes_nothing() {
    let rig = Rig::new().await;
    let (id, gate) = rig.busy_agent().await;
    let before = (rig.list(id).await, rig.rows(id).await.unwrap());
    let rewind = format!("POST /api/agents/{id}/rewind");
    let fork = format!("POST /api/agents/{id}/fork");
    for route in [&rewind, &fork] {
        for missing in [77, u64::MAX] {
            assert_says(
                rig.refused(route, json!({"checkpoint": missing})).await,
                &["checkpoint", &missing.to_string()],
            );
        }
        for bad in [json!(-1), json!(0.5), json!("0")] {
            assert_says(rig.refused(route, json!({"checkpoint": bad})).await, &["400 invalid-request"]);
        }
    }
    assert_says(rig.refused(&rewind, "{}").await, &["400", "checkpoint"]);
    assert_says(rig.refused(&rewind, json!({"checkpoint": 0, "only": "both"})).await, &["400", "files"]);
    assert_says(rig.refused(&fork, json!({"model": "nonsense"})).await, &["400", "nonsense"]);
    assert_says(rig.refused(&fork, json!({"task": " "})).await, &["400"]);
    for query in ["diff?from=77", "diff?to=77", "diffstat?from=0&to=77"] {
        assert_says(rig.refused(&format!("GET /api/agents/{id}/{query}"), "").await, &["checkpoint", "77"]);
    }
    assert_says(failure(rig.attach(format!("{id}@77")).await), &["checkpoint", "77"]);
    failure(rig.attach(format!("{id}@x")).await);

    assert_eq!((rig.list(id).await, rig.rows(id).await.unwrap()), before);
    assert_eq!(rig.http("GET /api/agents", "").await.1["agents"].as_array().unwrap().len(), 1);
    gate.open();
    rig.completes(id).await;
}

#[tokio::test]
async fn a_tree_thousands_deep_is_diffed_and_rewound_and_a_mount_is_left_alone() {
    let rig = Rig::new().await;
    let lent = tempfile::tempdir().unwrap();
    std::fs::write(lent.path().join("lent-note"), "lent\n").unwrap();
    let deep = "chain=$(printf 'd/%.0s' {1..1000}); for i in 1 2 3; do mkdir -p $chain; cd $chain; echo $i >f; done";
    let mounts = json!([{"source": lent.path(), "target": "/mnt/notes"}]);
    let task = format!("cp /mnt/notes/lent-note copy; {deep}");
    let id = rig.finish(json!({"task": task, "model": "shell", "mounts": mounts})).await;
    let patch = rig.patch(id).await;
    assert_eq!(patch.matches("new file").count(), 4);
    assert!(patch.contains("+lent\n") && !patch.contains("lent-note"));
    rig.rewind_to(id, 0).await;
    assert_eq!(rig.exec(id, "ls -A; cat /mnt/notes/*").await, "lent\n");
}
