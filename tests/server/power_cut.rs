//! A power cut, made by copying the disk under a running server: the copy has only what was written through to it.

use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::mount::MountPropagationFlags;
use rustix::thread::UnshareFlags;
use serde_json::{Value, json};
use towline_client::wire::api::Status;
use towline_testkit::{Reply, Sleeper, shell_rootfs};

use crate::rig::{Rig, assert_says};

fn sh(folder: &Path, script: &str) {
    assert!(Command::new("sh").args(["-ec", script]).current_dir(folder).status().unwrap().success(), "{script}");
}

/// A server whose data folder is on a loop-mounted disk, with the image `tiny`.
struct Machine {
    rig: Rig,
    scratch: PathBuf,
}

impl Machine {
    async fn new() -> Self {
        // SAFETY: only the mount namespace is unshared, so this thread and the others keep one table of descriptors.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS) }.expect("this test needs root");
        rustix::mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).unwrap();
        let folder = tempfile::tempdir().unwrap();
        let scratch = folder.path().to_owned();
        // With a long commit interval, nothing reaches the disk during the copy.
        sh(&scratch, "truncate -s 2G disk; mkfs.ext4 -q disk; mkdir data; mount -o loop,commit=300 disk data");
        let rig = Rig::within(folder, Vec::<(&str, &str)>::new()).await;
        rig.import_image("tiny", futures_util::stream::iter([Ok(shell_rootfs().finish().into())])).await.unwrap();
        Self { rig, scratch }
    }

    async fn cut_power_and_restart(&mut self) {
        sh(&self.scratch, "cp --sparse=always disk cut");
        self.rig.server.kill();
        sh(&self.scratch, "umount -l data; mv cut disk; mount -o loop,commit=300 disk data");
        self.rig.restart().await;
    }

    fn shut_down(mut self) {
        self.rig.server.stop();
        sh(&self.scratch, "umount -l data");
    }
}

fn image(name: &str) -> Value {
    json!({"server": {"name": name, "digest": ""}})
}

#[tokio::test]
#[ignore = "needs root, loop devices and mkfs.ext4"]
async fn a_completed_turn_has_its_files_after_a_power_cut() {
    let mut machine = Machine::new().await;
    for name in ["host", "tiny"] {
        let id =
            machine.rig.finish(json!({"task": "echo precious > work", "model": "shell", "image": image(name)})).await;
        machine.cut_power_and_restart().await;
        assert_eq!(machine.rig.agent(id).await.unwrap().status, Status::Completed);
        assert_eq!(machine.rig.sh(id, "cat work").await, "precious\n");
    }
    machine.shut_down();
}

#[tokio::test]
#[ignore = "needs root, loop devices and mkfs.ext4"]
async fn a_running_turn_goes_on_from_its_newest_checkpoint_after_a_power_cut() {
    let mut machine = Machine::new().await;
    for name in ["host", "tiny"] {
        let sleeper = Sleeper::unique();
        let model = &machine.rig.model;
        model.script(
            Reply::new().bash("for file in work doomed ~/home /tmp/scratch; do echo first >$file; done; mkdir folder"),
        );
        model.script(Reply::new().bash("echo second >>work; rm doomed; echo second >folder/new"));
        // This step never ends, so no checkpoint has what it writes.
        model.script(Reply::new().bash(format!("echo third >>work; touch late; rm -r folder; {}", sleeper.command())));
        model.script(Reply::new().bash("cat work ~/home /tmp/scratch folder/new; ls"));
        model.script(Reply::new().text("done"));
        let id = machine.rig.begin(json!({"task": "task", "image": image(name)})).await;
        sleeper.started().await;

        machine.cut_power_and_restart().await;
        machine.rig.completes(id).await;
        let seen = machine.rig.results(id).await.pop().unwrap();
        assert_eq!(seen, "first\nsecond\nfirst\nfirst\nsecond\nfolder\nwork\n", "on {name}");
        assert_says(machine.rig.heard().pop().unwrap(), &["lost"]);
    }
    machine.shut_down();
}

/// A killed server leaves the page cache as it was, so what no checkpoint has yet must stay too.
#[tokio::test]
async fn a_killed_server_is_not_taken_for_a_power_cut() {
    let mut rig = Rig::new().await;
    let sleeper = Sleeper::unique();
    rig.model.script(Reply::new().bash(format!("echo unsaved >work; {}", sleeper.command())));
    rig.model.script(Reply::new().bash("cat work"));
    let id = rig.begin(json!({"task": "task"})).await;
    sleeper.started().await;
    rig.server.kill();
    rig.restart().await;
    rig.completes(id).await;
    assert_eq!(rig.results(id).await.pop().unwrap(), "unsaved\n");
}
