//! An agent takes too much of something. It is told, it can go on, and its neighbour notices nothing.

use futures_util::TryStreamExt;
use serde_json::{Value, json};
use towline_client::Container;
use towline_client::wire::api::AgentId;
use towline_client::wire::channel::Exec;
use towline_client::wire::tree::{Event, Node};
use towline_testkit::{Sleeper, until};

use crate::rig::{Inside, Rig, assert_says, soon};
use crate::workload::size;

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

/// An idle agent whose leftover process takes every task that comes free.
async fn agent_at_its_process_limit(rig: &Rig, sleeper: &Sleeper) -> AgentId {
    let hog = "#include <pthread.h>\\n#include <unistd.h>\\nvoid *idle(void *_) { for (;;) pause(); } \
        int main() { pthread_t thread; pthread_attr_t small; pthread_attr_init(&small); \
        pthread_attr_setstacksize(&small, 1 << 17); for (;;) if (pthread_create(&thread, &small, idle, 0)) usleep(1000); }";
    let id = rig
        .shell(&format!("printf '{hog}' | cc -pthread -o /tmp/hog -x c -; echo work >file; {} &", sleeper.command()))
        .await;
    sleeper.started().await;
    rig.sh(id, "/tmp/hog &").await;
    id
}

/// Why a program that a person runs could not be started, if it could not.
async fn exec_refusal(rig: &Rig, id: AgentId) -> Option<String> {
    let container = rig.attach(id).await.unwrap();
    let mut exec = Exec::default();
    exec.command.push("true".into());
    let ran = async { container.exec(&exec).await?.output.try_collect::<Vec<_>>().await };
    soon(ran).await.err().map(|error| error.to_string())
}

#[tokio::test]
#[ignore = "needs room for 4,096 processes"]
async fn at_the_process_limit_diff_works_and_exec_advises_the_stop_that_cures_it() {
    let rig = Rig::new().await;
    let sleeper = Sleeper::unique();
    let id = agent_at_its_process_limit(&rig, &sleeper).await;
    let refusal = until("a refusal", async || exec_refusal(&rig, id).await).await;
    assert_says(refusal, &["limit of processes", "towline stop"]);
    assert_says(rig.patch(id).await, &["+work"]);
    rig.stop(id).await.unwrap();
    assert!(!sleeper.is_running());
    assert_eq!(exec_refusal(&rig, id).await, None);
    assert_eq!(rig.sh(id, "cat file").await, "work\n");
}

#[tokio::test]
#[ignore = "needs room for 4,096 processes"]
async fn refusals_at_the_process_limit_do_not_put_parking_off() {
    let rig = Rig::with([("TOWLINE_IDLE_PARK", "3s")]).await;
    let sleeper = Sleeper::unique();
    let id = agent_at_its_process_limit(&rig, &sleeper).await;
    until("the sandbox to be parked", async || {
        exec_refusal(&rig, id).await;
        // An attach that is still open at the moment of the check delays parking until the next.
        tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        (!sleeper.is_running()).then_some(())
    })
    .await;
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
    let street = Street::new(json!({})).await;
    let files = size("TOWLINE_SOAK_FILES", 2_000);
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
