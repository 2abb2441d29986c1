//! Room comes back, and never at the cost of a version that is kept.

use std::fs;
use std::time::{Duration, SystemTime};

use tokio::task::JoinSet;
use towline_store::{OWNER, PackPlace, Store};
use towline_versions::{Content, Error, Mark};

use crate::rig::{Rig, STRAY, noise, put};

const MB: usize = 1_000_000;

async fn until(what: &str, is_so: impl AsyncFn() -> bool) {
    towline_testkit::until(what, async || is_so().await.then_some(())).await;
}

#[tokio::test]
async fn erasing_frees_what_only_that_workspace_used() {
    let rig = Rig::new().await;
    let shared = noise(1, MB);
    let private = noise(2, 100);
    rig.save("a", &[("private", &private), ("shared", &shared)]).await;
    rig.save("b", &[("shared", &shared)]).await;
    let is_on_disk = || {
        let has = |file| fs::read(file).unwrap().windows(100).any(|bytes| bytes == private);
        rig.pack_files().into_iter().any(has)
    };
    assert!(is_on_disk());
    rig.versions.remove(None, "a").await.unwrap();
    assert!(!is_on_disk());
    rig.assert_holds("b", 1, &[("shared", &shared)]).await;
    rig.versions.remove(None, "b").await.unwrap();
    assert_eq!(rig.pack_files().len(), 0);
}

#[tokio::test]
async fn thinning_frees_what_only_the_thinned_versions_had() {
    let rig = Rig::new().await;
    rig.save("w", &[("base", &noise(0, MB))]).await;
    rig.versions.mark(OWNER, "w", Mark::Base(1)).await.unwrap();
    assert_eq!(rig.versions.stored_bytes("w").await.unwrap(), 0);
    rig.save("w", &[("stays", &noise(1, MB)), ("build", &noise(2, MB))]).await;
    rig.save("w", &[("build", &noise(3, MB))]).await;
    rig.save("w", &[("build", &noise(4, MB))]).await;
    assert_eq!(rig.versions.stored_bytes("w").await.unwrap() as usize / MB, 4);
    rig.versions.thin(OWNER, "w", &[4].into()).await.unwrap();
    assert_eq!(rig.versions.stored_bytes("w").await.unwrap() as usize / MB, 2);
    assert_eq!(rig.pack_file_bytes() as usize / MB, 3);
    rig.assert_holds("w", 4, &[("base", &noise(0, MB)), ("stays", &noise(1, MB)), ("build", &noise(4, MB))]).await;
}

#[tokio::test]
async fn the_stores_pages_are_used_again() {
    let rig = Rig::new().await;
    let mut sizes = Vec::new();
    for round in 0..3 {
        for step in 0..10 {
            rig.save(&round.to_string(), &[("f", &noise(round * 10 + step, 100_000))]).await;
        }
        rig.versions.remove(None, &round.to_string()).await.unwrap();
        sizes.push(rig.store_bytes().await);
    }
    assert!(sizes[2] < sizes[0] + 50_000, "{sizes:?}");
}

#[tokio::test]
async fn a_version_that_is_given_up_leaves_nothing() {
    let rig = Rig::new().await;
    let mut writer = rig.writer("w");
    put(&mut writer, "f", &noise(1, 7 * MB)).await;
    until("a pack is written", async || !rig.places().await.is_empty()).await;
    drop(writer);
    until("it is freed", async || rig.pack_files().is_empty() && rig.places().await.is_empty()).await;
}

#[tokio::test]
async fn what_a_crash_leaves_is_swept_once_nobody_can_be_waiting_for_it() {
    let rig = Rig::new().await;
    rig.save("kept", &[("f", &noise(0, MB))]).await;
    let mut writer = rig.writer("w");
    put(&mut writer, "f", &noise(1, 7 * MB)).await;
    until("a pack is written", async || rig.places().await.len() == 2).await;
    std::mem::forget(writer);
    rig.announce_body(PackPlace::Folder).await;
    fs::write(rig.pack_files()[0].with_file_name(STRAY.to_string()), "has no pack").unwrap();
    rig.save("half erased", &[("f", &noise(2, MB))]).await;
    let rig = rig.restart().await;
    rig.store.remove_workspace(None, "half erased").await.unwrap();

    rig.content.sweep(SystemTime::now()).await.unwrap();
    until("the erased pack is gone", async || rig.pack_files().len() == 3).await;
    assert_eq!(rig.places().await.len(), 2);
    rig.content.sweep(SystemTime::now() + Duration::from_secs(7 * 3600)).await.unwrap();
    assert_eq!(rig.pack_files().len(), 1);
    rig.assert_holds("kept", 1, &[("f", &noise(0, MB))]).await;
}

#[tokio::test]
async fn erasing_works_when_no_pack_can_be_written() {
    let rig = Rig::new().await;
    let shared = noise(1, MB);
    rig.save("a", &[("shared", &shared), ("private", &noise(2, MB))]).await;
    rig.save("a", &[("apart", &noise(3, MB))]).await;
    rig.save("b", &[("shared", &shared)]).await;
    rig.sql("CREATE TRIGGER no_room BEFORE INSERT ON loose_bodies WHEN new.delete_at > 0 BEGIN SELECT RAISE(FAIL, 'full'); END").await;
    rig.versions.remove(None, "a").await.unwrap();
    assert_eq!(rig.pack_file_bytes() as usize / MB, 2);
    rig.sql("DROP TRIGGER no_room").await;
    rig.content.sweep(SystemTime::now()).await.unwrap();
    assert_eq!(rig.pack_file_bytes() as usize / MB, 1);
    rig.assert_holds("b", 1, &[("shared", &shared)]).await;
}

#[tokio::test]
async fn an_older_or_empty_store_leaves_the_newer_ones_packs_alone() {
    let rig = Rig::new().await;
    rig.save("w", &[("old", &noise(1, MB))]).await;
    let path = |name| rig.folder.path().join(name);
    for name in ["store.sqlite", "store.sqlite-wal"] {
        fs::copy(path(name), path(name).with_file_name(name.replace("store", "backup"))).unwrap();
    }
    rig.save("w", &[("new", &noise(2, MB))]).await;
    for (name, packs) in [("backup.sqlite", 1), ("empty.sqlite", 0)] {
        let store = Store::open(&path(name)).await.unwrap();
        assert_eq!(store.packs(OWNER).await.unwrap().len(), packs);
        let content = Content::open(store, &path("content"), None).await.unwrap();
        content.sweep(SystemTime::now() + Duration::from_secs(365 * 24 * 3600)).await.unwrap();
    }
    rig.assert_holds("w", 2, &[("old", &noise(1, MB)), ("new", &noise(2, MB))]).await;
}

/// `other` does the freeing, and may be another replica.
pub async fn repack_under_a_writer(rig: &Rig, other: &Rig) {
    let [stays, goes] = [1, 2].map(|seed| noise(seed, MB));
    rig.save("first", &[("stays", &stays), ("goes", &goes)]).await;
    other.save("second", &[("stays", &stays)]).await;
    let mut lucky = rig.writer("lucky");
    put(&mut lucky, "f", &stays).await;
    let mut unlucky = rig.writer("unlucky");
    put(&mut unlucky, "f", &goes).await;

    other.versions.remove(None, "first").await.unwrap();
    lucky.commit(0).await.unwrap();
    assert!(matches!(unlucky.commit(0).await, Err(Error::Stale)));
    assert_eq!(rig.save("unlucky", &[("f", &goes)]).await, 1);
    other.versions.remove(None, "second").await.unwrap();
    for (workspace, data) in [("lucky", &stays), ("unlucky", &goes)] {
        other.assert_holds(workspace, 1, &[("f", data)]).await;
        other.versions.remove(None, workspace).await.unwrap();
    }
}

#[tokio::test]
async fn a_writer_follows_a_repacked_object_and_is_stale_only_if_it_is_gone() {
    let rig = Rig::new().await;
    repack_under_a_writer(&rig, &rig).await;
}

#[tokio::test]
async fn thinning_follows_what_another_replica_has_repacked() {
    let rig = Rig::new().await;
    let other = Rig::on(rig.store.clone(), tempfile::tempdir().unwrap()).await;
    rig.save("erased", &[("stays", b"shared"), ("goes", b"private")]).await;
    rig.save("w", &[("stays", b"shared")]).await;
    rig.save("w", &[("more", b"more")]).await;
    other.versions.remove(None, "erased").await.unwrap();
    rig.versions.thin(OWNER, "w", &[2].into()).await.unwrap();
    rig.assert_holds("w", 2, &[("stays", b"shared"), ("more", b"more")]).await;
}

/// Workspaces with overlapping contents are written, read, thinned and erased, all at once.
pub async fn race(rigs: Vec<Rig>) {
    let rigs = std::sync::Arc::new(rigs);
    let mut tasks = JoinSet::new();
    for task in 0..4 {
        let rigs = rigs.clone();
        tasks.spawn(async move {
            let rig = &rigs[task % rigs.len()];
            let mut rng = fastrand::Rng::with_seed(task as u64);
            for round in 0..10 {
                let id = format!("task {task} round {round}");
                let mut last = Vec::new();
                while rig.latest(&id).await < 2 {
                    last = Vec::from_iter(["a", "b", "c"].map(|path| (path, noise(rng.u64(..12), 100_000))));
                    let mut writer = rig.writer(&id);
                    for (path, data) in &last {
                        put(&mut writer, path, data).await;
                    }
                    let outcome = writer.commit(rig.latest(&id).await).await;
                    assert!(matches!(outcome, Ok(_) | Err(Error::Stale)), "{outcome:?}");
                }
                rig.versions.thin(OWNER, &id, &[2].into()).await.unwrap();
                rig.assert_holds(&id, 2, &Vec::from_iter(last.iter().map(|(path, data)| (*path, &data[..])))).await;
                rig.versions.remove(None, &id).await.unwrap();
            }
        });
    }
    tasks.join_all().await;
    until("all is freed", async || rigs[0].places().await.is_empty() && rigs[0].pack_files().is_empty()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn freeing_never_takes_what_a_committed_version_needs() {
    race(vec![Rig::new().await]).await;
}
