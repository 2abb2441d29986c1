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
    world.run(&["cp", &at("sub"), "a.txt"]).await.exits(1).notes(&["a.txt is a file"]);
    world.run(&["cp", &at("a.txt"), "nowhere/"]).await.exits(1).notes(&["make the folder"]);
    world.run(&["cp", "a.txt", "b.txt"]).await.exits(1).notes(&["ID:PATH"]);
    assert_eq!(world.git(&["status", "--short"]), before);
}

#[tokio::test]
async fn folders_are_copied_both_ways_with_their_modes_and_links() {
    const LIST: &str = "find . -printf '%p %y %m %l\\n' | LC_ALL=C sort; cat bin/run";
    let world = World::new().await;
    let id = world.agent_after("mkdir sub").await;
    let at = |path: &str| format!("{id}:{path}");
    world.sh("umask 022; mkdir -p ../tree/bin ../tree/empty ../tree/locked; cd ../tree
              echo run > bin/run; chmod 755 bin/run; echo key > 'a key'; chmod 600 'a key'; touch $(printf %0200d 0)
              ln -s bin/run near; ln -s /nowhere far; touch locked/file; chmod 555 locked");
    let listing = world.sh(&format!("cd ../tree; {LIST}"));

    for (from, to, made) in [("../tree", "sub", "sub/tree"), ("../tree/", "new", "new"), ("../tree/.", "new", "new")] {
        world.run(&["cp", "-r", from, &at(to)]).await.ok();
        assert_eq!(world.in_sandbox(&id, &format!("cd {made}; {LIST}")).await.ok().out, listing, "{from} {to}");
    }
    world.in_sandbox(&id, "mkfifo new/pipe").await.ok();
    world.run(&["cp", &at("new"), "../back"]).await.ok().notes(&["Left out ../back/pipe"]);
    world.run(&["cp", ":sub/tree", "../home"]).await.ok();
    for made in ["back", "home/tree"] {
        assert_eq!(world.sh(&format!("cd ../{made}; {LIST}; chmod 755 locked")), listing, "{made}");
    }
    world.sh("chmod 755 ../tree/locked");
    world.run(&["cp", &at("new/bin"), "-"]).await.ok().prints(&["./run", "ustar", "run\n"]);
    world.run(&["cp", "../tree", &at("a.txt")]).await.exits(1).notes(&["a.txt is a file"]);
    world.run(&["cp", "../tree", &at("no/where")]).await.exits(1).notes(&["/workspace/no"]);
}

#[tokio::test]
async fn a_folder_from_a_sandbox_reaches_neither_past_a_link_nor_into_git() {
    let world = World::new().await;
    let id = world.agent_after("ln -s ../home out; ln -s ../home/x x; echo theirs >> .git/description").await;
    let at = |path: &str| format!("{id}:{path}");
    world.run(&["cp", &at("."), "."]).await.ok().notes(&["Left out ./.git"]);
    assert!(world.path("out").is_symlink() && !world.read(".git/description").contains("theirs"));

    world.in_sandbox(&id, "rm out x; mkdir out; touch out/file x").await.ok();
    for from in [".", "out", "x"] {
        world.run(&["cp", &at(from), "."]).await.exits(1).notes(&["symlink"]);
        world.sh("ln -sf ../home/x x");
    }
    assert!(!world.outside("home/file").exists() && !world.outside("home/x").exists());
}

#[tokio::test]
async fn a_folder_from_here_leaves_the_agents_commits_alone() {
    let world = World::new().await;
    let id = world.agent_after("git -c user.name=a -c user.email=a@b commit -q --allow-empty -m theirs").await;
    world.sh("git init -q nested; echo mine > a.txt");
    world.run(&["cp", ".", &format!("{id}:")]).await.ok().notes(&["Left out ./.git"]);
    world
        .in_sandbox(&id, "git log -1 --format=%s; cat a.txt nested/.git/HEAD")
        .await
        .ok()
        .prints(&["theirs", "mine", "ref:"]);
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
