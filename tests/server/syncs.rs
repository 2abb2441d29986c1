//! Archives that go straight into the store, and a sync that a crash cuts short.

use std::time::Duration;

use futures_util::stream;
use serde_json::json;
use towline_client::wire::api::AgentId;
use towline_testkit::GitHub;

use crate::rig::{Rig, User, assert_says, refusal};

const DELTA: &str = ".git/towline/delta";

async fn awaiting(user: &User) -> AgentId {
    user.begin(json!({"task": "cat *", "model": "shell", "upload": true, "disk": 64 << 20})).await
}

/// A file at the time 1, with a name that no library would let through.
fn entry(name: &str, kind: tar::EntryType, content: &str) -> Vec<u8> {
    let mut header = tar::Header::new_gnu();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.set_entry_type(kind);
    header.set_size(content.len() as u64);
    header.set_mode(0o644);
    header.set_mtime(1);
    header.set_cksum();
    [header.as_bytes(), content.as_bytes(), &vec![0; content.len().next_multiple_of(512) - content.len()]].concat()
}

fn file(name: &str, content: &str) -> Vec<u8> {
    entry(name, tar::EntryType::Regular, content)
}

#[tokio::test]
async fn an_archive_builds_only_on_the_accounts_own_upload_and_a_bad_one_leaves_the_agent_waiting() {
    let rig = Rig::new().await;
    let end = vec![0; 1024];
    let base = awaiting(&rig).await;
    rig.upload(base, stream::iter([Ok([file("a", "one"), file("b", "two"), end.clone()].concat().into())]))
        .await
        .unwrap();
    rig.completes(base).await;
    let send = async |user: &User, id, base, parts: &[Vec<u8>]| {
        user.upload_changes(id, base, stream::iter([Ok(parts.concat().into())])).await
    };
    let good = [file("c", "three"), file(DELTA, "2 8 2\0b\0"), end.clone()];

    let other = rig.account("other", json!({"host": true})).await;
    let theirs = awaiting(&other).await;
    let unknown = refusal(send(&other, theirs, AgentId(uuid::Uuid::new_v4()), &good).await);
    assert_eq!(refusal(send(&other, theirs, base, &good).await), unknown);

    let id = awaiting(&rig).await;
    let mut huge = tar::Header::from_byte_slice(&file("huge", "")).clone();
    huge.set_size(1 << 40);
    let bad = [
        (vec![file("c", "three"), file(DELTA, "2 9 2\0b\0"), end.clone()], "does not fit the first files"),
        (vec![file("c", "three"), end.clone()], "go together"),
        (good[..2].to_vec(), "cut short"),
        (vec![file("../c", "three"), good[1].clone(), end.clone()], "no plain path"),
        (vec![file("a/c", "three"), good[1].clone(), end.clone()], "a/c, or the folder"),
        (vec![entry("c", tar::EntryType::Fifo, ""), end.clone()], "no folder, regular file or symlink"),
        (vec![huge.as_bytes().to_vec()], "disk of 64 MiB"),
        (vec![vec![b'x'; 1024]], "no plain tar"),
    ];
    for (parts, cause) in bad {
        assert_says(refusal(send(&rig, id, base, &parts).await), &["invalid-request", cause]);
    }
    send(&rig, id, base, &good).await.unwrap();
    rig.erase(base).await.unwrap();
    rig.completes(id).await;
    assert_eq!(rig.results(id).await, ["onethree"]);

    let before = rig.checkpoints(id).await.unwrap();
    let tree = stream::iter([Ok([file("a", "changed"), end].concat().into())]);
    assert_says(refusal(rig.sync_upload(id, &"0".repeat(40), None, tree).await), &["changed during the sync"]);
    assert_says(refusal(rig.sync(id).await), &["not started on a repository"]);
    assert_eq!(rig.checkpoints(id).await.unwrap(), before);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sync_that_a_crash_cuts_short_happens_wholly_or_not_at_all() {
    let github = GitHub::start().await;
    let mut rig = Rig::with(github.env()).await;
    let id = rig.finish(json!({"task": "echo work >NEW; git add .; git commit -qm work", "model": "shell", "repository": "acme/shop"})).await;
    let work = rig.patch(id).await;
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..6 {
        github.add_files(&[("README", &format!("{round}\n"))]).await;
        let listed = rig.agent(id).await.unwrap().checkpoint;
        let syncing = tokio::spawn(rig.request(&format!("POST /api/agents/{id}/sync")).send());
        // Its own work follows the checkpoint before it.
        while rig.agent(id).await.unwrap().checkpoint == listed {
            tokio::task::yield_now().await;
        }
        tokio::time::sleep(Duration::from_millis(random.u64(..150))).await;
        rig.server.kill();
        syncing.abort();
        rig.restart().await;

        let look = "git status --porcelain; git show origin/main:README HEAD:README | cat - README | uniq | wc -l";
        assert_eq!((rig.sh(id, look).await.trim(), &rig.patch(id).await), ("1", &work), "round {round}");
        rig.sync(id).await.unwrap();
        assert_eq!(rig.sh(id, "cat README").await, format!("{round}\n"));
    }
}
