//! A store that is older than the agents' files, or is damaged, costs none of those files.

use std::fs;

use serde_json::json;
use towline_client::wire::api::{Adoption, AgentId, Orphan};
use towline_testkit::{shell_rootfs, until};

use crate::data_folder::refused_start;
use crate::rig::{Inside, Rig, assert_says, refusal};

/// Stops the server, and reads its store.
fn back_up(rig: &mut Rig) -> Vec<u8> {
    assert!(rig.server.stop());
    fs::read(rig.server.data().join("store.sqlite")).unwrap()
}

/// Returns the store that was there.
async fn restore(rig: &mut Rig, store: &[u8]) -> Vec<u8> {
    let newer = back_up(rig);
    fs::write(rig.server.data().join("store.sqlite"), store).unwrap();
    rig.restart().await;
    newer
}

async fn orphan_ids(rig: &Rig) -> Vec<AgentId> {
    rig.orphans().await.unwrap().iter().map(|orphan| orphan.id).collect()
}

#[tokio::test]
async fn an_older_store_keeps_newer_workspaces_which_come_back_or_are_adopted_or_dropped() {
    let mut rig = Rig::new().await;
    let old = rig.shell("true").await;
    let backup = back_up(&mut rig);
    rig.restart().await;
    let adopted = rig.shell("echo precious > adopted").await;
    let dropped = rig.shell("touch dropped").await;

    let newer = restore(&mut rig, &backup).await;
    assert_says(rig.server.log(), &["ERROR", "2 of the workspaces", "towline orphans ls"]);
    assert_eq!(rig.server().await.unwrap().orphans, Some(2));
    restore(&mut rig, &newer).await;
    assert_eq!(rig.sh(adopted, "cat adopted").await, "precious\n");
    assert_eq!(rig.server().await.unwrap().orphans, None);

    restore(&mut rig, &backup).await;
    let stranger = rig.account("stranger", json!({})).await;
    assert_says(refusal(stranger.orphans().await), &["forbidden"]);
    assert_says(refusal(stranger.adopt_orphan(adopted, &Adoption::default()).await), &["forbidden"]);
    assert_says(refusal(rig.remove_orphan(old).await), &["not-found"]);
    rig.adopt_orphan(adopted, &Adoption::default()).await.unwrap();
    assert_says(rig.patch(adopted).await, &["b/adopted", "+precious"]);
    assert_eq!(rig.sh(adopted, "cat adopted").await, "precious\n");
    assert_eq!(orphan_ids(&rig).await, [dropped]);
    rig.remove_orphan(dropped).await.unwrap();
    until("its files to go", async || (!rig.keeps_file("dropped")).then_some(())).await;
    assert_eq!(rig.server().await.unwrap().orphans, None);
}

#[tokio::test]
async fn a_workspace_that_was_made_on_an_image_is_adopted_on_one() {
    let mut rig = Rig::new().await;
    rig.import_image("tiny", futures_util::stream::iter([Ok(shell_rootfs().finish().into())])).await.unwrap();
    let backup = back_up(&mut rig);
    rig.restart().await;
    let image = json!({"server": {"name": "tiny", "digest": ""}});
    let id = rig.finish(json!({"task": "echo work > NEW", "model": "shell", "image": image})).await;

    restore(&mut rig, &backup).await;
    assert_eq!(rig.orphans().await.unwrap(), [Orphan { id, needs_image: true }]);
    assert_says(refusal(rig.adopt_orphan(id, &Adoption::default()).await), &["invalid-request", "name that image"]);
    rig.adopt_orphan(id, &serde_json::from_value(json!({"image": image})).unwrap()).await.unwrap();
    assert_eq!(rig.sh(id, "cat NEW").await, "work\n");
}

#[tokio::test]
async fn a_damaged_store_is_named_and_its_advice_gets_the_files_back() {
    let mut rig = Rig::new().await;
    let id = rig.shell("echo precious > work").await;
    let whole = back_up(&mut rig);
    let store = rig.server.data().join("store.sqlite");
    let overwritten = [&whole[..4096], &vec![0xAA; whole.len() - 4096]].concat();
    for damaged in [&whole[..whole.len() / 2], &whole[100..], &overwritten] {
        fs::write(&store, damaged).unwrap();
        assert_says(refused_start(&rig).await, &["the store is damaged", "`store.sqlite*` and `deployment`"]);
    }
    for name in ["store.sqlite", "store.sqlite-wal", "store.sqlite-shm", "deployment"] {
        fs::remove_file(rig.server.data().join(name)).ok();
    }
    rig.restart().await;
    rig.adopt_orphan(id, &Adoption::default()).await.unwrap();
    assert_eq!(rig.sh(id, "cat work").await, "precious\n");
}

#[tokio::test]
async fn what_a_killed_server_was_done_with_is_deleted_and_is_no_orphan() {
    let mut rig = Rig::new().await;
    let container = rig.container(json!({})).await.unwrap();
    container.sh("touch of-a-container").await;
    let id = rig.shell("touch of-an-erased-agent").await;
    rig.server.kill();
    // This is as far as an erasure has come when the server is killed just after its commit.
    let store = towline_store::Store::open(&rig.server.data().join("store.sqlite")).await.unwrap();
    store.erase_agent(id).await.unwrap();
    store.close().await;

    rig.restart().await;
    assert_eq!(orphan_ids(&rig).await, []);
    let is_left = || rig.keeps_file("of-a-container") || rig.keeps_file("of-an-erased-agent");
    until("the files to go", async || (!is_left()).then_some(())).await;
}
