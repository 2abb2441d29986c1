//! `cp` and `watch`.

use std::fs;

use crate::world::World;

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
    let mut lines = world.spawn(&["watch", &id]);
    let mut json = world.spawn(&["watch", "--json", &id, "a.txt"]);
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
