//! The built-in agent from the command line: what it is told and sent, what it asks, and what it costs.

use serde_json::json;
use towline_testkit::Reply;

use crate::pty::Pty;
use crate::world::{World, holds_in_order};

const PRICED: &str = "anthropic/claude-sonnet-4-5";

#[tokio::test]
async fn it_is_told_where_the_user_stood_and_gets_their_own_instructions_and_skills() {
    let world =
        World::after("mkdir -p web/ui; echo Root. >AGENTS.md; echo Web. >web/CLAUDE.md; touch web/ui/a; save x").await;
    world.write("draft.txt", "mine");
    let skill = world.outside("config/towline/skills/review");
    std::fs::create_dir_all(&skill).unwrap();
    std::fs::write(world.outside("config/towline/AGENTS.md"), "\u{feff}My own.\r\n").unwrap();
    std::fs::write(skill.join("SKILL.md"), "\u{feff}---\r\ndescription: Reviews.\r\n---\r\n").unwrap();
    std::fs::write(skill.join("logo.png"), [0, 255]).unwrap();
    let mut command = world.command(&["run", "task"]);
    command.current_dir(world.path("web/ui")).env("XDG_CONFIG_HOME", world.outside("config"));
    crate::world::Running::new(&mut command).end().await.ok().notes(&["does not get skills/review/logo.png"]);

    let system = world.model.request(0).await.system();
    let commit = world.git(&["rev-parse", "--short=12", "HEAD"]);
    let told = [
        commit.trim(),
        "tip of main",
        "draft.txt",
        "/workspace/web/ui",
        "Reviews.",
        "towline/",
        "My own.",
        "Root.",
        "Web.",
    ];
    assert!(holds_in_order(&system, &told), "{system}");
}

#[tokio::test]
async fn files_are_attached_and_a_long_text_becomes_one() {
    let world = World::new().await;
    world.write("notes.md", "Remember this.");
    world.run(&["run", "--attach", "missing.png", "task"]).await.exits(1).notes(&["cannot attach missing.png"]);
    world.run(&["run", "--attach", "notes.md", "task"]).await.ok().prints(&["› task", "attached: notes.md"]);
    assert!(world.model.request(0).await.user_text().contains("Remember this."));

    let id = world.only_agent().await["id"].as_str().unwrap().to_owned();
    let long = format!("Read this log\n{}the end", "line\n".repeat(4000));
    world.pipe(&long, &["send", &id]).await.ok();
    assert!(world.model.request(1).await.last_user_text().contains(&long));
    world.run(&["log", "-f", &id]).await.ok().prints(&["› Read this log", "attached: message.txt"]);
    world.run(&["undo", &id]).await.ok().prints(&[&long]);
    world.run(&["undo", &id]).await.ok().notes(&["attach notes.md anew"]);
}

#[tokio::test]
async fn a_script_is_never_asked_and_a_terminal_stays_for_the_answer() {
    let world = World::new().await;
    let ask = || Reply::new().tool("ask", json!({"question": "Which port?", "choices": ["80", "8080"]}));
    world.model.script(ask());
    world.run(&["run", "--empty", "task"]).await.ok();
    assert_eq!(world.model.requests().len(), 2);
    let id = world.only_agent().await["id"].as_str().unwrap().to_owned();
    world.model.script(ask());
    let mut pty = Pty::spawn(world.command(&["attach", &id]));
    pty.shows(&["the model decides", "enter sends"]).await;
    pty.press("more\r");
    pty.shows(&["› more", "enter answers"]).await;
    pty.press("\x04");
    pty.exits(3).await;
    world.run(&["attach", &id]).await.exits(3);

    world.model.script(ask());
    let mut pty = Pty::spawn(world.command(&["run", "--empty", "task"]));
    pty.shows(&["? Which port?", "2. 8080", "enter answers"]).await;
    world.run(&["ls"]).await.ok().prints(&["waiting", "waiting"]);
    pty.press("8080\r");
    let (screen, _) = pty.exits(0).await;
    assert!(holds_in_order(&screen, &["› 8080", "ok"]), "{screen}");
}

#[tokio::test]
async fn cost_is_shown_and_bounded_and_the_model_is_changed() {
    let world = World::new().await;
    world.model.script(Reply::new().bash("true").usage(100_000, 10_000));
    let ran = world.run(&["run", "--empty", "--model", PRICED, "--max-cost", " $0.25", "task"]).await;
    ran.exits(1).prints(&["budget of $0.25"]).notes(&["cost $0.45 · cached 0% · context"]);
    world.run(&["ls"]).await.ok().prints(&["COST", "$0.45"]);

    let id = world.only_agent().await["id"].as_str().unwrap().to_owned();
    world.run(&["model", &id, "openai/scripted"]).await.exits(1).notes(&["price", "unknown"]);
    world.run(&["model", &id, "anthropic/claude-haiku-4-5"]).await.ok().prints(&["claude-haiku-4-5"]);
    world.run(&["send", &id, "go on"]).await.ok();
    assert_eq!(world.model.request(1).await.body["model"], "claude-haiku-4-5");
}

#[tokio::test]
async fn a_running_commands_output_shows_above_the_input_line() {
    let world = World::new().await;
    let mut pty = Pty::spawn(world.command(&["run", "--empty", "--model", "shell", "expr 6 \\* 7; sleep 600"]));
    pty.shows(&["  42\n", "running"]).await;
    pty.press("\x1b");
    pty.exits(130).await;
}
