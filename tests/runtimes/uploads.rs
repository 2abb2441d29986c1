//! Files that reach a sandbox by way of the store.

use std::fs;

use futures_util::{TryStreamExt, stream};
use serde_json::json;
use towline_checkout::Checkout;
use towline_checkout::apply::Versions;
use towline_testkit::{Registry, shell_rootfs};

use crate::{On, rig_on};

pub async fn a_later_upload_and_a_sync_arrive_in_an_image_with_no_git(on: On) {
    let registry = Registry::start().await;
    let rig = rig_on(on, &[("TOWLINE_EGRESS_ALLOW", &registry.host())]).await;
    let reference = registry.push("team/app:1", &[&shell_rootfs().finish()], json!({"Env": ["PATH=/bin"]}));
    let start = json!({"task": "cat a b; echo agent >>a", "model": "shell", "upload": true, "image": {"registry": {"reference": reference}}});
    let folder = tempfile::tempdir().unwrap();
    assert!(std::process::Command::new("git").args(["init", "-q"]).current_dir(&folder).status().unwrap().success());
    let write = |name, content| fs::write(folder.path().join(name), content).unwrap();
    let checkout = Checkout::find(folder.path()).unwrap();
    let whole = |tar: Vec<u8>| stream::iter([Ok(tar.into())]);

    write("a", "1\n2\n");
    write("b", "old\n");
    let base = rig.begin(start.clone()).await;
    let mut tar = Vec::new();
    let manifest = checkout.pack("work", None, &mut tar).unwrap().manifest;
    rig.upload(base, whole(tar)).await.unwrap();
    rig.completes(base).await;

    write("b", "new\n");
    let id = rig.begin(start).await;
    let mut tar = Vec::new();
    checkout.pack("work", Some(&manifest), &mut tar).unwrap();
    rig.upload_changes(id, base, whole(tar)).await.unwrap();
    rig.completes(id).await;
    assert_eq!(rig.results(id).await, ["1\n2\nnew\n"]);

    write("a", "user\n1\n2\n");
    let pieces: Vec<_> = rig.versions(id).await.unwrap().try_collect().await.unwrap();
    let (versions, digest) = Versions::read(&pieces.concat()[..]).unwrap();
    let mut tar = Vec::new();
    checkout.pack_for_sync("agent", "work", &versions, Some(&manifest), &mut tar).unwrap();
    assert_eq!(rig.sync_upload(id, &digest, Some(base), whole(tar)).await.unwrap().changed_files, 1);
    assert_eq!(rig.sh(id, "cat a").await, "user\n1\n2\nagent\n");
    assert!(!rig.patch(id).await.contains("+user"));
}

pub async fn a_prepared_environment_reaches_a_later_agent_with_what_it_did_to_the_image(on: On) {
    let registry = Registry::start().await;
    let rig = rig_on(on, &[("TOWLINE_EGRESS_ALLOW", &registry.host())]).await;
    let layer = shell_rootfs().file("etc/unwanted", "").finish();
    let reference = registry.push("team/app:1", &[&layer], json!({"Env": ["PATH=/bin"]}));
    let run = "rm /etc/unwanted; mkdir -p .venv/bin; echo \"echo $(cat /proc/sys/kernel/random/uuid)\" >.venv/bin/tool; chmod +x .venv/bin/tool";
    let task = "test ! -e /etc/unwanted && tool";
    let start = json!({"task": task, "model": "shell", "prepare": {"run": run}, "image": {"registry": {"reference": reference}}});
    let mut results = Vec::new();
    for _ in 0..2 {
        let id = rig.begin(start.clone()).await;
        rig.completes(id).await;
        results.extend(rig.results(id).await);
    }
    assert!(results[0].trim().parse::<uuid::Uuid>().is_ok() && results[0] == results[1], "{results:?}");
}
