//! Rewinds and forks of agents that run their own loop.

use std::collections::VecDeque;
use std::sync::Mutex;

use serde_json::{Value, json};
use towline_client::wire::api::AgentId;
use towline_testkit::Reply;

use super::{Checkpoints, number};
use crate::harnesses::{AGENTS, as_asked, example, preset};
use crate::rig::{Rig, assert_says};

/// The model asks for each of `commands` in turn, and says "ok" ever after.
fn script(rig: &Rig, commands: &[&'static str]) {
    let commands = Mutex::new(VecDeque::from(commands.to_vec()));
    rig.model.otherwise(move |request| {
        let command = request.has_tools().then(|| commands.lock().unwrap().pop_front()).flatten();
        as_asked(request, command.map_or_else(|| Reply::new().text("ok"), |command| request.command(command)))
    });
}

/// Runs one more turn, and checks what the model then knew.
async fn assert_knows(rig: &Rig, id: AgentId, message: &str, known: &[&str], unknown: &[&str]) {
    rig.queue(id, message).await;
    rig.completes(id).await;
    let request = rig.model.requests().into_iter().rfind(|request| request.has_tools()).unwrap();
    let conversation = format!("{}{}", request.body["messages"], request.body["input"]);
    assert_says(&conversation, &[known, &[message]].concat());
    for text in unknown {
        assert!(!conversation.contains(text), "{text} is in {conversation}");
    }
}

async fn rewinds_and_forks(mut start: Value) {
    let rig = Rig::with([("PATH", format!("{AGENTS}:{}", std::env::var("PATH").unwrap()))]).await;
    script(&rig, &["touch file-1", "touch file-2"]);
    start["task"] = "the-task".into();
    let id = rig.finish(start).await;
    let turn_end = rig.newest(id).await;
    let mut mid_turn = None;
    for checkpoint in rig.list(id).await.iter().map(number) {
        let files = rig.read(id, &format!("/diffstat?to={checkpoint}")).await["files"].take();
        if files.as_array().unwrap().len() == 1 {
            mid_turn = Some(checkpoint);
        }
    }
    let mid_turn = mid_turn.expect("a checkpoint lies between the two commands");
    script(&rig, &["touch file-3"]);
    assert_knows(&rig, id, "the-second", &["the-task"], &[]).await;

    for (checkpoint, message, files, known, unknown) in [
        (turn_end, "the-rewound", "file-1\nfile-2\n", &["the-task"][..], &["the-second", "file-3"][..]),
        (mid_turn, "the-retried", "file-1\n", &["the-task", "touch file-1"], &["the-second", "file-2", "the-rewound"]),
    ] {
        let fork = rig.post_fork(id, json!({"checkpoint": checkpoint})).await;
        assert_knows(&rig, fork, "the-forked", known, unknown).await;
        assert_eq!(rig.exec(fork, "ls").await, files);
        rig.erase(fork).await.unwrap();
        rig.rewind_to(id, checkpoint).await;
        assert_knows(&rig, id, message, known, unknown).await;
        assert_eq!(rig.exec(id, "ls").await, files);
    }

    // A guest's own state is in its files, so with `only` it matches the conversation no longer.
    rig.post_rewind(id, json!({"checkpoint": 0, "only": "files"})).await;
    assert_knows(&rig, id, "the-files-went-back", &["the-task", "the-retried"], &["the-second"]).await;
}

#[tokio::test]
#[ignore = "needs python3"]
async fn a_program() {
    rewinds_and_forks(example()).await;
}

#[tokio::test]
#[ignore = "needs python3"]
async fn a_guests_checkpoint_has_nothing_of_its_next_step_though_the_model_answers_at_once() {
    const STEPS: usize = 40;
    let rig = Rig::new().await;
    script(&rig, &["touch file-$(ls | wc -l)"; STEPS]);
    let mut start = example();
    start["task"] = "the-task".into();
    let id = rig.finish(start).await;
    let mut counts = Vec::new();
    for checkpoint in rig.list(id).await.iter().filter(|checkpoint| checkpoint["kind"] == "step").map(number) {
        counts.push(rig.read(id, &format!("/diffstat?to={checkpoint}")).await["files"].as_array().unwrap().len());
        // The program stores a call before it runs it.
        if counts.len() % 8 == 0 {
            let fork = rig.post_fork(id, json!({"checkpoint": checkpoint})).await;
            let calls = rig.exec(fork, "grep -o 'touch file' ~/history.json | wc -l").await;
            assert_eq!(calls.trim(), counts.len().to_string());
        }
    }
    assert_eq!(counts, Vec::from_iter(1..=STEPS));
}

#[tokio::test]
#[ignore = "needs Node 22, and npm install in tests/agents"]
async fn codex() {
    rewinds_and_forks(preset("codex", "openai/scripted")).await;
}

#[tokio::test]
#[ignore = "needs Node 22, and npm install in tests/agents"]
async fn claude() {
    rewinds_and_forks(preset("claude", "anthropic/claude-opus-5-5")).await;
}

#[tokio::test]
#[ignore = "needs npm install in tests/agents"]
async fn opencode() {
    rewinds_and_forks(preset("opencode", "openai/scripted")).await;
}

#[tokio::test]
async fn an_acp_agent_whose_session_is_ahead_of_the_conversation_gets_a_new_one_and_a_recap() {
    let rig = Rig::new().await;
    let mut start = crate::acp::agent("say the-answer; finish");
    // It can load a session, and notes how it got one.
    let script = start["command"][2].as_str().unwrap();
    let script = script.replace("*session/new*)", r#"*session/new*|*session/load*) echo "$line" >> sessions;"#);
    let loads = r#""protocolVersion":1,"agentCapabilities":{"loadSession":true}"#;
    start["command"][2] = script.replace(r#""protocolVersion":1"#, loads).into();
    let id = rig.finish(start).await;
    let first = rig.newest(id).await;
    rig.queue(id, "the-second").await;
    rig.completes(id).await;
    rig.post_rewind(id, json!({"checkpoint": first, "only": "conversation"})).await;
    rig.queue(id, "the-third").await;
    rig.completes(id).await;
    assert_says(rig.exec(id, "tail -1 sessions").await, &["session/new"]);
    let prompt = rig.exec(id, "tail -1 prompts").await;
    assert_says(&prompt, &["rewound", "the-task", "the-answer", "the-third"]);
    assert!(!prompt.contains("the-second"), "{prompt}");

    // Only once.
    rig.stop(id).await.unwrap();
    rig.queue(id, "the-fourth").await;
    rig.completes(id).await;
    assert_says(rig.exec(id, "tail -1 sessions").await, &["session/load"]);
    assert!(!rig.exec(id, "tail -1 prompts").await.contains("the-task"));
}
