//! `image`, and `--image`.

use std::fs;

use serde_json::{Value, json};
use towline_testkit::{Registry, gzip, sha256, shell_rootfs};

use crate::pty::Pty;
use crate::world::{Running, World};

async fn world_with_registry() -> (World, Registry) {
    let mut world = World::new().await;
    let registry = Registry::start().await;
    world.variables = vec![("TOWLINE_EGRESS_ALLOW".into(), registry.host())];
    (world, registry)
}

#[tokio::test]
async fn an_imported_image_is_listed_run_and_removed_once_no_agent_uses_it() {
    let (world, registry) = world_with_registry().await;
    // Were the name not found, only this registry would be asked for it.
    let name = format!("{}/small", registry.host());
    let tar = shell_rootfs().file("etc/mark", "imported\n").finish();
    fs::write(world.outside("root.tar"), &tar).unwrap();
    world.run(&["image", "ls"]).await.ok().notes(&["No images"]);
    let digest = world.run(&["image", "import", &name, "../root.tar"]).await.ok().notes(&["Imported"]).out;
    world.pipe(gzip(&tar), &["image", "import", "piped", "-"]).await.ok();
    world.run(&["image", "ls"]).await.ok().prints(&["NAME", &name, &digest[7..19]]).prints(&["piped"]);

    let ran = world.run(&["run", "--model", "shell", "--image", &name, "cat /etc/mark a.txt; echo two >> a.txt"]).await;
    assert!(!ran.ok().prints(&["  imported\n  one"]).notes(&["a.txt"]).err.contains("Lent"));
    world.run(&["image", "rm", "piped"]).await.ok();
    world.run(&["image", "rm", &name]).await.exits(1).notes(&["agent"]);
    world.run(&["rm", world.only_agent().await["id"].as_str().unwrap()]).await.ok();
    world.run(&["image", "rm", &name]).await.ok();
    world.run(&["image", "rm", &name]).await.exits(1).notes(&[&name]);

    world.run(&["image", "import", "x", "a.txt"]).await.exits(1).notes(&["tar"]);
    world.run(&["image", "import", "x", "."]).await.exits(1).notes(&["tar -C"]);
    assert_eq!(world.run(&["image", "ls", "--json"]).await.ok().out, "");
}

#[tokio::test]
async fn a_reference_is_pulled_once_with_its_progress_shown() {
    let (world, registry) = world_with_registry().await;
    let layer = shell_rootfs().finish();
    let reference = registry.push("app:1", &[&layer], json!({"Env": ["MARK=pulled"]}));
    let blob = sha256(&gzip(&layer));
    let run = ["run", "--empty", "--model", "shell", "--image", &reference, "echo $MARK"];
    let gate = registry.pause_blob(&blob);
    let mut pty = Pty::spawn(world.command(&run));
    pty.shows(&["━━━─", "pulling 127.0.0.1"]).await;
    gate.open();
    let (screen, _) = pty.exits(0).await;
    assert!(screen.starts_with("Pulled ") && screen.contains("  pulled\n"), "{screen}");

    assert!(!world.run(&run).await.ok().prints(&["  pulled"]).err.contains("Pulled"));
    let token = world.run(&["account", "add", "Ada"]).await.ok().out;
    Running::new(world.command(&run).env("TOWLINE_TOKEN", token)).end().await.ok().prints(&["  pulled"]);
    let listed: Value = serde_json::from_str(&world.run(&["image", "ls", "--json"]).await.ok().out).unwrap();
    assert_eq!(world.run(&["image", "pull", &format!(" {reference} ")]).await.ok().out.trim(), listed["digest"]);

    let missing = format!("{}/app:2", registry.host());
    world.run(&["start", "--image", &missing, "go"]).await.exits(1).notes(&["towline image ls", "app:2"]);
    assert_eq!(world.run(&["ls", "--quiet"]).await.ok().out.lines().count(), 2);
}

#[tokio::test]
async fn an_untrusted_project_file_gets_only_an_image_that_anyone_can_pull() {
    let (world, registry) = world_with_registry().await;
    let reference = registry.push("app:1", &[&shell_rootfs().file("mark", "public\n").finish()], json!({}));
    world.pipe(shell_rootfs().file("mark", "private\n").finish(), &["image", "import", &reference, "-"]).await.ok();
    world.write(".towline.toml", format!("image = {reference:?}"));
    world.sh("git config user.name Tester; git config user.email tester@example.com; save image");
    let run = ["run", "--model", "shell", "cat /mark"];
    let of_clone = [&run[..], &["--repository", "."]].concat();
    world.run(&run).await.ok().prints(&["public"]);
    world.run(&of_clone).await.ok().prints(&["public"]);

    registry.require_login("user", "password");
    world.run(&run).await.exits(1).notes(&["towline trust"]);
    world.run(&of_clone).await.exits(1).prints(&["cannot be pulled with no login"]);
    world.run(&["trust"]).await.ok();
    world.run(&run).await.ok().prints(&["private"]);
    world.run(&["prune", "--agents"]).await.ok().prints(&["Removed 1 image"]);
    world.run(&run).await.ok().prints(&["private"]);
}
