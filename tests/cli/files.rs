//! `apply`, `cp` and `watch`.

use std::fs;

use crate::world::{Running, World};

#[tokio::test]
async fn apply_is_all_or_nothing_and_can_be_repeated_as_the_work_goes_on() {
    let world = World::new().await;
    world.git(&["config", "apply.whitespace", "fix"]);
    let id = world.agent_after(r"echo 'two  ' >> a.txt; printf '\0\1' > new.bin").await;

    world.write("a.txt", "mine\n");
    world.run(&["apply", &id]).await.exits(1).notes(&["nothing was applied", "a.txt", "--3way"]);
    assert!(!world.path("new.bin").exists());

    world.write("a.txt", "one\n");
    fs::create_dir(world.path("sub")).unwrap();
    Running::new(world.command(&["apply", &id]).current_dir(world.path("sub"))).end().await.ok();
    assert_eq!([world.read("a.txt"), world.read("new.bin")], ["one\ntwo  \n", "\0\u{1}"]);
    world.run(&["apply", &id]).await.ok().notes(&["already applied"]);

    world.pipe("echo three >> a.txt; echo theirs > b.txt", &["attach", &id]).await.ok();
    world.write("b.txt", "mine\n");
    world.run(&["apply", &id]).await.exits(1).notes(&["b.txt"]);
    assert_eq!(world.read("a.txt"), "one\ntwo  \n");
    fs::remove_file(world.path("b.txt")).unwrap();
    world.run(&["apply", &id]).await.ok();
    assert_eq!(world.read("a.txt"), "one\ntwo  \nthree\n");

    let idle = world.agent_after("true").await;
    world.run(&["apply", &idle]).await.ok().notes(&["nothing to apply"]);
}

#[tokio::test]
async fn files_are_copied_both_ways() {
    let world = World::new().await;
    let id = world.agent_after("mkdir sub").await;
    let at = |path: &str| format!("{}:{path}", &id[..8]);
    let content: Vec<u8> = (0..3_000_000).map(|index: u32| (index % 251) as u8).collect();
    world.write("large", &content);

    world.run(&["cp", "large", &at("sub")]).await.ok();
    world.run(&["cp", &at("/workspace/sub/large"), "../home"]).await.ok();
    assert!(fs::read(world.outside("home/large")).unwrap() == content);

    world.pipe("raw\r\n\x1b", &["cp", "-", &at("../tmp/note")]).await.ok();
    assert_eq!(world.run(&["cp", &at("/tmp/note"), "-"]).await.ok().out, "raw\r\n\x1b");
    world.write("empty", "");
    world.run(&["cp", "empty", &at("")]).await.ok();
    assert_eq!(world.run(&["cp", &at("empty"), "-"]).await.ok().out, "");

    let before = world.git(&["status", "--short"]);
    world.run(&["cp", &at("missing"), "a.txt"]).await.exits(1).notes(&["/workspace/missing"]);
    world.run(&["cp", &at("sub"), "a.txt"]).await.exits(1).notes(&["directory"]);
    world.run(&["cp", &at("a.txt"), "nowhere/"]).await.exits(1).notes(&["make the folder"]);
    world.run(&["cp", "a.txt", "b.txt"]).await.exits(1).notes(&["ID:PATH"]);
    assert_eq!(world.git(&["status", "--short"]), before);
}

#[tokio::test]
async fn watch_lists_the_workspace_and_then_its_changes() {
    let world = World::new().await;
    let id = world.agent_after("true").await;
    let (mut lines, mut json) = (world.spawn(&["watch", &id]), world.spawn(&["watch", "--json", &id, "a.txt"]));
    lines.until("  /workspace/a.txt").await;
    json.until(r#"{"event":"present","path":"/workspace/a.txt","type":"file","size":4"#).await;

    world.run(&["send", &id, "echo b > b.txt"]).await.ok();
    lines.until("+ /workspace/b.txt").await;
    world.run(&["send", &id, "rm a.txt"]).await.ok();
    lines.until("- /workspace/a.txt").await;
    json.until(r#""removed""#).await;

    world.run(&["rm", &id]).await.ok();
    assert!(!lines.end().await.ok().out.contains(".git"));
}
