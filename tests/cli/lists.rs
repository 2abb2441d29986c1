//! `ls`, its filters and `--watch`, and what changes an agent's place in it.

use rustix::process::Signal;
use serde_json::json;
use towline_testkit::{Reply, until};

use crate::pty::Pty;
use crate::world::{World, holds_in_order};

/// An agent whose turn has ended, and at which nobody has looked.
async fn unseen(world: &World, script: &str) -> String {
    let id = world.run(&["start", "--model", "shell", script]).await.ok().out.trim().to_owned();
    until("the turn to end", async || ids(world, &["--attention"]).await.contains(&id).then_some(())).await;
    id
}

/// An agent that has asked. It is started on a terminal, as only then is it attended.
async fn asking(world: &World) -> String {
    world.model.script(Reply::new().tool("ask", json!({"question": "Which\x1b[2J port?", "choices": ["80"]})));
    Pty::spawn(world.command(&["start", "--empty", "serve it"])).exits(0).await;
    let id = ids(world, &["-n", "1"]).await.remove(0);
    world.run(&["wait", &id]).await.exits(3).prints(&["Which␛[2J port?", "1. 80"]);
    id
}

async fn ids(world: &World, flags: &[&str]) -> Vec<String> {
    world.run(&[&["ls", "-q"], flags].concat()).await.ok().out.lines().map(String::from).collect()
}

#[tokio::test]
async fn a_terminal_shows_who_needs_you_first_and_a_pipe_the_newest() {
    let world = World::new().await;
    let asked = asking(&world).await;
    let done = unseen(&world, "seq 3 > numbers").await;
    let (busy, _gate) = world.busy_agent().await;
    let applied = unseen(&world, "echo x > letters").await;
    world.run(&["apply", &applied]).await.ok();
    until("the diffstat", async || world.run(&["ls"]).await.out.contains("+3 -0").then_some(())).await;

    let (screen, _) = Pty::spawn(world.command(&["ls"])).exits(0).await;
    let rows = [
        ["! ", &asked[..8], "waiting", "? Which␛[2J port?"],
        ["! ", &done[..8], "unseen", "+3 -0"],
        [&busy[..8], "running", "the task", "\n"],
        [&applied[..8], "applied", "repo", "+1 -0"],
    ];
    assert!(holds_in_order(&screen, &rows.concat()) && screen.lines().count() == 6, "{screen}");
    let newest_first = [&applied[..8], "applied", &busy[..8], &done[..8], "unseen", &asked[..8], "question", "port?"];
    assert_eq!(world.run(&["ls"]).await.ok().prints(&newest_first).out.lines().count(), 5);

    assert_eq!(ids(&world, &["--status", "Running,failed"]).await, [&*busy]);
    assert_eq!(ids(&world, &["--attention"]).await, [&*done, &*asked]);
    assert_eq!(ids(&world, &["--attention", "--here"]).await, [&*done]);
    assert_eq!(ids(&world, &["--repository", "../repo/"]).await, [&*applied, &*done]);
    assert_eq!(ids(&world, &["NUMB", "seq"]).await, [&*done]);
    world.run(&["ls", "--status", "done"]).await.exits(2).notes(&["completed"]);
    world.run(&["ls", "--status", "Waiting"]).await.exits(2).notes(&["--attention"]);
    // By the name that the list shows, from a folder in which it means nothing.
    assert_eq!(ids(&world, &["--repository", "Repo"]).await, [&*applied, &*done]);
    world.run(&["ls", "--repository", "rpeo"]).await.exits(1).notes(&["rpeo", "OWNER/NAME"]);
    world.run(&["archive", &busy, &done]).await.exits(1).notes(&[&busy[..8], "at work"]);
    assert_eq!(ids(&world, &["--archived"]).await, [&*done]);
}

#[tokio::test]
async fn looking_at_an_outcome_ends_its_call_for_attention_and_agents_are_renamed_and_archived() {
    let world = World::new().await;
    world.run(&["run", "--model", "shell", "true"]).await.ok();
    assert!(ids(&world, &["--attention"]).await.is_empty());
    for command in ["diff", "log"] {
        let id = unseen(&world, "touch a").await;
        world.run(&[command, &id]).await.ok();
        assert!(ids(&world, &["--attention"]).await.is_empty(), "{command}");
    }
    let all = ids(&world, &[]).await;
    world.run(&["rename", " The parser\r\n"]).await.ok().notes(&[&all[0][..8], "The parser"]);
    world.run(&["rename", &all[1], "another", "parser"]).await.ok();
    world.run(&["rename", &all[1]]).await.exits(2).notes(&["title is missing"]);
    assert_eq!(ids(&world, &["parser"]).await, all[..2]);

    world.run(&["archive", &all[0], &all[1]]).await.ok();
    assert_eq!(ids(&world, &[]).await, all[2..]);
    assert_eq!(ids(&world, &["--archived"]).await, all[..2]);
    assert_eq!(ids(&world, &["--all"]).await, all);
    world.run(&["unarchive", &all[1][..8]]).await.ok();
    assert_eq!(ids(&world, &[]).await, all[1..]);
}

#[tokio::test]
async fn a_watched_list_follows_the_agents_across_a_restart_and_notifies() {
    let mut world = World::new().await;
    world.variables.push(("TERM_PROGRAM".into(), "WezTerm".into()));
    let (id, gate) = world.busy_agent().await;
    let mut pty = Pty::spawn(world.command(&["ls", "--watch"]));
    let mut piped = world.spawn(&["ls", "--watch", "--json", "task"]);
    pty.shows(&["running", "the task"]).await;
    piped.until("\"running\"").await;
    gate.open();
    pty.shows(&["! ", "unseen"]).await;
    piped.until("\"unseen\"").await;

    world.run(&["serve", "--stop"]).await;
    let asked = asking(&world).await;
    pty.shows(&["waiting", "port?", "unseen", "Watching"]).await;
    world.run(&["rm", &id]).await.ok();
    pty.wait("no erased agent", |seen| !seen.terminal.screen().contents().contains("the task")).await;
    assert!(!piped.until("\"erased\":true").await.contains(&asked));

    pty.signal(Signal::INT);
    let written = String::from_utf8(pty.exits(130).await.1).unwrap();
    let told: Vec<_> = written.split("\x1b]777;notify;").skip(1).filter_map(|rest| rest.split('\x1b').next()).collect();
    let expected = [
        format!("Towline: {} is done;the task", &id[..8]),
        format!("Towline: {} has a question;Which␛[2J port?", &asked[..8]),
    ];
    assert_eq!(told, expected);
}
