//! Ignored dependency folders come along, and the repository's own path leads to the agent's copy.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::Value;
use towline_testkit::Reply;

use crate::world::World;

/// A large `node_modules` and `.venv`, which agents share, and a small `node_modules` in a package.
const PROJECT: &str = r"printf 'node_modules\n.env\nbuild\n' >.gitignore; mkdir app; touch app/main; save project
    mkdir -p node_modules/big node_modules/.vite app/node_modules .venv/bin build; echo '*' >.venv/.gitignore
    for n in $(seq 300); do echo $n >node_modules/big/$n; echo $n >.venv/$n; done; ln -s ../../node_modules/big app/node_modules/big
    echo own >app/node_modules/own; touch node_modules/.vite/cache build/out .venv/pyvenv.cfg
    printf '#!/bin/sh\ncat %s/a.txt' $PWD >.venv/bin/tool; chmod +x .venv/bin/tool
    for file in .env .venv/pip.conf node_modules/big/.npmrc node_modules/big/prod.env; do echo hunter2 >$file; done";

pub async fn disk(world: &World) -> Value {
    serde_json::from_str(&world.run(&["df", "--json"]).await.ok().out).unwrap()
}

#[tokio::test]
async fn they_come_without_sign_ins_and_the_user_and_the_model_are_told() {
    let world = World::after(PROJECT).await;
    world.model.script(
        Reply::new().bash(
            "echo agent >a.txt; tool; cat app/node_modules/big/7; ls -A . node_modules | xargs; grep -rl hunter2 .",
        ),
    );
    let told = ["Came along", ".venv, app/node_modules, node_modules.", "pip.conf", ".npmrc", "Stayed", ".env, build."];
    world.run(&["run", "go"]).await.ok().prints(&told);
    assert!(crate::world::holds_in_order(&world.model.request(0).await.body.to_string(), &told));
    let heard = world.model.request(1).await.tool_results()[0].clone();
    assert!(
        heard.starts_with("agent\n7\n.: .git .gitignore .venv a.txt app node_modules node_modules: big\n"),
        "{heard}"
    );
    assert!(!heard.contains("conf") && !heard.contains("npmrc"), "{heard}");
}

#[tokio::test]
async fn they_are_each_agents_own_through_rewinds_forks_and_syncs_and_never_its_work() {
    let mut world = World::after(PROJECT).await;
    // No overlay can be made on the second.
    let in_memory = tempfile::tempdir_in("/dev/shm").unwrap();
    for data in [world.outside("data"), in_memory.path().join("data")] {
        world.variables = vec![("TOWLINE_DATA".into(), data.display().to_string())];
        let edit =
            "echo changed | tee node_modules/big/1 app/node_modules/own .venv/1 .venv/new; rm node_modules/big/2";
        let look = "cat node_modules/big/1 app/node_modules/own .venv/1; ls node_modules/big | grep -c '^[0-9]'";
        let first = world.agent_after(edit).await;
        let second = world.agent_after("git mv app moved; git mv moved app").await;
        let fork = world.run(&["fork", &first]).await.ok().out;
        assert_eq!(world.sh(look), "1\nown\n1\n300\n");
        world.sh("echo user >>a.txt; echo later >node_modules/big/1");
        world.run(&["sync", &first]).await.ok().notes(&["Synced 1 changed file"]);
        world.run(&["serve", "--stop"]).await.ok();
        for (id, seen) in [
            (&*first, "changed\nchanged\nchanged\n299\n"),
            (&second, "1\nown\n1\n300\n"),
            (fork.trim(), "changed\nchanged\nchanged\n299\n"),
        ] {
            assert_eq!(world.in_sandbox(id, look).await.ok().out, seen);
            assert_eq!(world.run(&["diff", id]).await.ok().out, "");
        }
        assert_eq!(
            world.pipe("", &["exec", &first, "--at", "0", "--", "sh", "-c", look]).await.ok().out,
            "1\nown\n1\n300\n"
        );
        world.run(&["rewind", &first, "0"]).await.ok();
        assert_eq!(world.in_sandbox(&first, look).await.ok().out, "1\nown\n1\n300\n");
        assert_eq!(disk(&world).await["dependencies"]["count"], 1);

        let third = world.agent_after("true").await;
        assert_eq!(world.in_sandbox(&third, "cat node_modules/big/1").await.ok().out, "later\n");
        world.sh("echo 1 >node_modules/big/1");
        world.run(&["serve", "--stop"]).await.ok();
    }
}

#[tokio::test]
async fn flags_add_a_path_or_leave_all_out() {
    let world = World::after(PROJECT).await;
    let look = "ls -A . | xargs; grep -rl hunter2 . | sort";
    let id =
        world.agent_with(&["--bring", ".env", "--bring", "./build/out", "--bring", ".venv/pip.conf"], "true").await;
    world.in_sandbox(&id, look).await.ok().prints(&[".env", "build node_modules\n./.env\n./.venv/pip.conf\n"]);
    let started = world.run(&["start", "--model", "shell", "--no-bring", "true"]).await.ok().notes(&[
        "Stayed",
        ".venv",
        "node_modules",
    ]);
    assert_eq!(world.in_sandbox(started.out.trim(), look).await.ok().out, ".git .gitignore a.txt app\n");
    world.sh("ln -s ../../home app/build");
    for (path, cause) in [
        ("app/build", "a link that leads out"),
        ("a.txt", "does not ignore a.txt"),
        ("missing", "there is no missing"),
        ("../home", "--mount"),
    ] {
        world.run(&["start", "--bring", path, "go"]).await.exits(1).notes(&["--bring", cause]);
    }
}

#[tokio::test]
async fn no_mount_shows_the_users_code_at_its_own_path() {
    let world = World::after(PROJECT).await;
    let above = world.outside("").display().to_string();
    let own = world.outside("repo").display().to_string();
    for mount in [".", "app", "build", &above] {
        let id = world.agent_with(&["--mount", mount], "echo agent | tee a.txt app/main").await;
        assert_eq!(
            world.in_sandbox(&id, &format!("tool; cat {own}/app/main")).await.ok().out,
            "agent\nagent\n",
            "{mount}"
        );
        world.in_sandbox(&id, &format!("test -e {own}/build/out")).await.exits(i32::from(mount != "build"));
    }
}

#[tokio::test]
async fn a_folder_that_keeps_changing_is_refused_and_so_is_a_huge_one() {
    let world = World::after(PROJECT).await;
    let is_done = Arc::new(AtomicBool::new(false));
    let mut file = std::fs::File::create(world.path("node_modules/big/growing")).unwrap();
    let installing = std::thread::spawn({
        let is_done = is_done.clone();
        move || {
            while !is_done.load(Ordering::Relaxed) {
                std::io::Write::write_all(&mut file, b".").unwrap();
            }
        }
    });
    let refused = world.run(&["start", "go"]).await;
    is_done.store(true, Ordering::Relaxed);
    installing.join().unwrap();
    refused.exits(1).notes(&["node_modules/big/growing keeps changing", "--no-bring"]);
    world.sh("truncate -s 21G node_modules/big/growing");
    world.run(&["start", "go"]).await.exits(1).notes(&["node_modules", "20 GiB", "--no-bring"]);
    assert_eq!(disk(&world).await["dependencies"]["count"], 0);
    world.agent_with(&["--no-bring"], "true").await;
}

#[tokio::test]
async fn a_prune_frees_what_is_unused_and_drops_no_work() {
    let world = World::after(PROJECT).await;
    let idle = world.agent_after("true").await;
    world.sh("echo newer >node_modules/big/1");
    let busy = world.agent_after("seq 100000 >work").await;
    world.run(&["df"]).await.ok().prints(&[
        "agents",
        "2",
        "checkpoints",
        "dependency snapshots",
        "2",
        "LARGEST",
        &busy[..8],
        &idle[..8],
    ]);
    world.run(&["prune"]).await.ok().notes(&["Nothing is unused"]);
    let pruned = world.run(&["prune", "--agents"]).await.ok().notes(&["Kept", &busy[..8]]);
    pruned.prints(&["Erased", &idle[..8], "Removed 1 dependency snapshot"]);
    assert_eq!(world.in_sandbox(&busy, "cat node_modules/big/1; wc -l <work").await.ok().out, "newer\n100000\n");

    world.run(&["serve", "--stop"]).await.ok();
    world.sh("rm -r ../data/dependencies");
    assert_eq!(world.in_sandbox(&busy, "wc -l <work").await.ok().out, "100000\n");
}

#[tokio::test]
async fn a_file_of_theirs_that_the_agent_adds_by_force_is_work() {
    let world = World::after(PROJECT).await;
    let id = world.agent_after("git add -f node_modules/big/7 app/node_modules/own; git commit -qm vendored").await;
    world.run(&["diff", &id]).await.ok().prints(&["new file", "+own", "new file", "node_modules/big/7", "+7"]);
    let branch = world.run(&["fetch", &id]).await.ok().notes(&["1 commit"]).out;
    assert_eq!(world.sh(&format!("git diff --name-only main {branch}")), "app/node_modules/own\nnode_modules/big/7\n");
    world.run(&["apply", &id]).await.ok().notes(&["already applied"]);
}
