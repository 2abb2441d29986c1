//! Bulk content: whole or not at all, in flat memory, and never in the way of other channels.

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use towline_testkit::Sleeper;

use crate::rig::{Inside, Rig, Wire, soon};

const MIB: u64 = 1 << 20;

/// Half of the least that these tests move.
const GROWTH_BYTES_MAX: u64 = 64 * MIB;

#[track_caller]
fn assert_flat(rig: &Rig, before: u64) {
    let growth = rig.server.peak_memory_bytes().saturating_sub(before);
    assert!(growth < GROWTH_BYTES_MAX, "the server grew by {} MiB", growth / MIB);
}

fn noise(bytes: usize) -> Bytes {
    let mut noise = vec![0; bytes];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    noise.into()
}

#[tokio::test]
async fn small_writes_arrive_whole_and_an_aborted_one_leaves_the_old_file() {
    let rig = Rig::new().await;
    let mut wire = Wire::new(&rig).await;
    let container = rig.attach(wire.run(1, json!({})).await).await.unwrap();
    for content in [noise(0), noise((64 << 10) + 1), "old".into()] {
        container.put("/workspace/file", content.clone()).await.unwrap();
        assert_eq!(container.get("/workspace/file").await.unwrap(), content);
    }
    wire.send(4, 1, 0, "\x03{\"write_id\":1,\"path\":[\"workspace\",\"file\"]}").await;
    let (content, _) = wire.skip_to(4, 1).await;
    wire.send(5, 1, content, vec![0; 2 << 20]).await;
    wire.send(5, 1, content, "\x01[ \"my own\" ]").await;
    wire.send(6, 1, content, "").await;
    wire.expect(5, 1, 0, "\x01[ \"my own\" ]").await;
    wire.expect(6, 1, 0, "").await;
    wire.assert_quiet().await;
    assert_eq!(container.sh("ls -A; cat file").await, "file\nold");
}

async fn round_trip(mebibytes: u64) {
    let rig = Rig::new().await;
    let container = rig.container(json!({})).await.unwrap();
    let before = rig.server.peak_memory_bytes();
    let piece = noise(MIB as usize);
    container.write("/workspace/big", stream::iter(0..mebibytes).map(|_| Ok(piece.clone()))).await.unwrap();
    let twice = piece.repeat(2);
    let mut read = container.read("/workspace/big");
    let mut length = 0;
    while let Some(bytes) = soon(read.try_next()).await.unwrap() {
        for part in bytes.chunks(MIB as usize) {
            assert!(twice[(length % MIB) as usize..].starts_with(part), "it differs after {length} bytes");
            length += part.len() as u64;
        }
    }
    assert_eq!(length, mebibytes * MIB);
    assert_flat(&rig, before);
}

#[tokio::test]
async fn a_large_file_goes_in_and_out_in_flat_memory() {
    round_trip(128).await;
}

#[tokio::test]
#[ignore = "needs 2 GiB of free disk"]
async fn a_gibibyte_goes_in_and_out_in_flat_memory() {
    round_trip(1024).await;
}

#[tokio::test]
async fn a_large_read_to_a_slow_client_takes_flat_memory_and_holds_up_no_other_channel() {
    let rig = Rig::new().await;
    let mut wire = Wire::new(&rig).await;
    let other = rig.attach(wire.run(1, json!({})).await).await.unwrap();
    other.sh("truncate -s 1G big; truncate -s 64M lesser").await;
    let before = rig.server.peak_memory_bytes();
    wire.send(4, 1, 0, "\x02{\"path\":[\"workspace\",\"big\"]}").await;
    wire.skip_to(5, 1).await;
    // A server that did not wait for the slow client would read as much for it meanwhile.
    for _ in 0..2 {
        assert_eq!(other.get("/workspace/lesser").await.unwrap().len() as u64, 64 * MIB);
    }
    assert_flat(&rig, before);

    wire.send(4, 1, 1, [8]).await;
    let mut ahead = 0;
    while let (0, piece) = wire.skip_to(5, 1).await {
        ahead += piece.len() as u64;
        assert!(ahead < 256 * MIB, "the dequeue waits for the read");
    }
}

#[tokio::test]
async fn a_stop_gets_past_channels_that_are_stalled_both_ways() {
    let rig = Rig::new().await;
    let sleeper = Sleeper::unique();
    let mut wire = Wire::new(&rig).await;
    wire.run(1, json!({})).await;
    let deaf = format!("truncate -s 1G big; exec 3<>/dev/tcp/127.0.0.1/81; {}", sleeper.command());
    wire.send(4, 1, 0, format!("\x05{}", json!({"prompt": deaf}))).await;
    let (database, _) = wire.skip_to(4, 1).await;
    sleeper.started().await;
    let before = rig.server.peak_memory_bytes();
    wire.send(4, 1, 1, "\x02{\"path\":[\"workspace\",\"big\"]}").await;
    for _ in 0..64 {
        wire.send(5, 1, database, vec![0; 2 << 20]).await;
    }
    wire.send(4, 1, 2, [0]).await;
    sleeper.ended().await;
    assert_flat(&rig, before);
    wire.skip_to(3, 1).await;
    wire.assert_quiet().await;
}
