//! `rm`, and agents whose upload was abandoned.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use rustix::process::Signal;
use towline_testkit::GitHub;

use crate::pty::Pty;
use crate::world::{PATIENCE, Running, World};

/// Runs `rm` on a terminal, and checks that it asks for this reason.
async fn answer(world: &World, id: &str, reason: &str, keys: &str) -> Pty {
    let mut pty = Pty::spawn(world.command(&["rm", id]));
    pty.shows(&[reason, "[y/N]"]).await;
    pty.press(keys);
    pty
}

async fn assert_erases_unasked(world: &World, args: &[&str]) {
    let (screen, _) = Pty::spawn(world.command(args)).exits(0).await;
    assert!(screen.contains("Erased") && !screen.contains("[y/N]"), "{screen}");
}

#[tokio::test]
async fn a_terminal_is_asked_about_work_that_was_not_applied() {
    let world = World::new().await;
    let id = world.agent_after("echo two >> a.txt; echo b > b.txt").await;
    answer(&world, &id, "2 files", "\r").await.exits(1).await;
    world.run(&["apply", &id, "a.txt"]).await.ok();
    answer(&world, &id, "2 files", "\x04").await.exits(1).await;
    world.run(&["apply", &id, "b.txt"]).await.ok();
    world.run(&["exec", &id, "--", "sh", "-c", "echo c > b.txt"]).await.ok();
    answer(&world, &id, "2 files", "\x03").await.exits(130).await;
    world.run(&["exec", &id, "--", "sh", "-c", "echo b > b.txt"]).await.ok();
    world.run(&["serve", "--stop"]).await.ok();
    assert_erases_unasked(&world, &["rm", &id]).await;

    assert_erases_unasked(&world, &["rm", &world.agent_after("true").await]).await;
    assert_erases_unasked(&world, &["rm", "--force", &world.agent_after("touch new").await]).await;
    world.run(&["rm", &world.agent_after("touch new").await]).await.ok();
    let lent = tempfile::tempdir().unwrap();
    let mount = format!("{}:/mnt/lent", lent.path().display());
    let unopenable =
        world.run(&["start", "--model", "shell", "--mount", &mount, "true"]).await.ok().out.trim().to_owned();
    world.run(&["attach", &unopenable]).await.ok();
    world.run(&["serve", "--stop"]).await.ok();
    drop(lent);
    answer(&world, &unopenable, "cannot be asked", "y\r").await.exits(0).await;
    let (busy, _gate) = world.busy_agent().await;
    answer(&world, &busy, "still at work", " Yes \r").await.exits(0).await;
    assert_eq!(world.run(&["ls", "-q"]).await.ok().out, "");
}

#[tokio::test]
async fn a_terminal_is_asked_about_side_branches_stashes_and_edits_after_a_failed_set_up() {
    let world = World::new().await;
    for script in ["git switch -c side; git commit --allow-empty -m x; git switch -", "echo two >> a.txt; git stash"] {
        answer(&world, &world.agent_after(script).await, "another branch or in a stash", "y\r").await.exits(0).await;
    }
    world.run(&["run", "--model", "shell", "--setup", "false", "true"]).await.exits(1);
    let id = world.only_agent().await["id"].as_str().unwrap().to_owned();
    world.run(&["exec", &id, "--", "touch", "mine"]).await.ok();
    answer(&world, &id, "1 file", "n\r").await.exits(1).await;
}

#[tokio::test]
async fn pushed_work_is_not_asked_about() {
    let mut world = World::new().await;
    let github = GitHub::start().await;
    world.variables = github.env();
    world.run(&["run", "--repository", "acme/shop", "--model", "shell", "echo more >> README"]).await.ok();
    let id = world.only_agent().await["id"].as_str().unwrap().to_owned();
    world.pipe("ghp_example", &["account", "github"]).await.ok();
    world.run(&["pr", &id]).await.ok();
    for later in ["echo later >> README", "git commit -qam later"] {
        world.run(&["exec", &id, "--", "sh", "-c", later]).await.ok();
        answer(&world, &id, "1 file", "n\r").await.exits(1).await;
    }
    world.run(&["pr", &id]).await.ok();
    assert_erases_unasked(&world, &["rm", &id]).await;
}

#[tokio::test]
async fn the_server_erases_an_agent_whose_client_was_killed_during_the_upload() {
    let world = World::new().await;
    let whole = world.agent_after("true").await;
    // A git that holds the upload up, for as long as the command that ran it lives.
    let path = std::env::var("PATH").unwrap();
    let stall = r#"case "$*" in *ls-files*--cached*) while kill -0 $PPID; do sleep 0.1; done; exit 1;; esac"#;
    fs::write(world.outside("home/git"), format!("#!/bin/sh\n{stall}\nPATH='{path}' exec git \"$@\"\n")).unwrap();
    fs::set_permissions(world.outside("home/git"), fs::Permissions::from_mode(0o755)).unwrap();
    let stalled_path = format!("{}:{path}", world.outside("home").display());
    let start = Running::new(world.command(&["start", "--model", "shell", "true"]).env("PATH", stalled_path));

    let until_agents = async |count| {
        while world.run(&["ls", "-q"]).await.ok().out.lines().count() != count {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    tokio::time::timeout(PATIENCE, until_agents(2)).await.unwrap();
    start.signal(Signal::KILL);
    tokio::time::timeout(PATIENCE, until_agents(1)).await.unwrap();
    assert_eq!(world.only_agent().await["id"], *whole);
}
