//! The view on a terminal.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use towline_testkit::{Gate, Reply};

use crate::pty::Pty;
use crate::world::{World, holds_in_order};

const ESC: &str = "\x1b";
const UP: &str = "\x1b[A";
const CTRL_C: &str = "\x03";
const CTRL_D: &str = "\x04";
const CTRL_G: &str = "\x07";
const CTRL_U: &str = "\x15";
const CTRL_R: &str = "\x12";

#[tokio::test]
async fn output_does_not_trample_the_input_line_and_run_waits_for_it() {
    let world = World::new().await;
    let gate = world.hold_next_reply();
    let mut pty = Pty::spawn(world.command(&["run", "--empty", "work"]));
    pty.shows(&["› work", "Working", "enter steers"]).await;
    pty.press("日本語 wrld\x02\x02\x02o");
    pty.shows(&["› 日本語 world"]).await;
    gate.open();
    pty.shows(&["Working\nFinished", "› 日本語 world", "enter sends"]).await;
    pty.wait("the cursor after the o", |seen| seen.terminal.screen().cursor_position().1 == 11).await;
    pty.press("\r");
    let (screen, _) = pty.exits(0).await;
    assert!(screen.contains("› work\n\nWorking\nFinished\n\n› 日本語 world\n\nok\n"), "{screen}");
}

#[tokio::test]
async fn messages_wait_above_the_input_line_and_can_be_taken_back() {
    let world = World::new().await;
    let (id, gate) = world.busy_agent().await;
    let mut pty = Pty::spawn(world.command(&["attach", &id]));
    pty.shows(&["Working", "tab queues"]).await;
    pty.press("later\t\x1b[200~now\rplease\x1b[201~\r");
    pty.shows(&["queued: later", "next: now please", "↑ takes back"]).await;
    pty.press(UP);
    pty.shows(&["queued: later\n› now\n  please"]).await;
    pty.press("!\r");
    pty.shows(&["next: now please!"]).await;

    gate.open();
    pty.shows(&["Finished", "› now\n  please!", "ok", "› later", "ok", "enter sends"]).await;
    assert_eq!(world.model.request(1).await.last_user_text(), "now\nplease!");
    pty.press(&format!("a draft{CTRL_D}"));
    let (screen, bytes) = pty.exits(0).await;
    assert!(screen.contains("Not sent: a draft") && bytes.contains(&0x07), "{screen}");
}

#[tokio::test]
async fn keys_stop_resume_and_leave() {
    let world = World::new().await;
    let (id, gate) = world.busy_agent().await;
    let again = Gate::new();
    world.model.script(Reply::new().reasoning("Let me see", "").pause(&again));
    let mut pty = Pty::spawn(world.command(&["attach", &id]));
    pty.shows(&["Working", "esc stops"]).await;
    pty.press(ESC);
    gate.abandoned().await;
    pty.shows(&["Stopped", "ctrl-r resumes"]).await;
    pty.press(CTRL_R);
    pty.shows(&["Let me see", "thinking"]).await;
    pty.press(CTRL_D);
    assert!(pty.exits(0).await.0.contains("towline attach"));
    assert_eq!(world.only_agent().await["status"], "running");
}

#[tokio::test]
async fn ctrl_c_ends_run_with_130_and_no_color_is_obeyed() {
    let world = World::new().await;
    let mut command = world.command(&["run", "--model", "shell", "echo two >> a.txt\nsleep 600"]);
    command.env("NO_COLOR", "1");
    let mut pty = Pty::spawn(command);
    pty.shows(&["✓ done", "$ sleep 600", "esc stops"]).await;
    pty.press(CTRL_C);
    let (screen, bytes) = pty.exits(130).await;
    assert!(holds_in_order(&screen, &["Stopped", "a.txt", "towline apply", "towline resume"]), "{screen}");
    assert!(!String::from_utf8(bytes).unwrap().contains("\x1b[0m"));
}

#[tokio::test]
async fn a_refused_message_returns_to_the_input_line_and_a_signal_restores_the_terminal() {
    let world = World::new().await;
    let started = world.run(&["start", "--empty", "--model", "shell", "sleep 600"]).await.ok();
    let mut pty = Pty::spawn(world.command(&["attach", started.out.trim()]));
    pty.shows(&["sleep 600", "enter steers"]).await;
    pty.press(&format!("\x1b[200~{} END\x1b[201~\r", "x".repeat(16_000)));
    pty.shows(&["Refused", "16000", "END", "enter steers"]).await;
    pty.signal(Signal::TERM);
    assert!(String::from_utf8(pty.exits(143).await.1).unwrap().contains("Not sent: "));
}

#[tokio::test]
async fn ctrl_c_during_the_upload_leaves_no_agent() {
    let world = World::new().await;
    std::fs::File::create(world.path("sparse")).unwrap().set_len(8 << 30).unwrap();
    let mut pty = Pty::spawn(world.command(&["run", "--model", "shell", "true"]));
    pty.shows(&["copying the repository"]).await;
    pty.press(CTRL_C);
    pty.exits(130).await;
    assert_eq!(world.run(&["ls", "--quiet"]).await.ok().out, "");
}

#[tokio::test]
async fn markdown_and_edits_are_rendered_on_a_terminal_and_not_in_a_pipe() {
    let world = World::new().await;
    let gate = Gate::new();
    world.model.script(Reply::new().tool("write_file", json!({"path": "b.txt", "content": "fresh\n"})));
    let start = "# Plan\n- **bold** and [docs](http://a.test)\n\n|k|value|\n|-|-|\n|long key|1";
    world.model.script(Reply::new().text(start).pause(&gate).text("|\n|b|2|"));
    let mut pty = Pty::spawn(world.command(&["run", "work"]));
    let rendered = ["  + fresh", "\nPlan\n• bold and docs (http://a.test)", "k        │ value", "long key │ 1"];
    pty.shows(&rendered).await;
    gate.open();
    let (screen, bytes) = pty.exits(0).await;
    assert!(
        holds_in_order(&screen, &["long key │ 1\nb        │ 2"]) && screen.matches("value").count() == 1,
        "{screen}"
    );
    assert!(holds_in_order(&String::from_utf8(bytes).unwrap(), &["\x1b[32m  + fresh", "\x1b[1mbold"]));

    let agent = world.only_agent().await;
    let id = agent["id"].as_str().unwrap();
    assert!(holds_in_order(&Pty::spawn(world.command(&["log", id])).exits(0).await.0, &rendered));
    assert!(!world.run(&["log", id]).await.ok().prints(&[start]).out.contains("fresh"));
}

#[tokio::test]
async fn a_turns_end_is_notified_and_counts_as_seen_only_on_a_terminal() {
    let world = World::new().await;
    let id = world.agent_after("true").await;
    assert_eq!(world.only_agent().await["attention"], "unseen");
    let mut command = world.command(&["attach", &id]);
    command.env("TERM_PROGRAM", "WezTerm");
    let mut pty = Pty::spawn(command);
    pty.shows(&["enter sends"]).await;
    pty.press("echo again\r");
    let code = format!("\x1b]777;notify;Towline: {} is done;true\x1b\\", &id[..8]);
    pty.wait("a notification", |seen| String::from_utf8_lossy(&seen.bytes).contains(&code)).await;
    pty.press(CTRL_D);
    pty.exits(0).await;
    assert_eq!(world.only_agent().await["attention"], json!(null));
}

#[tokio::test]
async fn commands_never_reach_the_model_and_a_mistyped_one_is_held_back() {
    let world = World::new().await;
    world.model.script(Reply::new().bash("echo two >> a.txt").usage(10, 5));
    let id = world.run(&["start", "add a line"]).await.ok().out.trim().to_owned();
    world.run(&["attach", &id]).await.ok();
    let mut pty = Pty::spawn(world.command(&["attach", &id]));
    pty.shows(&["enter sends"]).await;
    let steps: [(&str, &[&str]); 6] = [
        (" /HELP ", &["/apply [--conflicts]", "Ctrl-G"]),
        ("/di\t", &["+two", "1 file changed"]),
        ("/Apply", &["changed a.txt", "Applied to"]),
        ("/model HIGH", &["The model is openai/scripted, with the effort high."]),
        ("/cost", &["the effort high.\n\ncost"]),
        ("/hlep", &["Did you mean /help?", "› /hlep"]),
    ];
    for (typed, shown) in steps {
        pty.press(&format!("{typed}\r"));
        pty.shows(shown).await;
    }
    assert_eq!(world.read("a.txt"), "one\ntwo\n");
    pty.press("\r");
    assert_eq!(world.model.request(2).await.last_user_text(), "/hlep");
}

#[tokio::test]
async fn paths_are_completed_with_git_and_without_it() {
    let world = World::new().await;
    let script =
        "mkdir src out; touch src/main.rs out/main.o \"$(printf 'odd\\033[2J name')\"; echo out > .gitignore; rm a.txt";
    let id = world.agent_after(script).await;
    for change in ["true", "rm -r .git"] {
        world.in_sandbox(&id, change).await.ok();
        let mut pty = Pty::spawn(world.command(&["attach", &id]));
        pty.shows(&["enter sends"]).await;
        pty.press("see @sr\t");
        pty.shows(&["› see @src/", "▸ src/main.rs", "tab completes"]).await;
        pty.press("\t@odd");
        pty.shows(&["› see @src/main.rs @odd", "▸ odd␛[2J name"]).await;
        for absent in ["main.o", "a.txt"] {
            pty.press(&format!("{CTRL_U}@{absent}\t"));
            pty.shows(&[&format!("› @{absent}"), "no path matches"]).await;
        }
        pty.press(CTRL_D);
        assert!(pty.exits(0).await.0.contains("Not sent: @a.txt"));
    }
}

#[tokio::test]
async fn the_users_editor_writes_the_message_and_its_failure_loses_nothing() {
    let world = World::new().await;
    let id = world.agent_after("true").await;
    world.write("editor", "echo Editing; read answer; printf ' %s\\r\\n' $answer >> \"$1\"; test $answer = good");
    let mut command = world.command(&["attach", &id]);
    command.env("VISUAL", "sh editor").env("EDITOR", "false");
    let mut pty = Pty::spawn(command);
    pty.shows(&["enter sends"]).await;
    pty.press("draft");
    let rounds: [(&str, &[&str]); 3] = [
        (CTRL_C, &["failed", "› draft", "enter sends"]),
        ("bad\r", &["What you saved is kept in", "› draft", "enter sends"]),
        ("good\r", &["› draft good", "enter sends"]),
    ];
    for (round, (keys, shown)) in rounds.into_iter().enumerate() {
        pty.press(CTRL_G);
        pty.shows(&vec!["Editing"; round + 1]).await;
        pty.press(keys);
        pty.shows(shown).await;
    }
    assert_eq!(world.sh("cat ../tmp/towline-message-*"), "draft bad\r\n");
}

#[tokio::test]
async fn a_frozen_server_is_named_and_a_slow_request_is_not_blamed() {
    let world = World::new().await;
    let id = world.agent_after("true").await;
    let other = World::new().await;
    let slow = other.spawn(&["exec", &other.agent_after("true").await, "--", "sleep", "6"]);
    let mut view = Pty::spawn(world.command(&["attach", &id]));
    view.shows(&["enter sends"]).await;
    let mut watch = Pty::with_size(world.command(&["ls", "--watch"]), 24, 120);
    watch.shows(&["Watching"]).await;

    /// Thaws the server, also when the test fails.
    struct Frozen(Pid);
    impl Drop for Frozen {
        fn drop(&mut self) {
            let _ = kill_process(self.0, Signal::CONT);
        }
    }
    let server: serde_json::Value = serde_json::from_str(&world.read("../data/server.json")).unwrap();
    let frozen = Frozen(Pid::from_raw(server["pid"].as_i64().unwrap() as i32).unwrap());
    kill_process(frozen.0, Signal::STOP).unwrap();
    let mut list = Pty::spawn(world.command(&["ls"]));
    for pty in [&mut list, &mut view, &mut watch] {
        pty.shows(&[server["url"].as_str().unwrap(), "is not answering"]).await;
    }
    drop(frozen);
    assert!(list.exits(0).await.0.contains(&id[..8]));
    view.shows(&["is answering again", "enter sends"]).await;
    watch.wait("the list alone", |seen| seen.terminal.screen().contents().trim_end().ends_with("Ctrl-C leaves.")).await;
    assert!(!slow.end().await.ok().err.contains("not answering"));
}
