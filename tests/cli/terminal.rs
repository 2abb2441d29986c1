//! The view on a terminal.

use rustix::process::Signal;
use towline_testkit::{Gate, Reply};

use crate::pty::Pty;
use crate::world::{World, holds_in_order};

const ESC: &str = "\x1b";
const UP: &str = "\x1b[A";
const CTRL_C: &str = "\x03";
const CTRL_D: &str = "\x04";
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
