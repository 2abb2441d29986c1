//! Webhooks and the `notify` command.

use std::collections::BTreeMap;

use axum::http::{HeaderMap, StatusCode};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use towline_client::wire::api::FailureReason;
use towline_testkit::{Reply, until};

use crate::rig::{Rig, assert_says, soon};

const SECRET: &str = "whsec_dHdlbnR5LWZvdXIgYnl0ZXMgb2Yga2V5";

struct Delivery {
    headers: BTreeMap<String, String>,
    body: String,
    status: oneshot::Sender<StatusCode>,
}

impl Delivery {
    /// Gives its id and its body.
    fn answer(self, status: u16) -> (String, Value) {
        self.status.send(status.try_into().unwrap()).unwrap();
        (self.headers["webhook-id"].clone(), serde_json::from_str(&self.body).unwrap())
    }
}

/// A server whose webhooks each wait for the test to answer them.
async fn with_webhook() -> (Rig, impl AsyncFnMut() -> Delivery) {
    let (deliver, mut deliveries) = mpsc::unbounded_channel();
    let receive = async move |headers: HeaderMap, body: String| {
        let headers = headers.iter().map(|(name, value)| (name.to_string(), value.to_str().unwrap().into())).collect();
        let (status, chosen) = oneshot::channel();
        deliver.send(Delivery { headers, body, status }).ok();
        chosen.await.unwrap_or(StatusCode::BAD_GATEWAY)
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/hook?key=in-the-address", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, axum::Router::new().route("/hook", axum::routing::post(receive))).into_future());
    let rig = Rig::with([("TOWLINE_WEBHOOK_URL", &*url), ("TOWLINE_WEBHOOK_SECRET", SECRET)]).await;
    (rig, async move || soon(deliveries.recv()).await.unwrap())
}

#[tokio::test]
async fn a_webhook_is_tried_again_under_one_id_across_a_kill_and_its_agents_erasure() {
    let (mut rig, mut next) = with_webhook().await;
    let id = rig.shell("seq 2 > a").await;
    let first = next().await.answer(500);
    assert_eq!(
        (&first.1["type"], &first.1["data"]["agent"]["changes"]["added"]),
        (&json!("turn.completed"), &json!(2))
    );
    let _unanswered = next().await;
    rig.erase(id).await.unwrap();
    rig.server.kill();
    rig.restart().await;
    assert_eq!(next().await.answer(204), first);

    // Neither one that was taken nor one that is not wanted comes again.
    rig.shell("true").await;
    let (unwanted, _) = next().await.answer(410);
    assert_ne!(unwanted, first.0);
    let last = rig.shell("true").await;
    assert_eq!(next().await.answer(200).1["data"]["agent"]["id"], json!(last));
    assert_says(rig.server.log(), &["500", "tried again", "410", "given up"]);
    assert!(!rig.server.log().contains("in-the-address"));
}

#[tokio::test]
#[ignore = "needs Node.js, and `npm ci` in tests/ai"]
async fn the_specifications_own_verifier_takes_a_webhook() {
    let (rig, mut next) = with_webhook().await;
    rig.shell("echo 'é 😀'").await;
    let Delivery { headers, body, .. } = next().await;
    let verifies = async |body: &str| {
        let mut node = tokio::process::Command::new("node");
        node.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/ai/verify-webhook.js"));
        soon(node.args([SECRET, &json!(headers).to_string(), body]).output()).await.unwrap().status.success()
    };
    assert!(verifies(&body).await);
    assert!(!verifies(&body.replace("completed", "failed")).await);
}

#[tokio::test]
async fn the_notify_command_gets_each_turns_end_as_a_line_of_its_input() {
    let rig = Rig::new().await;
    let folder = tempfile::tempdir().unwrap();
    let settings = format!("notify = 'cd {} && cat >> events'", folder.path().display());
    std::fs::write(rig.server.data().join("settings.toml"), settings).unwrap();
    let question = "'; touch ran; $(touch ran)\n?";
    let (id, gate) = rig.busy_agent().await;
    rig.model.script(Reply::new().tool("ask", json!({"question": question})));
    rig.queue(id, "next").await;
    gate.open();
    rig.completes(id).await;
    rig.model.script(Reply::status(400));
    rig.queue(id, "answer").await;
    rig.fails(id, FailureReason::Model).await;
    let gate = rig.stall_after(Reply::new().text("Again"));
    rig.queue(id, "again").await;
    gate.reached().await;
    rig.stop(id).await.unwrap();

    let events: Vec<Value> = until("four notifications", async || {
        let lines = std::fs::read_to_string(folder.path().join("events")).ok()?;
        lines
            .lines()
            .map(|line| serde_json::from_str(line).ok())
            .collect::<Option<Vec<_>>>()
            .filter(|all| all.len() == 4)
    })
    .await;
    let kinds: Vec<_> = events.iter().map(|event| event["type"].as_str().unwrap()).collect();
    assert_eq!(kinds, ["turn.completed", "question.asked", "turn.failed", "turn.cancelled"]);
    assert_eq!(events[0]["data"]["agent"]["status"], "running");
    assert_eq!(events[1]["data"]["agent"]["question"]["text"], question);
    assert!(!folder.path().join("ran").exists());
}
