//! Stated limits, at the last value that is taken and at the first that is not.

use futures_util::future::join_all;
use serde_json::{Value, json};
use towline_client::wire::channel::Fate;
use towline_testkit::Reply;

use crate::rig::{MODEL, Rig, Wire, assert_says, failure, soon};

/// Takes how far past the limit to go.
type Past = fn(usize) -> Value;

#[tokio::test]
async fn of_a_start() {
    let rig = Rig::new().await;
    let cases: [(Past, &str); 4] = [
        (|past| json!({"memory": (16 << 20) - past}), "16 MiB"),
        (|past| json!({"agent": {"context_tokens": 4_000 - past}}), "4000"),
        (|past| json!({"agent": {"instructions": "é".repeat(64 << 10) + &"x".repeat(past)}}), "131072"),
        (|past| json!({"env": {"A": "x".repeat((128 << 10) - "A=\0".len() + past)}}), "128 KiB"),
    ];
    for (start, limit) in cases {
        let [at, past] = [0, 1].map(start).map(|mut start| {
            start["task"] = "task".into();
            start
        });
        rig.finish(at).await;
        assert_says(rig.refused("POST /api/agents", past).await, &["400 invalid-request", limit]);
    }
}

#[tokio::test]
async fn of_bodies_keys_and_lists() {
    let rig = Rig::new().await;
    let send = format!("POST /api/agents/{}/messages", rig.shell("true").await);
    let message = json!({"text": "true", "delivery": "queue", "clientKey": "é".repeat(128)});
    for (route, body, bytes, status) in
        [("POST /api/agents", json!({"task": "task"}), 1 << 20, 201), (&send, message, 128 << 10, 202)]
    {
        let padded = |bytes: usize| body.to_string() + &" ".repeat(bytes - body.to_string().len());
        assert_eq!(rig.http(route, padded(bytes)).await.0, status);
        for bytes in [bytes + 1, bytes * 10] {
            assert_says(rig.refused(route, padded(bytes)).await, &["413 request-too-large"]);
        }
    }
    for (limit, status) in [(0, 400), (1, 200), (1_000, 200), (1_001, 400)] {
        assert_eq!(rig.http(&format!("GET /api/agents?limit={limit}"), "").await.0, status, "{limit}");
    }
}

#[tokio::test]
async fn of_a_message_on_the_socket() {
    let rig = Rig::new().await;
    let mut wire = Wire::new(&rig).await;
    let payload_bytes = (4 << 20) - 9;
    wire.send(5, 1, 1, vec![0; payload_bytes]).await;
    wire.assert_quiet().await;
    wire.send(5, 1, 1, vec![0; payload_bytes + 1]).await;
    assert_eq!(wire.next().await, None);
}

#[tokio::test]
async fn of_enqueued_messages() {
    let rig = Rig::new().await;
    let gate = rig.stall_after(Reply::new());
    let container = rig.container(json!({"agent": {"model": MODEL}})).await.unwrap();
    let _chunks = container.run_loop("go");
    gate.reached().await;
    for (count, bytes) in [(1_000, 1), (16, 1 << 20)] {
        let waiting: Vec<_> = (0..count).map(|_| container.enqueue("x".repeat(bytes))).collect();
        assert_says(failure(soon(container.enqueue("x")).await), &["too-many", "dequeue"]);
        assert!(container.dequeue().await.unwrap());
        assert!(soon(join_all(waiting)).await.into_iter().all(|fate| fate.unwrap() == Fate::Dequeued));
    }
}
