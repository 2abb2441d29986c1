//! Authorization, scopes, and frames that no well-behaved client sends.

use serde_json::json;
use tokio_tungstenite::tungstenite::Message;
use towline_testkit::{Reply, Server};

use crate::rig::{Inside, MODEL, Rig, Wire, assert_says, run_request};

#[tokio::test]
async fn a_bad_authorization_closes_the_socket_with_no_frame() {
    let rig = Rig::new().await;
    let token = |mode: &str| format!("{mode}{}", Server::TOKEN).into_bytes();
    let openings: [&[(u8, Vec<u8>)]; 6] = [
        &[(0, b"\0wrong".into())],
        &[(0, b"\0\xff".into())],
        &[(0, Vec::new())],
        &[(0, token("\x01"))],
        &[(1, vec![12]), (0, token("\0"))],
        &[(0, token("\0")), (0, token("\0"))],
    ];
    for opening in openings {
        let mut wire = Wire::unauthorized(&rig).await;
        for (kind, payload) in opening {
            wire.send(*kind, 0, 0, payload).await;
        }
        wire.send(1, 7, 0, [12]).await;
        assert_eq!(wire.next().await, None, "{opening:?}");
    }
    Wire::new(&rig).await.assert_quiet().await;
}

#[tokio::test]
async fn a_stray_frame_is_dropped_and_only_an_oversized_one_closes_the_socket() {
    let rig = Rig::new().await;
    let mut wire = Wire::new(&rig).await;
    wire.run(1, json!({})).await;
    wire.message(Message::text("hello")).await;
    wire.message(Message::binary(vec![1; 8])).await;
    for (kind, scope) in [(7, 1), (255, 1), (2, 1), (3, 1), (4, 9), (5, 9), (5, 1), (6, 1), (1, 1)] {
        wire.send(kind, scope, 5, [12]).await;
    }
    wire.assert_quiet().await;

    // A second request on an open channel does not disturb the first.
    wire.send(4, 1, 0, "\x03{\"write_id\":7,\"path\":[\"tmp\",\"a\"]}").await;
    let (content, request) = wire.skip_to(4, 1).await;
    assert_eq!(request, [3, 0, 0, 0, 7]);
    wire.send(4, 1, 0, [0]).await;
    wire.send(6, 1, content, "").await;
    wire.expect(5, 1, 0, [0]).await;
    wire.expect(6, 1, 0, "").await;

    wire.send(5, 1, 5, vec![0; 5 << 20]).await;
    assert_eq!(wire.next().await, None);
}

#[tokio::test]
async fn a_request_that_does_not_decode_gets_a_bare_finish() {
    let rig = Rig::new().await;
    let mut wire = Wire::new(&rig).await;
    let trailed = format!("\0{} x", run_request(json!({})));
    let deep = format!("\0{}", "[".repeat(100_000));
    for request in ["", "\x63", "\x01{}", "\0", "\0{}", "\0[]", "\x07\x7f", "\x0b{}", &trailed, &deep] {
        wire.send(1, 3, 0, request).await;
        wire.expect(3, 3, 0, "").await;
    }
    wire.run(3, json!({"a_member_of_tomorrow": 1})).await;
    let no_id = "\x03{\"path\":[\"a\"]}";
    for request in
        ["", "\x09", "\x02", "\x02{\"path\":\"/a\"}", no_id, "\x04\0\0\0", "\x04\0\0\0\x09", "\x05{}", "\x07[]"]
    {
        wire.send(4, 3, 20, request).await;
        wire.expect(6, 3, 20, "").await;
    }
    wire.send(4, 3, 20, "\x08ignored").await;
    wire.expect(5, 3, 20, [1]).await;
}

#[tokio::test]
async fn channels_opened_before_the_id_follow_it_and_a_finished_scope_is_free_again() {
    let rig = Rig::new().await;
    let mut wire = Wire::new(&rig).await;
    for _ in 0..2 {
        wire.send(1, 0, 0, format!("\0{}", run_request(json!({})))).await;
        wire.send(4, 0, 1, "\x07{\"prompt\":\"early\"}").await;
        let (kind, _, _, answer) = wire.next().await.unwrap();
        assert!(kind == 2 && answer.starts_with(b"\0{\"id\":"), "{answer:?}");
        wire.expect(5, 0, 1, [2]).await;
        wire.expect(6, 0, 1, "").await;
        wire.send(4, 0, 1, [0]).await;
        wire.expect(3, 0, 0, "").await;
        wire.assert_quiet().await;
    }
}

#[tokio::test]
async fn a_channel_past_the_limit_is_refused_and_a_stop_still_works() {
    let rig = Rig::new().await;
    let _gate = rig.stall_after(Reply::new().text("Working"));
    let mut wire = Wire::new(&rig).await;
    wire.run(1, json!({"agent": {"model": MODEL}})).await;
    wire.send(4, 1, 0, "\x05{\"prompt\":\"go\"}").await;
    // Until the model has spoken, a steer would cut its call short and be taken.
    while !String::from_utf8_lossy(&wire.skip_to(5, 1).await.1).contains("Working") {}
    // Each waits for its fate, and counts as 17 channels.
    let enqueue = format!("\x07{{\"prompt\":\"more\"}}{}", " ".repeat(1 << 20));
    for channel in 1..=61 {
        wire.send(4, 1, channel, &enqueue).await;
    }
    let (channel, answer) = wire.skip_to(5, 1).await;
    assert_eq!((channel, answer[0]), (61, 3));
    assert_says(String::from_utf8_lossy(&answer), &["too-many", "1024"]);
    wire.send(4, 1, 99, [0]).await;
    wire.skip_to(3, 1).await;
}

#[tokio::test]
async fn random_frames_harm_neither_the_server_nor_another_connection() {
    let rig = Rig::new().await;
    let bystander = rig.container(json!({})).await.unwrap();
    let quiet = json!({"agent": {"model": MODEL}, "network": "none"});
    let run = format!("\0{}", run_request(quiet.clone()));
    let samples: [&[u8]; 14] = [
        b"\x01",
        b"\x02{\"path\":[\"tmp\",\"a\"]}",
        b"\x03{\"write_id\":1,\"path\":[\"tmp\",\"a\"]}",
        b"\x04\0\0\0\x01",
        b"\x05{\"prompt\":\"go\"}",
        b"\x06",
        b"\x07{\"prompt\":\"more\"}",
        b"\x07\x04data\x80\x80\x40",
        b"\x08",
        b"\x0a\x04data",
        b"\x80{\"id\":\"none\"}",
        b"\x80{\"write_id\":1,\"command\":[\"cat\"]}",
        b"\x81{\"write_id\":1,\"signal\":15}",
        b"\x82{\"write_id\":1,\"port\":81}",
    ];
    for seed in 0..6 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut wire = Wire::new(&rig).await;
        wire.run(0, quiet.clone()).await;
        for _ in 0..500 {
            let kind = random.choice([1, 2, 3, 4, 4, 4, 4, 5, 5, 6, 9]).unwrap();
            // A payload that begins with 00 would be a stop, and leave the rest of the frames no container.
            let zero = kind == 5 || (kind == 1 && random.u8(..8) == 0);
            let mut payload = if zero { run.as_bytes() } else { random.choice(samples).unwrap() }.to_vec();
            let at = random.usize(..payload.len());
            match random.u8(..6) {
                0 => payload.truncate(at),
                1 => payload[at] = random.u8(1..),
                2 => payload.extend((0..at).map(|_| random.u8(..))),
                _ => {}
            }
            wire.send(kind, random.u32(..2), random.u32(..16), payload).await;
        }
        wire.send(1, 9, 0, [12]).await;
        assert_eq!(wire.skip_to(2, 9).await.1, b"2.3.0", "seed {seed}");
    }
    assert_eq!(bystander.sh("echo alive").await, "alive\n");
}
