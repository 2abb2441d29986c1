//! Running a container, attaching to it, and each way in which it ends.

use futures_util::StreamExt;
use serde_json::{Value, json};
use towline_client::wire::Chunk;
use towline_client::wire::channel::Fate;
use towline_testkit::{Reply, ScriptedModel, Sleeper, until};

use crate::rig::{Inside, MODEL, Rig, Wire, assert_says, failure, soon};

#[tokio::test]
async fn a_stop_ends_the_container_and_its_attachments_but_an_attachment_only_leaves() {
    let rig = Rig::new().await;
    let sleeper = Sleeper::unique();
    let container = rig.container(json!({"env": {"GREETING": "hello"}})).await.unwrap();
    let leaver = rig.attach(container.id()).await.unwrap();
    let stayer = rig.attach(container.id()).await.unwrap();
    assert_eq!(leaver.sh("echo $GREETING | tee marker").await, "hello\n");
    soon(leaver.stop()).await;
    assert!(rig.keeps_file("marker"));

    let _running = stayer.run_loop(format!("setsid {} & wait", sleeper.command()));
    sleeper.started().await;
    soon(container.stop()).await;
    assert!(!sleeper.is_running());
    soon(stayer.ended()).await;
    until("the files to go", async || (!rig.keeps_file("marker")).then_some(())).await;
    assert_eq!(failure(rig.attach(container.id()).await), failure(rig.attach("unknown").await));
}

#[tokio::test]
async fn a_dropped_connection_ends_its_containers_their_attachments_and_their_model_calls() {
    let rig = Rig::new().await;
    let sleeper = Sleeper::unique();
    let gate = rig.stall_after(Reply::new().text("Working"));
    let mut wire = Wire::new(&rig).await;
    let attached = rig.attach(wire.run(1, json!({})).await).await.unwrap();
    wire.run(2, json!({"agent": {}})).await;
    wire.send(4, 1, 0, format!("\x05{}", json!({"prompt": sleeper.command()}))).await;
    wire.send(4, 2, 0, "\x05{\"prompt\":\"go\"}").await;
    sleeper.started().await;
    gate.reached().await;
    drop(wire);
    soon(attached.ended()).await;
    sleeper.ended().await;
    gate.abandoned().await;
}

#[tokio::test]
async fn a_bad_run_names_the_cause_and_the_remedy() {
    let unset = ["TOWLINE_MODEL", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "OPENAI_API_KEY"];
    let rig = Rig::with(unset.map(|name| (name, ""))).await;
    let cases: [(Value, &[&str]); 12] = [
        (json!({"agent": {}}), &["model", "shell"]),
        (json!({"agent": {"model": "gpt"}}), &["gpt", "anthropic/"]),
        (json!({"agent": {"model": "anthropic/claude"}}), &["ANTHROPIC_API_KEY"]),
        (json!({"agent": {"modle": "shell"}}), &["modle", "model"]),
        (json!({"agent": {"model": "shell", "max_steps": "ten"}}), &["max_steps", "expected"]),
        (json!({"agent": "shell"}), &["must be an object"]),
        (json!({"image": {"server": {"name": "absent", "digest": ""}}}), &["absent", "image"]),
        (json!({"image": {"client": {}}}), &["client", "not served"]),
        (json!({"memory": 1}), &["memory", "MiB"]),
        (json!({"env": {"A=B": ""}}), &["A=B"]),
        (json!({"fuse_file_mounts": [{}]}), &["fuse_file_mounts", "leave it out"]),
        (json!({"harness": "program"}), &["`command`"]),
    ];
    for (changes, words) in cases {
        let said = failure(rig.container(changes).await);
        words.iter().for_each(|word| assert_says(&said, &[word]));
    }
}

#[tokio::test]
async fn a_key_that_the_provider_refuses_is_named_and_not_shown() {
    let rig = Rig::new().await;
    rig.model.script(Reply::status(401));
    let container = rig.container(json!({"agent": {"model": MODEL}})).await.unwrap();
    let said = failure(container.chunks("go").await);
    assert_says(&said, &["OPENAI_API_KEY"]);
    assert!(!said.contains(ScriptedModel::KEY));
    assert_eq!(container.chunks("again").await.unwrap(), [Chunk::AssistantTextContent { text: "ok".into() }]);
}

fn program(agent: Value) -> Value {
    let source = include_str!("../../crates/sandboxes/init/tests/init/program.c");
    let command = ["sh", "-c", "printenv SOURCE | cc -w -pthread -xc - -o /tmp/program && exec /tmp/program"];
    json!({"harness": "program", "command": command, "env": {"SOURCE": source}, "agent": agent})
}

#[tokio::test]
async fn a_program_answers_the_four_verbs_and_its_exit_ends_the_container() {
    let rig = Rig::new().await;
    let container = rig.container(program(json!({}))).await.unwrap();
    let attached = rig.attach(container.id()).await.unwrap();
    assert_eq!(container.agent_schema().await.unwrap(), json!({"title": "echo"}));
    let mut chunks = container.run_loop("go");
    assert_eq!(soon(chunks.next()).await.unwrap().unwrap(), Chunk::Other(json!({"its_own": 1.0})));
    assert!(!soon(container.dequeue()).await.unwrap());
    assert_eq!(soon(attached.enqueue("more")).await.unwrap(), Fate::Delivered);
    assert_eq!(soon(chunks.next()).await.unwrap().unwrap(), Chunk::Other(json!({"prompt": "more"})));
    assert!(soon(chunks.next()).await.is_none());

    assert_eq!(failure(container.chunks("refuse").await), "agent: not now");
    container.chunks("exit").await.unwrap_err();
    soon(container.ended()).await;
    soon(attached.ended()).await;
}

#[tokio::test]
async fn a_program_that_refuses_its_agent_value_or_dies_at_once_gives_no_id() {
    let rig = Rig::new().await;
    assert_says(failure(rig.container(program(json!("refuse"))).await), &[r#"{"agent":"refuse"}"#]);
    let dying = json!({"harness": "program", "command": ["sh", "-c", "echo no module >&2; exit 3"]});
    assert_says(failure(rig.container(dying).await), &["status 3", "no module"]);
}
