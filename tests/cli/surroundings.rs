//! `--mount` and `--network`.

use std::fs;

use towline_testkit::GitHub;

use crate::world::{Running, World};

#[tokio::test]
async fn a_mount_is_read_only_and_for_the_owner() {
    let world = World::new().await;
    fs::create_dir(world.outside("my data")).unwrap();
    fs::write(world.outside("my data/n"), "lent\n").unwrap();
    let run = ["run", "--model", "shell", "--mount", "../my data/:/data", "cat /data/n; echo spoilt > /data/n"];
    world.run(&run).await.ok().notes(&["Lent, read-only", "/my data\n"]).prints(&["  lent", "Read-only file system"]);
    assert_eq!(fs::read_to_string(world.outside("my data/n")).unwrap(), "lent\n");

    let token = world.run(&["account", "add", "Ada", "--host"]).await.ok().out;
    Running::new(world.command(&run).env("TOWLINE_TOKEN", token)).end().await.exits(1).notes(&["owner"]);
    let missing = world.outside("missing").display().to_string();
    world.run(&["start", "--mount", &missing, "go"]).await.exits(1).notes(&[&missing]);
    assert_eq!(world.run(&["ls", "--quiet"]).await.ok().out.lines().count(), 1);
}

#[tokio::test]
async fn a_host_that_the_network_leaves_out_is_refused_by_name() {
    let mut world = World::new().await;
    let site = GitHub::start().await;
    world.variables = vec![("TOWLINE_EGRESS_ALLOW".into(), site.address().to_string())];
    let fetch = format!("git ls-remote {}", site.clone_url());
    let run = async |network| world.run(&["run", "--model", "shell", "--network", network, &fetch]).await.ok();
    run("Public").await.prints(&["refs/heads/main"]);
    run("other.invalid, 127.0.0.1").await.prints(&["refs/heads/main"]);
    run("other.invalid").await.prints(&["403", "127.0.0.1", "✗ exit 128"]);
    run("none").await.prints(&["✗ exit 128"]);
    world.run(&["start", "--network", "a/b?", "go"]).await.exits(1).notes(&["a/b?"]);
}
