//! Volumes, which outlive containers and belong to an account.

use futures_util::StreamExt;
use serde_json::{Value, json};
use towline_client::wire::tree::Event;

use crate::rig::{Inside, Rig, assert_says, failure, soon};

const MIB: u64 = 1 << 20;

fn mounting(inside: &[&str], at: &[&str]) -> Value {
    json!({"volume_mounts": [{"host_name": "data", "host_relative_path": inside, "container_path": at}]})
}

#[tokio::test]
async fn a_volume_keeps_its_files_across_containers_and_a_kill_until_it_is_deleted() {
    let mut rig = Rig::new().await;
    let connection = rig.connect().await.unwrap();
    assert!(connection.create_volume("data", 8 * MIB).await.unwrap());
    let writer = rig.container(mounting(&["sub"], &["mnt", "here"])).await.unwrap();
    writer.put("/mnt/here/marker", "kept").await.unwrap();
    let Event::Snapshot { children } = soon(writer.filetree().next()).await.unwrap().unwrap() else { panic!() };
    assert!(!format!("{children:?}").contains("marker"));
    assert!(!connection.delete_volume("data").await.unwrap());
    rig.server.kill();
    rig.restart().await;

    let reader = rig.container(mounting(&[], &["data"])).await.unwrap();
    assert_eq!(reader.sh("cat /data/sub/marker").await, "kept");
    soon(reader.stop()).await;
    let connection = rig.connect().await.unwrap();
    let listed = connection.volumes().await.unwrap();
    assert_eq!(listed.iter().map(|volume| (&*volume.name, volume.bytes)).collect::<Vec<_>>(), [("data", 8 * MIB)]);
    assert!(connection.delete_volume("data").await.unwrap());
    assert!(connection.create_volume("data", MIB).await.unwrap());
    assert_eq!(rig.container(mounting(&[], &["data"])).await.unwrap().sh("ls -A /data; echo end").await, "end\n");
}

#[tokio::test]
async fn an_account_has_its_own_volumes_within_its_grant_of_disk() {
    let rig = Rig::new().await;
    assert!(rig.connect().await.unwrap().create_volume("data", MIB).await.unwrap());
    let user = rig.account("user", json!({"host": true, "disk": 64 * MIB})).await;
    let connection = user.connect().await.unwrap();
    assert_eq!(connection.volumes().await.unwrap(), []);
    assert_says(failure(connection.delete_volume("data").await), &["no volume \"data\""]);
    let mut run = mounting(&[], &["data"]);
    run["disk"] = json!(MIB);
    assert_says(failure(user.container(run).await), &["no volume \"data\"", "create it"]);

    assert!(connection.create_volume("data", 40 * MIB).await.unwrap());
    assert_eq!(connection.volume_capacity().await.unwrap(), 24 * MIB);
    assert!(!connection.create_volume("more", 25 * MIB).await.unwrap());
    assert_eq!(rig.connect().await.unwrap().volumes().await.unwrap()[0].bytes, MIB);
}

#[tokio::test]
async fn a_bad_name_size_or_mount_is_explained_and_leaves_the_volume_free() {
    let rig = Rig::new().await;
    let connection = rig.connect().await.unwrap();
    assert!(connection.create_volume("data", MIB).await.unwrap());
    assert!(!connection.create_volume("huge", u64::MAX).await.unwrap());
    for (name, bytes, words) in
        [("data", MIB, "exists"), ("../data", MIB, "../data"), ("", MIB, "name"), ("a", 0, "size")]
    {
        assert_says(failure(connection.create_volume(name, bytes).await), &[words]);
    }
    for (run, words) in
        [(mounting(&[".."], &["a"]), ".."), (mounting(&[], &[]), "empty"), (mounting(&[], &["proc"]), "/proc")]
    {
        assert_says(failure(rig.container(run).await), &[words]);
    }
    assert!(connection.delete_volume("data").await.unwrap());
    assert_eq!(connection.volumes().await.unwrap(), []);
}
