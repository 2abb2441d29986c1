//! `--check` and `run --attempts`.

use rustix::process::Signal;
use serde_json::Value;
use towline_testkit::{Gate, Reply};

use crate::world::World;

const CHECK: &str = "grep -q fixed a.txt || { echo not yet; exit 1; }";

#[tokio::test]
async fn a_failed_check_goes_back_to_the_model() {
    let world = World::new().await;
    world.model.script(Reply::new().text("Nothing to do"));
    world.model.script(Reply::new().bash("echo fixed > a.txt"));
    world.run(&["run", "--apply", "--check", CHECK, "fix it"]).await.ok().prints(&["Nothing to do", "$ echo fixed"]);
    assert!(world.model.request(1).await.last_user_text().contains("not yet"));
    assert_eq!(world.read("a.txt"), "fixed\n");
}

#[tokio::test]
async fn the_passing_attempt_with_the_smallest_diff_is_applied() {
    let world = World::new().await;
    world.model.otherwise(|heard| match heard.body["model"].as_str().unwrap() {
        _ if !heard.tool_results().is_empty() => Reply::new().text("Done"),
        "wordy" => heard.command("echo fixed > a.txt; seq 5 > extra"),
        "terse" => heard.command("echo fixed > a.txt"),
        _ => heard.command("echo wrong >> a.txt"),
    });
    let models = ["-m", "openai/wordy", "-m", "openai/wrong", "-m", "openai/terse"];
    let ran =
        world.run(&[&["run", "--attempts", "4", "--apply", "--check", CHECK, "fix it"], &models[..]].concat()).await;
    let ran = ran.ok().notes(&["Attempt 3 passes", "Applied"]);
    let rows: Vec<Vec<_>> = ran.out.lines().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!(rows[0], ["N", "ID", "MODEL", "STATUS", "CHECK", "DIFF", "STEPS", "TOKENS", "COST"]);
    assert_eq!(rows[1][2..9], ["openai/wordy", "completed", "passed", "2", "files", "+6", "-1"]);
    assert_eq!(rows[2][2..5], ["openai/wrong", "failed", "failed"]);
    assert_eq!(rows[3][2..10], ["openai/terse", "completed", "passed", "1", "file", "+1", "-1", "2"]);
    assert_eq!((rows[4][2], rows.len()), ("openai/wordy", 5));
    assert_eq!(world.git(&["status", "--short"]), " M a.txt\n");
    assert_eq!(world.read("a.txt"), "fixed\n");
}

#[tokio::test]
async fn attempts_share_one_set_up_and_none_is_applied_unless_it_passes() {
    let world = World::new().await;
    let setup = "cat /proc/sys/kernel/random/uuid > ~/once";
    let run = ["run", "--attempts", "2", "--model", "shell", "--apply", "--json"];
    let ran = world.run(&[&run[..], &["--setup", setup, "--check", "false", "cp ~/once a.txt"]].concat()).await;
    let mut patches = Vec::new();
    for line in ran.exits(1).notes(&["No attempt passed"]).out.lines() {
        let attempt: Value = serde_json::from_str(line).unwrap();
        assert_eq!(attempt["diffstat"]["files"][0]["path"], "a.txt");
        patches.push(world.run(&["diff", attempt["agent"]["id"].as_str().unwrap()]).await.ok().out);
    }
    assert_eq!((patches.len(), &patches[0]), (2, &patches[1]));
    assert_eq!(world.read("a.txt"), "one\n");

    world
        .run(&[&run[..], &["--setup", "exit 7", "true"]].concat())
        .await
        .exits(1)
        .notes(&["failed", "Only 1 of the 2"]);
    world.run(&["run", "--attempts", "17", "go"]).await.exits(2).notes(&["1 to 16"]);
    world.run(&["run", "-m", "shell", "-m", "shell", "go"]).await.exits(1).notes(&["--attempts 2"]);
}

#[tokio::test]
async fn ctrl_c_stops_every_attempt() {
    let world = World::new().await;
    let gates = [Gate::new(), Gate::new()];
    gates.iter().for_each(|gate| world.model.script(Reply::new().text("Working").pause(gate)));
    let running = world.spawn(&["run", "--attempts", "2", "work"]);
    for gate in &gates {
        gate.reached().await;
    }
    running.signal(Signal::INT);
    running.end().await.exits(130).prints(&["cancelled", "cancelled"]).notes(&["were stopped"]);
}
