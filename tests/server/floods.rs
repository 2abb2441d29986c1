//! Guests that send without end, or never read.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use towline_client::wire::api::{AgentId, FailureReason, Status};

use crate::clients::{assert_grew_less, extension};
use crate::rig::{Rig, Wire, assert_says};

const ENDLESS: u64 = u64::MAX;

/// A debug build is slow to write 128 MiB of JSON.
const FLOOD_PATIENCE: Duration = Duration::from_secs(600);

async fn program(rig: &Rig, chunk: Value, times: u64) -> AgentId {
    let command = ["python3", "-c", include_str!("flood.py")];
    rig.begin(json!({"task": json!([chunk, times]).to_string(), "harness": "program", "command": command})).await
}

/// Opens a session and takes the prompt. Then it runs `script`, and reads no more.
async fn acp(rig: &Rig, script: &str) -> AgentId {
    let opening = r#"read -r _; echo '{"id":1,"result":{"protocolVersion":1}}'
        read -r _; echo '{"id":2,"result":{"sessionId":"s"}}'; read -r _
        echo '{"method":"session/update","params":{"sessionId":"s","update":{"sessionUpdate":"agent_message_chunk","content":{"text":"begun"}}}}'"#;
    let command = ["sh", "-c", &format!("{opening}\n{script}")];
    rig.begin(json!({"task": "task", "harness": "acp", "command": command, "agent": {}})).await
}

/// Reads no rows, which are many here.
async fn ending(rig: &Rig, id: AgentId) -> String {
    let ended = async {
        loop {
            match rig.agent(id).await.unwrap() {
                agent if agent.status.is_active() => sleep(Duration::from_millis(50)).await,
                agent => return agent.failure.map_or("completed".into(), |failure| failure.message),
            }
        }
    };
    timeout(FLOOD_PATIENCE, ended).await.expect("the turn ends")
}

#[tokio::test]
#[ignore = "needs python3"]
async fn a_program_is_taken_up_to_each_limit_and_fails_its_turn_past_it() {
    let rig = Rig::new().await;
    let call = |arguments: &str| json!({"type": "assistant_tool_call", "id": "#", "name": "a", "arguments": arguments});
    let unknown = |bytes: usize| json!({"type": format!("*{}", bytes - r#"{"type": ""}"#.len())});
    let usage = json!({"type": "usage", "prompt_tokens": ENDLESS, "completion_tokens": ENDLESS, "total_tokens": 0});
    for (chunk, times, expected) in [
        (call("{}"), 256, "completed"),
        (call("{}"), 257, "256 calls"),
        (call("*4194304"), 1, "completed"),
        (call("*4194305"), 1, "4 MiB"),
        (unknown(8 << 20), 1, "completed"),
        (unknown((8 << 20) + 1), 1, "8 MiB"),
        (usage, 3, "completed"),
    ] {
        assert_says(ending(&rig, program(&rig, chunk, times).await).await, &[expected]);
    }
}

#[tokio::test]
#[ignore = "needs python3"]
async fn a_program_that_writes_without_end_fails_its_turn() {
    let rig = Rig::new().await;
    let before = rig.server.peak_memory_bytes();
    let id = program(&rig, json!({"type": "assistant_text_content", "text": "*200000"}), ENDLESS).await;
    assert_says(ending(&rig, id).await, &["128 MiB"]);
    assert_grew_less(&rig, before, 96);
}

#[tokio::test]
#[ignore = "needs python3"]
async fn notices_do_not_pile_up_in_one_row() {
    let rig = Rig::new().await;
    let id = program(&rig, json!({"type": "notification", "is_fatal": false, "message": "*65536"}), 100).await;
    assert_eq!((ending(&rig, id).await, rig.notices(id).await.len()), ("completed".into(), 100));
    assert!(rig.rows(id).await.unwrap().iter().all(|row| row.parts.len() <= 8));
}

#[tokio::test]
#[ignore = "needs python3"]
async fn a_run_loop_that_is_not_read_is_cut_off_and_its_turn_goes_on() {
    let rig = Rig::new().await;
    let id = program(&rig, json!({}), 0).await;
    rig.completes(id).await;
    let mut wire = Wire::new(&rig).await;
    wire.send(1, 1, 0, extension(json!({"id": id}))).await;
    let prompt = json!([{"type": "assistant_text_content", "text": "*100"}, 100_000]).to_string();
    wire.send(4, 1, 0, format!("\x05{}", json!({"prompt": prompt}))).await;
    wire.skip_to(5, 1).await;
    assert_eq!(ending(&rig, id).await, "completed");
    let failure = loop {
        if let [1, failure @ ..] = &wire.skip_to(5, 1).await.1[..] {
            break String::from_utf8_lossy(failure).into_owned();
        }
    };
    assert_says(failure, &["too-slow"]);
    assert_eq!(
        rig.rows(id).await.unwrap().iter().map(|row| row.text().matches(&"x".repeat(100)).count()).sum::<usize>(),
        100_000
    );
}

async fn is_steered_and_stopped(rig: &Rig, id: AgentId) {
    let message = rig.steer(id, "listen").await;
    rig.withdraw(id, message).await.ok();
    assert_eq!(rig.stop(id).await.unwrap().status, Status::Cancelled);
}

#[tokio::test]
#[ignore = "needs python3"]
async fn a_program_that_floods_and_takes_no_steer_can_be_stopped() {
    let rig = Rig::new().await;
    for chunk in [json!({"type": "assistant_reasoning", "text": "a"}), json!({"type": "user", "prompt": "#"})] {
        let id = program(&rig, chunk, ENDLESS).await;
        rig.follow(id, |seen| (seen.rows().len() > 1).then_some(())).await;
        is_steered_and_stopped(&rig, id).await;
    }
}

#[tokio::test]
async fn an_acp_agent_that_floods_can_be_stopped() {
    let rig = Rig::new().await;
    let before = rig.server.peak_memory_bytes();
    let update = |update: Value| json!({"method": "session/update", "params": {"sessionId": "s", "update": update}});
    let thought = update(json!({"sessionUpdate": "agent_thought_chunk", "content": {"text": "a"}}));
    for script in ["yes".into(), "yes >&2".into(), format!("yes '{thought}'"), format!("yes '{}'", update(json!({})))] {
        let id = acp(&rig, &script).await;
        rig.says(id, "begun").await;
        is_steered_and_stopped(&rig, id).await;
    }
    assert_grew_less(&rig, before, 64);
}

#[tokio::test]
async fn an_acp_agent_that_never_ends_its_line_or_never_reads_fails_its_turn() {
    let rig = Rig::new().await;
    for (script, cause) in [("cat /dev/zero", "32 MiB"), (r#"yes '{"id":1,"method":"ask"}'"#, "does not read")] {
        assert_says(rig.fails(acp(&rig, script).await, FailureReason::Other).await, &[cause]);
    }
}
