//! `run` with plain streams: the outcome, the patch, and what can be wrong.

use std::fs;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use rustix::process::Signal;
use serde_json::Value;
use towline_testkit::{Gate, Reply};

use crate::world::{Running, World};

#[tokio::test]
async fn commands_run_on_a_copy_and_the_changes_come_back_as_a_patch() {
    let world = World::new().await;
    world.write("untracked.txt", "draft\n");
    let script = "git log -3; cat untracked.txt; seq 30\necho two >> a.txt";
    let ran = world.run(&["run", "--model", "shell", script]).await.ok();
    let id = world.only_agent().await["id"].as_str().unwrap()[..8].to_owned();
    let ran = ran.prints(&["$ git log", "The first commit", "draft", "  15\n", "✓ done"]).notes(&[
        "Lent, read-only",
        "a.txt",
        "1 insertion",
        &format!("towline apply {id}"),
        &format!("towline attach {id}"),
    ]);
    assert_eq!(world.git(&["status", "--short"]), "?? untracked.txt\n");
    let patch = ran.err.lines().find_map(|line| line.strip_prefix("Saved as ")).unwrap();
    assert!(patch.starts_with(world.outside("tmp").to_str().unwrap()));
    assert_eq!(fs::read_to_string(patch).unwrap(), world.run(&["diff", &id.to_uppercase()]).await.ok().out);
}

#[tokio::test]
async fn apply_and_patch_flags_act_only_as_asked() {
    let world = World::new().await;
    world.model.script(Reply::new().bash("echo two >> a.txt"));
    world.model.script(Reply::status(401));
    world
        .run(&["run", "--apply", "--patch", "../failed.patch", "edit"])
        .await
        .exits(1)
        .prints(&["Failed"])
        .notes(&["Not applied"]);
    assert_eq!(world.read("a.txt"), "one\n");
    assert!(world.read("../failed.patch").contains("+two"));

    world.pipe("\u{feff}echo three >> a.txt\r\n", &["run", "--apply", "--model", "shell", "-"]).await.ok();
    assert_eq!(world.read("a.txt"), "one\nthree\n");
}

#[tokio::test]
async fn piped_lines_reach_the_agent_even_as_its_turn_ends() {
    let world = World::new().await;
    let lines: Vec<_> = (10..30).map(|number| format!("echo {number}")).collect();
    let ran = world.pipe(lines.join("\r\n\r\n"), &["run", "--empty", "--model", "shell", "true"]).await.ok();
    assert_eq!(ran.out.lines().filter_map(|line| line.strip_prefix("› ")).skip(1).collect::<Vec<_>>(), lines);
    assert_eq!(ran.out.matches("$ echo").count(), lines.len());
}

#[tokio::test]
async fn a_line_that_cannot_be_sent_is_printed() {
    let world = World::new().await;
    let mut running = world.spawn(&["run", "--empty", "--model", "shell", "true"]);
    running.say("x".repeat(16_001) + "\nhalf a li").await;
    running.end().await.exits(1).notes(&["16000", "Not sent: xxx", "Not sent: half a li", "1 line"]);
}

#[tokio::test]
async fn an_interrupt_stops_the_turn_and_a_termination_leaves_it() {
    let world = World::new().await;
    let gate = world.hold_next_reply();
    let mut running = world.spawn(&["run", "--empty", "work"]);
    running.until("Working").await;
    running.signal(Signal::TERM);
    running.end().await.exits(143);
    let agent = world.only_agent().await;
    assert_eq!(agent["status"], "running");

    let mut running = world.spawn(&["attach", agent["id"].as_str().unwrap()]);
    running.until("Working").await;
    running.signal(Signal::INT);
    running.end().await.exits(130).prints(&["Stopped"]);
    gate.abandoned().await;
}

#[tokio::test]
async fn a_closed_pipe_leaves_the_agent_quietly() {
    let world = World::new().await;
    let gate = Gate::new();
    let second = Gate::new();
    world.model.script(Reply::new().text("Working\n").pause(&gate).text("More\n").pause(&second));
    // Closing a pipe would not do: a child that another test has just forked holds a copy of it.
    let (reader, writer) = UnixStream::pair().unwrap();
    let running = Running::new(world.command(&["run", "--empty", "work"]).stdout(OwnedFd::from(writer)));
    gate.reached().await;
    reader.shutdown(Shutdown::Read).unwrap();
    gate.open();
    running.end().await.ok().notes(&["works on", "towline attach"]);
}

#[tokio::test]
async fn json_is_one_event_on_each_line_and_text_cannot_act_on_a_terminal() {
    let world = World::new().await;
    let hostile = "a\x1b]0;title\x07\u{9b}\u{202e}b";
    world.model.script(Reply::new().text(hostile).bash(r"printf '\033[2J'"));
    let json = world.run(&["run", "--empty", "--json", "--title", hostile, "speak"]).await.ok().out;
    let events: Vec<Value> = json.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(events.iter().any(|event| event["data"]["parts"][1]["text"] == hostile));
    assert_eq!(events.last().unwrap()["data"]["status"], "completed");

    let id = events.last().unwrap()["data"]["id"].as_str().unwrap();
    let log = world.run(&["log", id]).await.ok().prints(&["a␛]0;title", "␛[2J"]).out;
    for shown in [json, log, world.run(&["ls"]).await.ok().prints(&["completed", "title"]).out] {
        assert!(!shown.contains(['\x1b', '\x07', '\u{9b}', '\u{202e}']), "{shown:?}");
    }
}

#[tokio::test]
async fn the_flags_reach_the_sandbox_and_the_model() {
    let world = World::new().await;
    world.model.otherwise(|_| Reply::new().bash("echo $COLOUR $(cat made) $DATABASE_URL"));
    let flags = ["--env", "COLOUR=dark=red", "--setup", "echo ready > made", "--instructions", "Be brief."];
    let start = [&["start", "--empty", "--postgres", "--max-steps", "2", "--memory", "1 GiB"], &flags[..], &["go"]];
    let id = world.run(&start.concat()).await.ok().out;
    world.run(&["attach", &id]).await.exits(1).prints(&["dark=red ready postgres", "Failed"]);
    assert!(world.model.request(0).await.system().contains("Be brief."));
}

#[tokio::test]
async fn a_secret_in_a_flag_is_used_and_cannot_be_read_from_the_list_of_processes() {
    let world = World::new().await;
    let script = "echo got $KEY\nsleep 600";
    let mut running = world.spawn(&["run", "--empty", "--model", "shell", "-e", "KEY=hunter2", script]);
    running.until("got hunter2").await;
    assert!(running.arguments().contains("-e KEY=******* echo got"), "{}", running.arguments());
}

#[tokio::test]
async fn bad_input_names_the_remedy_and_leaves_no_agent() {
    let world = World::new().await;
    world.run(&["run"]).await.exits(2);
    world.run(&["run", "--memory", "lots", "go"]).await.exits(2).notes(&["4GiB"]);
    world.run(&["run", " "]).await.exits(1).notes(&["empty"]);
    world.run(&["run", "--model", "gpt", "go"]).await.exits(1).notes(&["openai/"]);
    world.run(&["run", "--patch", "no/such.patch", "go"]).await.exits(1).notes(&["make the folder"]);
    let ran = world.run(&["run", "--postgres", "mysql://me:hunter2@localhost/db", "go"]).await.exits(1);
    assert!(!ran.notes(&["--postgres"]).err.contains("hunter2"));
    world.run(&["run", "--postgres", "NO_SUCH_URL", "go"]).await.exits(1).notes(&["no variable NO_SUCH_URL"]);
    let elsewhere = Running::new(world.command(&["run", "go"]).current_dir(world.outside("home")));
    elsewhere.end().await.exits(1).notes(&["not in a git repository", "--empty"]);
    world.write(".git/index", "damaged");
    world.run(&["run", "go"]).await.exits(1).notes(&["cannot copy the repository", "index"]);
    world.run(&["attach", "f00"]).await.exits(1).notes(&["towline ls"]);
    assert_eq!(world.run(&["ls"]).await.ok().out, "");
}

#[tokio::test]
async fn each_fragment_is_printed_as_it_comes() {
    let world = World::new().await;
    let gates: Vec<_> = (0..5).map(|number| (format!("fragment {number}\n"), Gate::new())).collect();
    world.model.script(gates.iter().fold(Reply::new(), |reply, (text, gate)| reply.text(text).pause(gate)));
    let mut running = world.spawn(&["run", "--empty", "work"]);
    for (text, gate) in &gates {
        running.until(text).await;
        gate.open();
    }
    assert_eq!(running.end().await.ok().out.matches("fragment").count(), gates.len());
}
