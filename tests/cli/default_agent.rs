//! Commands with no ID, and `wait`.

use serde_json::json;
use towline_testkit::Reply;

use crate::pty::Pty;
use crate::world::World;

#[tokio::test]
async fn a_command_with_no_id_takes_this_repositorys_newest_agent_and_says_which() {
    let world = World::after("mkdir sub; ln -s repo ../link; git worktree add -q ../tree; git init -q ../other").await;
    world.run(&["diff"]).await.exits(1).notes(&["this repository has no agent"]);
    let older = world.agent_after("touch older").await;
    let id = world.agent_after("touch one two").await;
    world.agent_with(&["--empty"], "touch unrelated").await;
    for folder in [".", "sub", "../link/sub", "../tree"] {
        world.run_in(folder, &["diff", "--stat"]).await.ok().prints(&["one", "two"]).notes(&[&id[..8], "touch one"]);
    }
    world.run_in("../other", &["diff"]).await.exits(1).notes(&["this repository has no agent"]);
    world.run_in("../home", &["diff"]).await.exits(1).notes(&["no git repository"]);

    // A worktree that has an agent of its own keeps to it, and `--here` lists those of all.
    let theirs = world.run_in("../tree", &["start", "--model", "shell", "true"]).await.ok().out;
    world.run_in("../tree", &["wait"]).await.ok().notes(&[&theirs[..8]]);
    assert_eq!(world.run(&["ls", "-q", "--here"]).await.ok().out, format!("{theirs}{id}\n{older}\n"));
    world.run(&["apply", "one"]).await.ok().notes(&[&id[..8]]);
    assert!(world.path("one").exists() && !world.path("two").exists());

    world.run(&["send", "echo sent > three"]).await.ok().notes(&[&id[..8]]);
    world.run(&["attach"]).await.ok().prints(&["echo sent"]);
    world.run(&["cp", ":three", "-"]).await.ok().prints(&["sent"]);
    // `dd` could begin an id.
    world.pipe("", &["exec", "--", "dd", "if=three"]).await.ok().prints(&["sent"]);
    world.pipe("", &["exec", "--", &older, "ls"]).await.ok().prints(&["older"]);
    world.run(&["model"]).await.ok().prints(&["shell"]);
    world.run(&["rewind", &older, "--files", "0"]).await.ok();
    world.run(&["rewind", "0"]).await.ok().notes(&[&id[..8]]);
    assert_eq!(world.run(&["diff"]).await.ok().out, "");

    world.run(&["archive"]).await.ok().notes(&["Archived", &id[..8]]);
    world.run(&["steps"]).await.ok().notes(&[&older[..8]]);
    world.run(&["rm"]).await.exits(2);
}

#[tokio::test]
async fn a_slip_in_an_id_reaches_no_agent() {
    let world = World::new().await;
    let id = world.agent_after("touch made").await;
    let before = world.run(&["log", &id]).await.ok().out;
    let mistyped = format!("{}x", &id[..7]);
    let unknown = format!("{}{}", if id.starts_with('0') { 1 } else { 0 }, &id[1..8]);
    let with_text = format!("{id} go on");
    for command in ["send", "fork", "rename", "model", "apply", "diff", "exec"] {
        for words in [&[&*mistyped][..], &[&*mistyped, "word"], &["", "word"], &[""], &[&*with_text]] {
            world.run(&[&[command][..], words].concat()).await.exits(2);
        }
        let code = if command == "exec" { 125 } else { 1 };
        world.run(&[command, &unknown, "word"]).await.exits(code).notes(&["no agent has an id"]);
    }
    world.run(&["send", &unknown]).await.exits(1).notes(&["no agent has an id", "put the agent's ID before it"]);
    world.run(&["send", "go", "on"]).await.exits(2).notes(&["quotes"]);
    world.write(&id[..2], "");
    world.run(&["apply", &id[..2]]).await.exits(2).notes(&["an id or a path"]);
    assert_eq!(world.run(&["log", &id]).await.ok().out, before);
    assert_eq!(world.only_agent().await["title"], "touch made");
    assert!(!world.path("made").exists());
    // So short a word may not have been meant as an id.
    world.run(&["send", &id[..1], "true"]).await.ok().notes(&[&id[..8], "touch made"]);
}

#[tokio::test]
async fn wait_prints_the_answer_and_exits_as_run_does() {
    let world = World::new().await;
    let (id, gate) = world.busy_agent().await;
    let waiting = world.spawn(&["wait", &id]);
    gate.open();
    assert_eq!(waiting.end().await.ok().out, "Working\nFinished\n");
    assert_eq!(world.only_agent().await["attention"], json!(null));
    world.run(&["model", &id, "--effort", "high"]).await.ok();
    world.run(&["model", &id]).await.ok().prints(&["openai/scripted\n", "effort: high"]);

    world.model.script(Reply::status(400));
    world.run(&["send", &id, "again"]).await.ok();
    world.run(&["wait", &id]).await.exits(1).notes(&["The turn failed"]);

    let gate = world.hold_next_reply();
    world.run(&["send", &id, "once more"]).await.ok();
    gate.reached().await;
    world.run(&["stop", &id]).await.ok();
    world.run(&["wait", "--json", &id]).await.exits(130).prints(&["\"cancelled\""]);
}

#[tokio::test]
async fn wait_notifies_on_a_terminal() {
    let mut world = World::new().await;
    world.variables.push(("TERM_PROGRAM".into(), "WezTerm".into()));
    world.run(&["start", "--model", "shell", "until test -e go; do sleep 0.05; done"]).await.ok();
    let mut pty = Pty::spawn(world.command(&["wait"]));
    pty.shows(&["this repository's newest"]).await;
    world.pipe("", &["exec", "--", "touch", "go"]).await.ok();
    let written = String::from_utf8(pty.exits(0).await.1).unwrap();
    assert!(written.contains("\x1b]777;notify;Towline: ") && written.contains(" is done;until"), "{written:?}");
}
