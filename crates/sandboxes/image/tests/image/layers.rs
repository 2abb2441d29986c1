//! What a sandbox sees of an image, and what it keeps of its own.

use serde_json::json;
use towline_link::End;
use towline_runtime::{Error, Files, Mount, Runtime, Spec};
use towline_testkit::{Tar, shell_rootfs, zstd};

use crate::rig::{Rig, has_other_users, run, sh};

#[tokio::test(flavor = "multi_thread")]
async fn whiteouts_and_opaque_folders_hide_only_what_lies_below() {
    let rig = Rig::new().await;
    let names = ["a/gone", "a/stays", "a/tree/deep", "b/old", "c/old", "d/old"];
    let lower = names.iter().fold(Tar::default(), |tar, name| tar.file(name, "")).finish();
    let upper = (Tar::default().file("a/.wh.gone", "").file("a/.wh.tree", ""))
        .file("b/new", "")
        .file("b/.wh..wh..opq", "")
        .file(".wh.c", "")
        .file("c/new", "")
        .file("d", "")
        .file("d/.wh.old", "")
        .finish();
    let image = rig.over_shell(&[&lower, &upper, &lower, &upper]).await;
    assert_eq!(rig.sh(&image, "cd /; echo a/* a/.w* b/* c/* d*").await, "a/stays a/.w* b/new c/new d dev");

    let image = rig.over_shell(&[&lower, &shell_rootfs().file(".wh..wh..opq", "").finish()]).await;
    assert_eq!(rig.sh(&image, "echo /a*").await, "/a*");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_image_may_have_as_many_layers_as_docker_builds() {
    let rig = Rig::new().await;
    let layers = Vec::from_iter((1..128).map(|number| Tar::default().file("top", number.to_string()).finish()));
    let image = rig.over_shell(&Vec::from_iter(layers.iter().map(Vec::as_slice))).await;
    assert_eq!(rig.sh(&image, "cat /top").await, "127");
}

#[tokio::test(flavor = "multi_thread")]
async fn files_keep_their_modes_links_and_owners() {
    let rig = Rig::new().await;
    let layer = (Tar::default().folder("locked", 0o500).file_with_mode("locked/shadow", 0, "x"))
        .hard_link("twin", "locked/shadow")
        .owned_by(1000, 42)
        .folder("home", 0o700)
        .file_with_mode("home/setgid", 0o2755, "")
        .owned_by(70000, 70000)
        .symlink("far", "home");
    let image = rig.over_shell(&[&layer.finish()]).await;
    let sandbox = rig.start(&image, Files::Fresh).await;
    let modes = "cd /; cat twin; stat -c ' %a' locked twin home home/setgid; stat -c %h twin";
    assert_eq!(sh(&sandbox, modes).await, "x 500\n 0\n 700\n 2755\n2");
    let owners = if has_other_users(&sandbox).await { "0:0\n1000:42\n65534:65534" } else { "0:0\n0:0\n0:0" };
    assert_eq!(sh(&sandbox, "echo more >>/home/setgid; stat -c %u:%g /twin /home/setgid /far").await, owners);

    sh(&sandbox, "mkdir -p own/deep; chmod 700 own; chown -R 7:7 own /").await;
    rig.runtime.remove_files(&rig.name).await.unwrap();
    rig.runtime.dispose().await;
    assert_eq!(rig.count("data/sandboxes/trash"), 0);
    rig.images.remove(image.name(), &Default::default()).await.unwrap();
    drop(image);
    rig.has_layers(0).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_images_settings_apply_under_the_specs() {
    let rig = Rig::new().await;
    let tool = "#!/bin/sh\necho $GREETING $WHO in $PWD >&2";
    let layer = shell_rootfs().file_with_mode("opt/bin/tool", 0o755, tool).file("etc/hosts", "").finish();
    let config = json!({
        "Env": ["PATH=/opt/bin:/bin", "GREETING=a=b", "WHO=image", "stray"],
        "Entrypoint": ["tool"], "Cmd": ["-v"], "WorkingDir": "/opt",
    });
    let image = rig.pull(&rig.registry.tag("tool:1", &rig.registry.image(&[&layer], zstd, config))).await.unwrap();
    assert_eq!(image.entrypoint(), ["tool", "-v"]);
    let spec = Spec { env: vec![("WHO".into(), "spec".into())], ..rig.spec(&image, Files::Fresh) };
    let sandbox = rig.runtime.start(spec).await.unwrap();
    assert_eq!(sh(&sandbox, "tool").await, "a=b spec in /workspace");
    let files = sh(&sandbox, "cat /etc/hosts ~/.config/git/config").await;
    assert!(files.contains("127.0.0.1 localhost") && files.contains("name = Towline"), "{files}");
    let agent = serde_json::value::to_raw_value(&json!({})).unwrap();
    let ended = sandbox.link().agent_register(&image.entrypoint(), &agent).await.unwrap_err();
    assert!(ended.to_string().contains("a=b spec in /opt"), "{ended}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_kept_root_wakes_with_its_changes_and_the_image_has_none() {
    let rig = Rig::new().await;
    let image = rig.over_shell(&[&Tar::default().file("etc/edited", "old\n").file("srv/removed", "").finish()]).await;
    assert!(matches!(rig.runtime.start(rig.spec(&image, Files::Kept)).await, Err(Error::FilesGone)));
    rig.sh(&image, "echo new >>/etc/edited; rm -r /srv; mkdir /srv; echo mine >file").await;
    let show = "cat /etc/edited; echo /srv/* *";
    for _ in 0..2 {
        assert_eq!(sh(&rig.start(&image, Files::Kept).await, show).await, "old\nnew\n/srv/* file");
    }
    assert_eq!(rig.sh(&image, show).await, "old\n/srv/removed *");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_upload_replaces_the_images_workspace_and_the_filetree_follows_changes() {
    let rig = Rig::new().await;
    let image = rig.over_shell(&[&Tar::default().file("workspace/from-the-image", "").finish()]).await;
    let sandbox = rig.start(&image, Files::Fresh).await;
    let mut upload = sandbox.link().unpack().await.unwrap();
    upload.send(Tar::default().file("note", "one\n").file("same", "").finish().into()).await.unwrap();
    upload.finish().await.unwrap();
    let mut tree = sandbox.link().tree().await.unwrap();
    tree.next().await.unwrap().unwrap();

    sh(&sandbox, "echo two >>note; touch /bin/made-here").await;
    assert_eq!(sh(&sandbox, "echo *; cat note").await, "note same\none\ntwo");
    while !String::from_utf8_lossy(&tree.next().await.unwrap().unwrap()).contains("made-here") {}
}

#[tokio::test(flavor = "multi_thread")]
async fn the_disk_limit_counts_what_is_written_and_not_the_image() {
    let rig = Rig::new().await;
    let image = rig.over_shell(&[&Tar::default().file("big", vec![1; 6 << 20]).finish()]).await;
    let sandbox = rig.runtime.start(Spec { disk_bytes: 4 << 20, ..rig.spec(&image, Files::Fresh) }).await.unwrap();
    sandbox.link().write_file("fits", &"x".repeat(3 << 20)).await.unwrap();
    assert!(sandbox.link().write_file("more", &"x".repeat(2 << 20)).await.is_err());
    assert_eq!(run(&sandbox, "echo copied up >>/big; sleep 100").await.end, End::OutOfDisk);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_mount_follows_the_images_links_but_its_walls_stand_on_none() {
    let rig = Rig::new().await;
    let notes = rig.path("notes");
    let outside = rig.path("outside");
    std::fs::write(&notes, "lent").unwrap();
    std::fs::create_dir(&outside).unwrap();
    let traps = ["proc", "dev", "sys", "etc", "tmp", "root", "workspace", ".towline"];
    let layer = traps.iter().fold(Tar::default(), |tar, name| tar.symlink(name, outside.to_str().unwrap()));
    let image = rig.over_shell(&[&layer.folder("run", 0o755).symlink("var/run", "/run").finish()]).await;
    let mounts = vec![Mount::folder(&notes, "/var/run/app/notes".as_ref()).unwrap()];
    let sandbox = rig.runtime.start(Spec { mounts, ..rig.spec(&image, Files::Fresh) }).await.unwrap();
    assert_eq!(sh(&sandbox, "touch /tmp/a ~/b c 2>/dev/null; cat /run/app/notes").await, "lent");
    assert_eq!(rig.count("outside"), 0);
}
