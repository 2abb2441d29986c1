//! A power cut, made by copying the disk under a running server: the copy has only what was written through to it.

use std::path::Path;
use std::process::Command;

use rustix::mount::MountPropagationFlags;
use rustix::thread::UnshareFlags;
use serde_json::json;
use towline_client::wire::api::Status;
use towline_testkit::shell_rootfs;

use crate::rig::Rig;

fn sh(folder: &Path, script: &str) {
    assert!(Command::new("sh").args(["-ec", script]).current_dir(folder).status().unwrap().success(), "{script}");
}

#[tokio::test]
#[ignore = "needs root, loop devices and mkfs.ext4"]
async fn a_completed_turn_has_its_files_after_a_power_cut() {
    // SAFETY: only the mount namespace is unshared, so this thread and the others keep one table of descriptors.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS) }.expect("this test needs root");
    rustix::mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let scratch = folder.path().to_owned();
    sh(&scratch, "truncate -s 2G disk; mkfs.ext4 -q disk; mkdir data; mount -o loop disk data");
    let mut rig = Rig::within(folder, Vec::<(&str, &str)>::new()).await;
    rig.import_image("tiny", futures_util::stream::iter([Ok(shell_rootfs().finish().into())])).await.unwrap();

    for image in ["host", "tiny"] {
        let image = json!({"server": {"name": image, "digest": ""}});
        let id = rig.finish(json!({"task": "echo precious > work", "model": "shell", "image": image})).await;
        sh(&scratch, "cp --sparse=always disk cut");
        rig.server.kill();
        sh(&scratch, "umount -l data; mv cut disk; mount -o loop disk data");
        rig.restart().await;
        assert_eq!(rig.agent(id).await.unwrap().status, Status::Completed);
        assert_eq!(rig.sh(id, "cat work").await, "precious\n");
    }
    rig.server.stop();
    sh(&scratch, "umount -l data");
}
