//! An agent takes too much of something. It is told, it can go on, and its neighbour notices nothing.

use futures_util::TryStreamExt;
use serde_json::{Value, json};
use towline_client::Container;
use towline_client::wire::api::AgentId;
use towline_client::wire::tree::{Event, Node};
use towline_testkit::until;

use crate::rig::{Inside, Rig, assert_says, soon};
use crate::soak::size;

const MIB: u64 = 1 << 20;

struct Street {
    rig: Rig,
    neighbour: Container,
    id: AgentId,
}

impl Street {
    async fn new(mut limits: Value) -> Self {
        let rig = Rig::new().await;
        (limits["task"], limits["model"]) = ("true".into(), "shell".into());
        Self { neighbour: rig.container(json!({})).await.unwrap(), id: rig.finish(limits).await, rig }
    }

    /// The neighbour works all the while.
    async fn sh(&self, command: &str) -> String {
        self.rig.queue(self.id, command).await;
        loop {
            let ended = !self.rig.agent(self.id).await.unwrap().status.is_active();
            assert_eq!(self.neighbour.sh("head -c 1M /dev/zero >new; wc -c <new; rm new").await, "1048576\n");
            if ended {
                self.rig.completes(self.id).await;
                return self.rig.results(self.id).await.pop().unwrap();
            }
        }
    }

    async fn snapshot(&self) -> towline_client::Result<Option<Event>> {
        soon(self.rig.attach(self.id).await.unwrap().filetree().try_next()).await
    }

    async fn erase(self) {
        self.rig.erase(self.id).await.unwrap();
        let count = |name| std::fs::read_dir(self.rig.server.data().join("sandboxes").join(name)).unwrap().count();
        until("its files to go", async || (count("roots") == 1 && count("trash") == 0).then_some(())).await;
    }
}

#[tokio::test]
#[ignore = "needs room for 4,096 processes"]
async fn too_many_processes() {
    let street = Street::new(json!({})).await;
    assert_says(street.sh("sh -c 'while sleep 600 & do :; done'").await, &["fork"]);
    assert_eq!(street.sh("kill -9 -1; echo alive").await, "alive\n");
    street.erase().await;
}

#[tokio::test]
async fn too_much_memory_in_one_process_or_in_many() {
    let street = Street::new(json!({"memory": 64 * MIB})).await;
    street.sh("head -c 1G /dev/zero | tail >/dev/null && touch survived").await;
    street.sh("for _ in {1..10}; do head -c 200M /dev/zero | tail >/dev/null && touch survived & done; wait").await;
    assert_eq!(street.sh("ls; echo alive").await, "alive\n");
}

#[tokio::test]
async fn a_full_disk_of_bytes_or_of_empty_files() {
    let street = Street::new(json!({"disk": 16 * MIB})).await;
    // Each loop ends by itself, so that a broken limit would not fill the host's disk.
    for writer in ["head -c 1M /dev/zero >$round", "touch $round-{1..256}"] {
        let filling = format!("mkdir full; cd full; for round in {{1..100}}; do {writer}; sleep 0.01; done");
        assert_says(street.sh(&filling).await, &["disk"]);
        assert_eq!(street.sh("rm -r full; echo alive | tee file").await, "alive\n");
    }
}

#[tokio::test]
async fn very_many_files() {
    let (street, files) = (Street::new(json!({})).await, size("TOWLINE_SOAK_FILES", 2_000));
    assert_eq!(street.sh(&format!("seq {files} | xargs touch; ls -f | wc -l")).await, format!("{}\n", files + 2));
    let Some(Event::Snapshot { children }) = street.snapshot().await.unwrap() else { panic!("no snapshot") };
    let workspace = children.iter().find(|node| node.name() == "workspace");
    assert!(matches!(workspace, Some(Node::Directory { children, .. }) if children.len() == files));
    assert_eq!(street.rig.patch(street.id).await.matches("diff --git").count(), files);
    street.erase().await;
}

#[tokio::test]
async fn a_tree_two_thousand_deep() {
    let street = Street::new(json!({})).await;
    let made = street.sh("deep=$(printf 'd/%.0s' {1..2000}); mkdir -p $deep && echo bottom | tee ${deep}f").await;
    assert_eq!(made, "bottom\n");
    assert!(matches!(street.snapshot().await, Ok(Some(Event::Snapshot { .. }))));
    assert_says(street.rig.patch(street.id).await, &[&"d/".repeat(2_000), "+bottom"]);
    street.erase().await;
}

#[tokio::test]
async fn endless_output() {
    let street = Street::new(json!({})).await;
    let before = street.rig.server.peak_memory_bytes();
    for command in ["yes", "cat /dev/zero >&2"] {
        assert_says(street.sh(command).await, &["output cut here", "64 MiB"]);
    }
    assert!(street.rig.server.peak_memory_bytes() < before + 32 * MIB);
}
