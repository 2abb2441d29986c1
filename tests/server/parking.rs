//! An idle sandbox is parked with its files, and woken by whatever needs it.

use serde_json::json;
use towline_client::wire::api::AgentId;
use towline_testkit::{Reply, Sleeper};

use crate::rig::{HOLD, Inside, Rig, assert_says, soon};

/// An idle agent whose sandbox runs `sleeper` for as long as it is live.
async fn agent_that_left(rig: &Rig, sleeper: &Sleeper) -> AgentId {
    rig.model.script(Reply::new().bash(format!("echo kept | tee here ~/home /elsewhere; {} &", sleeper.command())));
    let gate = rig.stall_after(Reply::new().text("Left"));
    let id = rig.begin(json!({"task": "task"})).await;
    gate.reached().await;
    sleeper.started().await;
    gate.open();
    rig.completes(id).await;
    id
}

#[tokio::test]
async fn a_parked_agent_has_no_process_keeps_every_file_and_is_told_on_waking() {
    let rig = Rig::with([("TOWLINE_IDLE_PARK", "1ms")]).await;
    let sleeper = Sleeper::unique();
    let id = agent_that_left(&rig, &sleeper).await;
    sleeper.ended().await;
    assert_says(rig.patch(id).await, &["b/here", "+kept"]);
    assert_eq!(rig.attach(id).await.unwrap().get("/workspace/here").await.unwrap(), "kept\n");

    rig.model.script(Reply::new().bash("cat here ~/home /elsewhere"));
    rig.queue(id, "wake up").await;
    let heard = rig.model.request(3).await;
    assert_says(heard.last_user_text(), &["processes", "have ended", "\nwake up"]);
    assert_eq!(heard.tool_results()[1], "kept\n".repeat(3));
}

#[tokio::test]
async fn a_message_that_races_the_parking_wakes_the_sandbox() {
    let rig = Rig::with([("TOWLINE_IDLE_PARK", "1ms")]).await;
    let id = rig.shell("true").await;
    for round in 1..=16 {
        for _ in 0..round {
            rig.agent(id).await.unwrap();
        }
        assert_eq!(rig.sh(id, "echo >> rounds; wc -l < rounds").await, format!("{round}\n"));
    }
}

#[tokio::test]
async fn at_the_limit_the_longest_idle_sandbox_is_parked_and_with_none_idle_a_start_is_refused() {
    let rig = Rig::with([("TOWLINE_MAX_SANDBOXES", "2")]).await;
    let older = Sleeper::unique();
    let newer = Sleeper::unique();
    agent_that_left(&rig, &older).await;
    let id = agent_that_left(&rig, &newer).await;
    let attached = rig.attach(id).await.unwrap();
    let _first = rig.busy_agent().await;
    assert!(!older.is_running() && newer.is_running());
    let (_, second) = rig.busy_agent().await;
    soon(attached.ended()).await;
    assert_says(rig.refused("POST /api/agents", json!({"task": "task"})).await, &["429 too-many", "stop one"]);

    // An agent that exists is not refused: its message waits for room.
    rig.queue(id, "when there is room").await;
    second.open();
    rig.completes(id).await;
}

#[tokio::test]
async fn a_sandbox_that_dies_is_started_again_for_the_next_step() {
    let rig = Rig::new().await;
    let sleeper = Sleeper::unique();
    let task = format!("echo kept > here; {} & {HOLD}\ncat here", sleeper.command());
    let id = rig.begin(json!({"task": task, "model": "shell"})).await;
    sleeper.started().await;
    let server = rig.server.pid().to_string();
    for process in std::fs::read_dir("/proc").unwrap().flatten() {
        let status = std::fs::read_to_string(process.path().join("status")).unwrap_or_default();
        if status.lines().any(|line| line.strip_prefix("PPid:").is_some_and(|parent| parent.trim() == server))
            && let Some(pid) =
                process.file_name().to_string_lossy().parse().ok().and_then(rustix::process::Pid::from_raw)
        {
            rustix::process::kill_process(pid, rustix::process::Signal::KILL).ok();
        }
    }
    rig.completes(id).await;
    assert_says(rig.results(id).await.concat(), &["outcome is unknown", "kept\n"]);
}

#[tokio::test]
async fn an_agent_whose_files_are_gone_gets_those_of_its_last_checkpoint_and_is_told() {
    let mut rig = Rig::new().await;
    rig.model.script(Reply::new().bash("echo KEPT > note"));
    let id = rig.finish(json!({"task": "task"})).await;
    rig.server.stop();
    std::fs::rename(rig.server.data().join("sandboxes"), rig.server.data().with_file_name("lost")).unwrap();
    rig.restart().await;
    rig.model.script(Reply::new().bash("cat note"));
    rig.queue(id, "go on").await;
    rig.completes(id).await;
    assert_eq!(rig.results(id).await.pop().unwrap(), "KEPT\n");
    assert_says(rig.model.request(2).await.last_user_text(), &["put back as they were last saved"]);
}
