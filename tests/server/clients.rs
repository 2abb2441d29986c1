//! Clients that never authorize, never read, or open and send without end.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::Message;
use towline_testkit::until;

use crate::rig::{Inside, Rig, Wire, assert_says, soon};

const MIB: usize = 1 << 20;

/// An attach or an exec, which have the same tag.
pub fn extension(body: Value) -> Vec<u8> {
    [b"\x80", body.to_string().as_bytes()].concat()
}

#[track_caller]
pub fn assert_grew_less(rig: &Rig, before: u64, mebibytes: u64) {
    let growth = rig.server.peak_memory_bytes().saturating_sub(before) >> 20;
    assert!(growth < mebibytes, "the server grew by {growth} MiB");
}

#[tokio::test]
#[ignore = "takes ten seconds"]
async fn sockets_that_never_authorize_are_closed() {
    let rig = Rig::new().await;
    let mut silent = join_all((0..100).map(|_| Wire::unauthorized(&rig))).await;
    let mut chatty = Wire::unauthorized(&rig).await;
    for _ in 0..64 {
        chatty.message(Message::text("hello")).await;
    }
    chatty.send(0, 0, 0, format!("\0{}", rig.token)).await;
    let mut patient = Wire::new(&rig).await;
    for wire in silent.iter_mut().chain([&mut chatty]) {
        assert_eq!(wire.next().await, None);
    }
    patient.assert_quiet().await;
}

#[tokio::test]
async fn the_oldest_socket_with_no_token_makes_room_for_a_new_one() {
    let rig = Rig::new().await;
    let mut strangers = Vec::new();
    for _ in 0..300 {
        strangers.push(Wire::unauthorized(&rig).await);
    }
    Wire::new(&rig).await.assert_quiet().await;
    strangers[0].send(0, 0, 0, format!("\0{}", rig.token)).await;
    strangers[0].send(1, 1, 0, [12]).await;
    assert_eq!(strangers[0].next().await, None);
}

async fn is_served(stream: &mut TcpStream) -> bool {
    stream.write_all(b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n").await.ok();
    soon(stream.read(&mut [0; 512])).await.is_ok_and(|length| length > 0)
}

#[tokio::test]
#[ignore = "needs a hard limit of 10,000 open files"]
async fn a_connection_past_the_limit_is_closed_until_another_ends() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let rig = Rig::new().await;
    let connect = async || TcpStream::connect(rig.server.url().trim_start_matches("http://")).await.unwrap();
    let mut open = Vec::new();
    for _ in 0..8_192 {
        open.push(connect().await);
        assert!(is_served(open.last_mut().unwrap()).await, "connection {}", open.len());
    }
    assert!(!is_served(&mut connect().await).await);
    open.pop();
    until("room for one more", async || is_served(&mut connect().await).await.then_some(())).await;
}

#[tokio::test]
async fn a_client_that_asks_and_never_reads_is_soon_not_read_either() {
    let rig = Rig::new().await;
    let neighbour = rig.container(json!({})).await.unwrap();
    let mut wire = Wire::new(&rig).await;
    wire.run(1, json!({})).await;
    let before = rig.server.peak_memory_bytes();
    wire.send(4, 1, 0, extension(json!({"write_id": 1, "command": ["yes"]}))).await;
    let request = format!("\x06{}", " ".repeat(1_000));
    // A send that waits this long is taken to be stalled. To take it so too early only weakens the test.
    let mut channels = 1..1_000_000;
    while let Some(channel) = channels.next()
        && tokio::time::timeout(Duration::from_secs(1), wire.send(4, 1, channel, &request)).await.is_ok()
    {}
    assert!(!channels.is_empty(), "the server read every request");
    assert_eq!(neighbour.sh("echo alive").await, "alive\n");
    assert_grew_less(&rig, before, 64);
}

#[tokio::test]
async fn a_thousand_reads_at_once_hold_little_memory_and_all_end() {
    const READS: u32 = 1_000;
    let rig = Rig::new().await;
    let mut wire = Wire::new(&rig).await;
    rig.attach(wire.run(1, json!({})).await).await.unwrap().sh("head -c 1M /dev/zero >/tmp/a").await;
    let before = rig.server.peak_memory_bytes();
    for channel in 0..READS {
        wire.send(4, 1, channel, [b"\x02", json!({"path": ["tmp", "a"]}).to_string().as_bytes()].concat()).await;
    }
    let mut bytes = 0;
    while bytes < READS as usize * MIB {
        let (_, answer) = wire.skip_to(5, 1).await;
        assert_eq!(answer[0], 0);
        bytes += answer.len() - 1;
    }
    assert_grew_less(&rig, before, 192);
}

#[tokio::test]
#[ignore = "takes ten seconds"]
async fn many_stalled_channels_together_hold_little_memory_and_lose_nothing() {
    let rig = Rig::new().await;
    let mut wire = Wire::new(&rig).await;
    let id = wire.run(1, json!({})).await;
    let before = rig.server.peak_memory_bytes();
    let piece = vec![0; 1 + 2 * MIB];
    let count = "read </tmp/gate; wc -c >>counts";
    rig.attach(&id).await.unwrap().sh("mkfifo /tmp/gate").await;
    for channel in 0..40 {
        wire.send(4, 1, channel, extension(json!({"write_id": channel, "command": ["bash", "-c", count]}))).await;
        let (input, _) = wire.skip_to(4, 1).await;
        for _ in 0..3 {
            wire.send(5, 1, input, &piece).await;
        }
        wire.send(6, 1, input, "").await;
    }
    wire.assert_quiet().await;
    assert_grew_less(&rig, before, 160);
    let counted = "exec 3>/tmp/gate; yes '' | head -40 >&3; until [ $(cat counts | wc -l) = 40 ]; do sleep 0.05; done 2>&-; uniq counts";
    assert_eq!(rig.attach(&id).await.unwrap().sh(counted).await, format!("{}\n", 6 * MIB));
}

#[tokio::test]
async fn scopes_and_channels_are_refused_just_past_their_limits_until_one_finishes() {
    let rig = Rig::new().await;
    let mut wire = Wire::new(&rig).await;
    let attach = extension(json!({"id": wire.run(0, json!({})).await}));
    for scope in 1..=1_024 {
        wire.send(1, scope, 0, &attach).await;
        let (_, answer) = wire.skip_to(2, scope).await;
        assert_eq!(answer[0], u8::from(scope == 1_024), "scope {scope}");
    }
    wire.send(4, 1, 0, [0]).await;
    wire.skip_to(3, 1).await;
    wire.send(1, 1, 0, &attach).await;
    assert_eq!(wire.skip_to(2, 1).await.1[0], 0);

    // Each waits for its content, and counts as 16 channels.
    let write = format!("\x03{{\"write_id\":1,\"path\":[\"tmp\",\"a\"]}}{}", " ".repeat(15 << 16));
    let mut content = 0;
    for channel in 0..64 {
        wire.send(4, 0, channel, &write).await;
        content = wire.skip_to(4, 0).await.0;
    }
    wire.send(4, 1, 0, [8]).await;
    assert_says(String::from_utf8_lossy(&wire.skip_to(5, 1).await.1), &["too-many", "1024 open channels"]);
    wire.send(6, 0, content, "").await;
    wire.skip_to(6, 0).await;
    wire.send(4, 1, 0, [8]).await;
    wire.expect(5, 1, 0, [1]).await;
}

#[tokio::test]
async fn followers_that_never_read_hold_up_neither_the_agent_nor_one_that_does() {
    let rig = Rig::new().await;
    let id = rig.shell("true").await;
    let _deaf = join_all((0..4).map(|_| rig.request(&format!("GET /api/agents/{id}/events")).send())).await;
    let mut attentive = rig.events(id, Default::default()).await.unwrap();
    let before = rig.server.peak_memory_bytes();
    rig.queue(id, &["seq 20000"; 10].join("\n")).await;
    rig.queue(id, "echo that is $((6*7))").await;
    while !format!("{:?}", soon(attentive.next()).await.unwrap().unwrap()).contains("that is 42") {}
    assert_grew_less(&rig, before, 128);
}
