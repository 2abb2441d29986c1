//! `prepare`, which runs once and is reused.

use futures_util::future::join_all;

use crate::dependencies::disk;
use crate::world::World;

const PROJECT: &str = r#"echo deps >.gitignore; echo 1 >lock; cat >.towline.toml <<'END'
setup = "cp deps/run set-up; echo setting up"
[prepare]
run = "echo installing; test ! -e broken && git init -q deps && git config core.hooksPath .husky && cat /proc/sys/kernel/random/uuid | tee deps/run ~/run >generated && echo edit >>a.txt"
inputs = ["lock"]
END
save project"#;

/// What the run of `prepare` that the agent has left behind.
async fn run_of(world: &World, id: &str) -> String {
    world
        .in_sandbox(id, "test -f deps/.git/HEAD; test $(git config core.hooksPath) = .husky; cmp deps/run ~/run; cmp deps/run set-up; cat generated")
        .await
        .ok()
        .out
}

#[tokio::test]
async fn it_runs_once_for_agents_that_start_together_and_again_when_something_differs() {
    let world = World::after(PROJECT).await;
    world.run(&["ls"]).await.ok();
    let agents = join_all((0..10).map(|_| world.agent_after("true"))).await;
    let first = run_of(&world, &agents[0]).await;
    for id in &agents {
        assert_eq!(run_of(&world, id).await, first);
        assert_eq!(world.run(&["diff", id]).await.ok().out, "");
    }
    world.run(&[&["rm"], &agents.iter().map(String::as_str).collect::<Vec<_>>()[..]].concat()).await.ok();
    world.run(&["serve", "--stop"]).await.ok();

    world.sh("echo mine >a.txt; touch -d 2001-01-01 a.txt");
    let later = world
        .run(&["run", "--model", "shell", "cat a.txt generated; test a.txt -nt deps/run && echo newer"])
        .await
        .ok();
    later.prints(&["Prepared earlier", "setting up", "mine\n", first.trim(), "newer"]);
    let mut runs = vec![first];
    for (change, flags) in [
        ("echo 2 >lock", &[][..]),
        ("", &["-e", "A=1"]),
        ("", &["--fresh"]),
        ("cp -a . ../other; rm -r .git; git init -q; mv .git ../apart; echo 'gitdir: ../apart' >.git", &[]),
    ] {
        world.sh(change);
        let run = run_of(&world, &world.agent_with(flags, "true").await).await;
        assert!(!runs.contains(&run), "{change} {flags:?}");
        runs.push(run);
    }
    assert_eq!(disk(&world).await["prepared"]["count"], 4);
    world.run(&["prune", "--agents"]).await.ok().prints(&["Removed 4 prepared environments"]);
    assert_eq!(disk(&world).await["checkpointBytes"], 0);
}

#[tokio::test]
async fn a_failure_can_be_mended_and_what_was_mended_by_hand_is_not_shared() {
    let world = World::after(&format!("{PROJECT}; touch broken")).await;
    world.run(&["run", "--model", "shell", "true"]).await.exits(1).prints(&[
        "Preparing",
        "installing",
        "the prepare command exited with 1",
    ]);
    let id = world.only_agent().await["id"].as_str().unwrap().to_owned();
    world.run(&["wait", &id]).await.exits(1).notes(&["towline shell", "towline exec", "towline resume"]);
    world.in_sandbox(&id, "rm broken; touch ~/by-hand").await.ok();
    world.run(&["resume", &id]).await.ok();
    world.run(&["attach", &id]).await.ok();
    let mended = run_of(&world, &id).await;

    world.sh("rm broken");
    let other = world.agent_after("true").await;
    assert_ne!(run_of(&world, &other).await, mended);
    world.sh("rm lock");
    world.run(&["run", "--model", "shell", "true"]).await.exits(1).prints(&["`prepare.inputs` names \"lock\""]);
}

#[tokio::test]
async fn output_is_shown_while_the_command_runs() {
    let world = World::after("").await;
    let mut running = world.spawn(&["run", "--model", "shell", "--setup", "echo first line; sleep 600", "true"]);
    running.until("first line").await;
    assert_eq!(world.only_agent().await["status"], "starting");
}

#[tokio::test]
async fn a_run_after_the_user_has_changed_the_sandbox_is_not_shared() {
    let world = World::after(&format!("{PROJECT}; rm lock")).await;
    world.run(&["run", "--model", "shell", "true"]).await.exits(1);
    let id = world.only_agent().await["id"].as_str().unwrap().to_owned();
    world.in_sandbox(&id, "echo 1 >lock").await.ok();
    world.run(&["resume", &id]).await.ok();
    world.run(&["attach", &id]).await.ok();
    assert_eq!(disk(&world).await["prepared"]["count"], 0);
}

#[tokio::test]
async fn a_file_that_it_made_and_the_agent_edited_comes_home_as_new() {
    let world = World::after(PROJECT).await;
    let id = world.agent_after("echo agent >>generated").await;
    world.run(&["apply", &id]).await.ok();
    assert_eq!(world.read("generated"), run_of(&world, &id).await);
}
