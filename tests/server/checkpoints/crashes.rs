//! A rewind or a fork that a crash cuts short happens wholly or not at all.

use std::time::Duration;

use serde_json::{Value, json};
use towline_client::wire::api::AgentId;

use super::{Checkpoints, id_of};
use crate::rig::Rig;

/// When the server is killed, after the request is sent. Every moment must give a sound result.
const MOMENTS_MS: [u64; 6] = [1, 5, 15, 40, 100, 250];

/// Prints "300 N" if every file is as turn N left it.
const COUNT: &str = "cat * | sort | uniq -c | tr -s ' ' | cut -c 2-";

/// The agent, and the checkpoints at the ends of its two turns.
async fn two_turns(rig: &Rig) -> (AgentId, Vec<u64>) {
    let write = |turn| format!("for name in $(seq 300); do echo {turn} > $name; done");
    let id = rig.shell(&write(1)).await;
    rig.sh(id, &write(2)).await;
    (id, rig.numbers(id, "turn-end").await)
}

/// Says whether the server had answered with success.
async fn kill_during(rig: &mut Rig, route: &str, body: &Value, moment_ms: u64) -> bool {
    let request = tokio::spawn(rig.request(route).body(body.to_string()).send());
    tokio::time::sleep(Duration::from_millis(moment_ms)).await;
    rig.server.kill();
    let answered = request.await.unwrap().is_ok_and(|response| response.error_for_status().is_ok());
    rig.restart().await;
    answered
}

#[tokio::test]
async fn the_files_and_the_conversation_of_a_killed_rewind_agree() {
    let mut rig = Rig::new().await;
    let (id, ends) = two_turns(&rig).await;
    let mut turns = 2;
    for moment in MOMENTS_MS {
        let target = 3 - turns;
        let body = json!({"checkpoint": ends[target - 1]});
        let answered = kill_during(&mut rig, &format!("POST /api/agents/{id}/rewind"), &body, moment).await;
        turns = rig.conversation(id).await.len() / 2;
        assert!(!answered || turns == target);
        assert_eq!(rig.patch(id).await.matches(&format!("\n+{turns}\n")).count(), 300, "at {moment} ms");
        assert_eq!(rig.exec(id, COUNT).await, format!("300 {turns}\n"), "at {moment} ms");
    }
}

#[tokio::test]
async fn a_killed_fork_is_absent_or_whole() {
    let mut rig = Rig::new().await;
    let (id, ends) = two_turns(&rig).await;
    let route = format!("POST /api/agents/{id}/fork");
    for moment in MOMENTS_MS {
        let body = json!({"checkpoint": ends[0], "task": "true", "idempotencyKey": moment.to_string()});
        let answered = kill_during(&mut rig, &route, &body, moment).await;
        let (status, again) = rig.http(&route, &body).await;
        assert!(status == 200 || (status == 201 && !answered), "{status} {again}");
        let fork = id_of(&again["agent"]);
        rig.completes(fork).await;
        assert_eq!(rig.conversation(fork).await.iter().filter(|line| line.ends_with("> true")).count(), 1);
        assert_eq!(rig.exec(fork, COUNT).await, "300 1\n", "at {moment} ms");
    }
    assert_eq!(rig.http("GET /api/agents", "").await.1["agents"].as_array().unwrap().len(), 1 + MOMENTS_MS.len());
    assert_eq!(rig.exec(id, COUNT).await, "300 2\n");
}
