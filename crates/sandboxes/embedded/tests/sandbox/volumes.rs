//! Volumes outlive sandboxes, belong to one account, and have a size.

use towline_embedded::Volumes;
use towline_link::End;
use towline_runtime::{Error, Files, Runtime, Sandbox, Spec};

use crate::rig::{PATIENCE, Rig, names, sh};

const MIB: u64 = 1 << 20;

fn open(rig: &Rig) -> Volumes {
    Volumes::open(&rig.path("data/volumes")).unwrap()
}

async fn start(rig: &Rig, volumes: &Volumes, inside: &[&str]) -> Result<Sandbox, Error> {
    let inside: Vec<_> = inside.iter().map(|name| name.to_string()).collect();
    let mounts = vec![volumes.mount("ann", "data", &inside, "/data".as_ref())?];
    rig.runtime.start(Spec { mounts, disk_bytes: 2 * MIB, ..rig.spec(Files::Fresh) }).await
}

async fn end_of(sandbox: &Sandbox, command: &str) -> End {
    sandbox.link().exec(command, PATIENCE).await.unwrap().wait().await.unwrap().end
}

#[tokio::test]
async fn a_volume_outlives_sandboxes_and_the_server_and_is_kept_while_mounted() {
    let rig = Rig::new();
    let volumes = open(&rig);
    assert!(volumes.create("ann", "data", 8 * MIB, None).unwrap());
    let sandbox = start(&rig, &volumes, &[]).await.unwrap();
    sh(&sandbox, "echo kept >/data/file").await;
    assert!(!volumes.delete("ann", "data").await.unwrap());
    sandbox.stop().await;

    std::fs::create_dir_all(rig.path("data/volumes/1/ann/half-made/files")).unwrap();
    let listed = volumes.list("ann").unwrap();
    let volumes = open(&rig);
    assert_eq!((listed[0].name.as_str(), listed[0].bytes), ("data", 8 * MIB));
    assert_eq!(volumes.list("ann").unwrap(), listed);
    let sandbox = start(&rig, &volumes, &[]).await.unwrap();
    assert_eq!(sh(&sandbox, "cat /data/file").await, "kept");
    sandbox.stop().await;
    assert!(volumes.delete("ann", "data").await.unwrap());
    assert!(volumes.list("ann").unwrap().is_empty() && names(&rig.path("data/volumes/1/ann")).is_empty());
}

#[tokio::test]
async fn volumes_are_an_accounts_own_and_fit_its_quota() {
    let rig = Rig::new();
    let volumes = open(&rig);
    let quota = Some(10 * MIB);
    assert!(volumes.create("ann", "data", 8 * MIB, quota).unwrap());
    assert_eq!(volumes.capacity("ann", quota).unwrap(), 2 * MIB);
    assert!(!volumes.create("ann", "more", 2 * MIB + 1, quota).unwrap());
    assert!(!volumes.create("ann", "huge", u64::MAX, None).unwrap());
    for name in ["data", "", "..", "../bob", "a/b"] {
        assert!(matches!(volumes.create("ann", name, 1, quota), Err(Error::Invalid(_))), "{name}");
    }
    assert!(volumes.list("bob").unwrap().is_empty());
    assert!(volumes.mount("bob", "data", &[], "/data".as_ref()).is_err());
    assert!(volumes.delete("bob", "data").await.is_err());
}

#[tokio::test]
async fn a_folder_of_a_volume_shows_nothing_else_and_no_link_is_followed_to_it() {
    let rig = Rig::new();
    let volumes = open(&rig);
    volumes.create("ann", "data", 8 * MIB, None).unwrap();
    sh(&start(&rig, &volumes, &["new", "part"]).await.unwrap(), "echo inner >/data/file").await;
    let whole = start(&rig, &volumes, &[]).await.unwrap();
    assert_eq!(sh(&whole, "ln -s .. /data/up; cat /data/new/part/file").await, "inner");
    assert_eq!(sh(&start(&rig, &volumes, &["new"]).await.unwrap(), "ls /data").await, "part");
    for inside in ["up", "..", "new/part"] {
        assert!(start(&rig, &volumes, &[inside]).await.is_err(), "{inside}");
    }
}

#[tokio::test]
async fn a_volume_has_its_own_limit_which_counts_the_folders_that_are_not_mounted() {
    let rig = Rig::new();
    let volumes = open(&rig);
    volumes.create("ann", "data", 8 * MIB, None).unwrap();
    let sandbox = start(&rig, &volumes, &[]).await.unwrap();
    assert_eq!(end_of(&sandbox, "head -c 6M /dev/zero >/data/fits").await, End::Exited(0));
    let refusal = sandbox.link().write_file("/data/more", &"x".repeat(3 << 20)).await.unwrap_err();
    assert!(refusal.to_string().contains("volume's limit"), "{refusal}");

    let sandbox = start(&rig, &volumes, &["part"]).await.unwrap();
    let writer = "for _ in 1 2 3 4 5; do head -c 1M /dev/zero; done >/data/big; sleep 100";
    assert_eq!(end_of(&sandbox, writer).await, End::OutOfDisk);
    assert_eq!(end_of(&sandbox, "rm /data/big").await, End::Exited(0));
}
