use serde_json::value::RawValue;
use towline_link::{EnqueueOutcome, Link, LinkError, Result};

use crate::rig::{Rig, assert_says, collect, compile, patiently, refusal};

async fn register(link: &Link, command: &[&str], agent: &str) -> Result<()> {
    let command: Vec<String> = command.iter().map(|word| word.to_string()).collect();
    link.agent_register(&command, &RawValue::from_string(agent.into()).unwrap()).await
}

#[tokio::test(flavor = "multi_thread")]
async fn the_four_verbs_are_relayed_unchanged() {
    let rig = Rig::new().await;
    compile(&rig, include_str!("program.c")).await;
    register(&rig, &["/tmp/program"], "{}").await.unwrap();
    assert_eq!(rig.agent_schema().await.unwrap(), r#"{"title": "echo"}"#);
    // The program holds this answer until a loop runs, so the call returns before it.
    let fate = rig.agent_enqueue("more").await.unwrap();
    assert!(!rig.agent_dequeue().await.unwrap());
    let mut chunks = rig.agent_run("go").await.unwrap();
    assert_eq!(chunks.next().await.unwrap().unwrap(), r#"{"its_own":  1.0}"#);
    assert_eq!(fate.known().await.unwrap(), EnqueueOutcome::Delivered);
    assert_eq!(collect(chunks).await, br#"{"prompt":"more"}"#);
}

#[tokio::test(flavor = "multi_thread")]
async fn its_errors_are_refusals_and_its_exit_ends_the_sandbox() {
    let rig = Rig::new().await;
    compile(&rig, include_str!("program.c")).await;
    assert_eq!(
        refusal(register(&rig, &["/tmp/program"], r#"[ "refuse" ]"#).await).as_json(),
        r#"{"agent":[ "refuse" ]}"#
    );
    register(&rig, &["/tmp/program"], "{}").await.unwrap();
    assert_eq!(refusal(rig.agent_run("refuse").await).as_json(), r#"{"kind":"agent","status":503,"error":"not now"}"#);
    let mut garbled = rig.agent_run("garble").await.unwrap();
    assert_says(refusal(garbled.next().await.unwrap()), "not a JSON object");
    assert!(garbled.next().await.is_none());

    let fate = rig.agent_enqueue("never taken").await.unwrap();
    assert!(matches!(rig.agent_run("exit").await, Err(LinkError::Lost(_))));
    assert!(matches!(fate.known().await, Err(LinkError::Lost(_))));
    patiently(rig.closed()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_program_that_does_not_start_is_explained() {
    let rig = Rig::new().await;
    assert_says(refusal(rig.agent_schema().await), "not been registered");
    assert_says(refusal(register(&rig, &[], "{}").await), "no command");
    assert_says(refusal(register(&rig, &["absent"], "{}").await), "\"absent\" cannot be started");
    let failure = refusal(register(&rig, &["sh", "-c", "seq 100000; echo no module >&2; exit 3"], "{}").await);
    assert_eq!(failure.kind().unwrap(), "agent");
    assert_says(&failure, "status 3");
    assert!(failure.to_string().ends_with("100000\nno module") && failure.as_json().len() < 8 << 10);
}
