//! What checkpoints take on disk, and whose they are.

use std::fs;
use std::path::Path;

use serde_json::json;
use towline_testkit::until;

use super::Checkpoints;
use crate::rig::{Inside, Rig, assert_says, failure};

const LARGE_BYTES: u64 = 6 << 20;

fn bytes_in(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| bytes_in(&entry.path())).sum(),
        Err(_) => fs::metadata(path).map_or(0, |metadata| metadata.len()),
    }
}

/// About how many copies of a large file the content store holds.
fn copies(rig: &Rig) -> u64 {
    (bytes_in(&rig.server.data().join("content")) + LARGE_BYTES / 2) / LARGE_BYTES
}

#[tokio::test]
async fn content_is_stored_once_and_erasing_frees_what_only_that_agent_used() {
    let rig = Rig::new().await;
    let write = |name| format!("head -c {LARGE_BYTES} /dev/urandom > /tmp/{name}");
    let parent = rig.shell(&format!("{}\ncp /tmp/shared /tmp/copy; echo more >> /tmp/shared", write("shared"))).await;
    let sum = rig.exec(parent, "cksum < /tmp/copy").await;
    let fork = rig.post_fork(parent, json!({"task": "rm /tmp/shared /tmp/copy"})).await;
    rig.completes(fork).await;
    assert_eq!(copies(&rig), 1);
    rig.sh(parent, &write("own")).await;
    assert_eq!(copies(&rig), 2);

    rig.erase(parent).await.unwrap();
    until("the parent's own file to be freed", async || (copies(&rig) == 1).then_some(())).await;
    rig.rewind_to(fork, 1).await;
    assert_eq!(rig.exec(fork, "cksum < /tmp/shared").await, sum);
    rig.erase(fork).await.unwrap();
    until("all to be freed", async || (bytes_in(&rig.server.data().join("content")) == 0).then_some(())).await;
}

#[tokio::test]
async fn accounts_share_no_content_and_reach_none_of_each_others_checkpoints() {
    let rig = Rig::new().await;
    let ann = rig.account("ann", json!({"host": true})).await;
    let bob = rig.account("bob", json!({"host": true})).await;
    let anns = ann.shell(&format!("head -c {LARGE_BYTES} /dev/urandom > /tmp/secret")).await;
    let bobs = bob.shell("true").await;
    let secret = ann.attach(anns).await.unwrap().get("/tmp/secret").await.unwrap();
    bob.attach(bobs).await.unwrap().put("/tmp/secret", secret).await.unwrap();
    bob.sh(bobs, "true").await;
    assert_eq!(copies(&rig), 2);

    for route in
        ["GET /checkpoints", "GET /diff?from=0&to=1", "GET /diffstat", "GET /attempts", "POST /rewind", "POST /fork"]
    {
        let route = route.replace(" /", &format!(" /api/agents/{anns}/"));
        assert_says(bob.refused(&route, json!({"checkpoint": 1})).await, &["404 not-found"]);
    }
    let unknown = failure(bob.attach("00000000-0000-4000-8000-000000000001@1").await);
    for number in [1, 77] {
        assert_eq!(failure(bob.attach(format!("{anns}@{number}")).await), unknown);
    }

    ann.erase(anns).await.unwrap();
    until("the account's content to be freed", async || (copies(&rig) == 1).then_some(())).await;
    let kept = format!("{bobs}@{}", bob.newest(bobs).await);
    assert_eq!(bob.exec(kept, "wc -c < /tmp/secret").await, format!("{LARGE_BYTES}\n"));
}

#[tokio::test]
async fn past_the_budget_old_steps_go_before_the_ends_of_turns_and_the_rest_stay_whole() {
    let rig = Rig::with([("TOWLINE_CHECKPOINT_BUDGET", "10MiB")]).await;
    let id = rig.shell("echo first > note").await;
    let step = |number| format!("head -c 2M /dev/urandom > large; echo {number} > note\n");
    rig.queue(id, &String::from_iter((1..=8).map(step))).await;
    rig.completes(id).await;
    let is_within_budget = async || (bytes_in(&rig.server.data().join("content")) < 16 << 20).then_some(());
    until("the budget to be kept", is_within_budget).await;
    until("half of the steps to go", async || (rig.numbers(id, "step").await.len() <= 4).then_some(())).await;

    assert_eq!(rig.numbers(id, "turn-end").await, [2, 11]);
    assert_says(
        rig.refused(&format!("POST /api/agents/{id}/rewind"), json!({"checkpoint": 3})).await,
        &["3", "thinned"],
    );
    assert_eq!(rig.exec(id, "cat note").await, "8\n");
    for (checkpoint, expected) in [(2, "note\nfirst\n"), (9, "large\nnote\n7\n"), (0, ""), (11, "large\nnote\n8\n")] {
        rig.rewind_to(id, checkpoint).await;
        assert_eq!(rig.exec(id, "ls; cat note 2>&- || true").await, expected);
    }
}
