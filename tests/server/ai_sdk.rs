//! Real transcripts, as the AI SDK's own validator sees them.

use serde_json::json;
use towline_client::wire::api::FailureReason;
use towline_testkit::Reply;

use crate::rig::{HOLD, Rig, assert_says, soon};

async fn validate(transcripts: &serde_json::Value) -> std::process::Output {
    let file = tempfile::NamedTempFile::new().unwrap();
    serde_json::to_writer(&file, transcripts).unwrap();
    let mut node = tokio::process::Command::new("node");
    node.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/ai/validate.js")).arg(file.path());
    soon(node.output()).await.expect("this test needs Node.js")
}

#[tokio::test]
#[ignore = "needs Node.js, and `npm ci` in tests/ai"]
async fn every_kind_of_row_is_a_ui_message() {
    let rig = Rig::new().await;
    let calls = Reply::new()
        .reasoning("Hm", "signed")
        .text("Looking")
        .bash("echo seen; exit 1")
        .tool("read_file", json!({"path": "absent"}))
        .tool("no such tool", json!([1]))
        .tool("bash", json!("{\"cut"));
    rig.model.script(Reply::new().text("Dropped").cut());
    rig.model.script(calls);
    let gate = rig.stall_after(Reply::new().reasoning("Hm", "").text("Streaming").bash(HOLD).bash("true"));
    let id = rig.begin(json!({"task": "task"})).await;
    let mut transcripts = Vec::new();
    let mut read =
        async || transcripts.push(rig.http(&format!("GET /api/agents/{id}/messages"), "").await.1["messages"].take());

    rig.says(id, "Streaming").await;
    rig.queue(id, "waits, and is then missed").await;
    rig.withdraw(id, rig.steer(id, "withdrawn").await).await.unwrap();
    read().await;
    gate.open();
    rig.says(id, "released").await;
    read().await;
    rig.stop(id).await.unwrap();
    read().await;
    rig.model.script(Reply::status(400));
    rig.resume(id).await.unwrap();
    rig.fails(id, FailureReason::Model).await;
    read().await;

    let mut transcripts = json!(transcripts);
    let states = ["streaming", "input-available", "output-available", "output-error", "reasoning", "data-notice"];
    for kind in states.iter().chain(&["queue", "withdrawn", "missed", "retry", "stopped", "failure"]) {
        assert_says(&transcripts, &[&format!("\"{kind}\"")]);
    }
    let output = validate(&transcripts).await;
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    transcripts[3][1]["parts"][0] = json!({"type": "text"});
    assert!(!validate(&transcripts).await.status.success());
}
