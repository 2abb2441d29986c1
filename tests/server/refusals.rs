//! What a send and a start refuse, in which order, and that a refusal leaves nothing behind.

use serde_json::{Value, json};
use towline_client::Listing;
use towline_client::wire::api::{Delivery, Message, Status};
use towline_testkit::GitHub;

use crate::rig::{HOLD, Rig, User, assert_says, refusal};

#[tokio::test]
async fn the_first_check_that_fails_answers_a_send() {
    let github = GitHub::start().await;
    let rig = Rig::with(github.env()).await;
    let id = rig.finish(json!({"task": "task", "repository": "acme/shop"})).await;
    let keyed = Message::new("once", Delivery::Queue).with_key("key");
    let first = rig.send(id, &keyed).await.unwrap().message_id;
    rig.completes(id).await;
    // From here on every check fails, and each request mends the one that refused the last.
    rig.retire(id).await.unwrap();
    github.require_token(Some("private"));
    let rows = rig.rows(id).await.unwrap();
    let route = format!("POST /api/agents/{id}/messages");
    let long = json!({"text": "x".repeat(16_001), "delivery": "now", "clientKey": "key", "unknown": 1});

    assert_says(User::new(rig.url(), "wrong").refused(&route, &long).await, &["401 invalid-token"]);
    assert_says(rig.account("other", json!({})).await.refused(&route, &long).await, &["404 not-found"]);
    assert_says(rig.refused(&route, &long).await, &["400 message-too-long", "16001", "16000"]);
    let invalid = json!({"text": "x", "delivery": "now", "clientKey": "key"});
    assert_says(rig.refused(&route, invalid).await, &["400 invalid-request", "delivery", "steer"]);
    assert_eq!(rig.send(id, &keyed).await.unwrap().message_id, first);
    let good = json!({"text": "x", "delivery": "steer"});
    assert_says(rig.refused(&route, &good).await, &["403 github-sign-in-required"]);
    github.require_token(None);
    assert_says(rig.refused(&route, &good).await, &["409 agent-retired"]);
    assert_eq!(rig.rows(id).await.unwrap(), rows);
}

#[tokio::test]
async fn a_bad_body_leaves_no_row() {
    let rig = Rig::new().await;
    let id = rig.shell("true").await;
    let rows = rig.rows(id).await.unwrap();
    let route = format!("POST /api/agents/{id}/messages");
    let with = |member: &str, value: Value| {
        let mut body = json!({"text": "x", "delivery": "queue"});
        body[member] = value;
        body.to_string()
    };
    let invalid = [
        String::new(),
        "[]".into(),
        r#"{"text":"x"}"#.into(),
        r#"{"text":"x","delivery":"queue"} x"#.into(),
        r#"{"text":"\ud800","delivery":"queue"}"#.into(),
        with("text", json!(" \u{feff}\u{3000}\r\n")),
        with("text", json!(7)),
        with("delivery", json!("Steer")),
        with("clientKey", json!("")),
        with("clientKey", json!("k".repeat(129))),
        with("unknown", json!(1)),
    ];
    for body in invalid {
        assert_says(format!("{body}: {}", rig.refused(&route, &body).await), &["400 invalid-request"]);
    }
    assert_says(rig.refused(&route, with("text", json!("😀".repeat(8_000) + "x"))).await, &["400 message-too-long"]);
    assert_says(rig.refused(&route, " ".repeat((128 << 10) + 1)).await, &["413 request-too-large", "128 KiB"]);
    assert_says(rig.refused(&route.replace("POST", "PUT"), "").await, &["405 method-not-allowed"]);
    assert_says(rig.refused("POST /api/agents/nonsense/messages", with("text", json!("x"))).await, &["404 not-found"]);
    assert_says(rig.refused(&format!("GET /api/agents/{id}/messages?after=3"), "").await, &["400", "cursor"]);
    assert_eq!(rig.rows(id).await.unwrap(), rows);
}

#[tokio::test]
async fn text_up_to_the_bound_reaches_the_model_trimmed_and_otherwise_unchanged() {
    let rig = Rig::new().await;
    let id = rig.finish(json!({"task": "task"})).await;
    for text in ["😀".repeat(8_000), "\u{85}a\0b\r\n</user> '\"\\ \u{202e}\u{85}".into()] {
        let message = rig.queue(id, &format!("\u{feff}\u{a0} {text}\u{2028}\r\n")).await;
        rig.completes(id).await;
        assert_eq!((rig.row(id, message).await.text(), rig.heard().pop().unwrap()), (text.clone(), text));
    }
}

#[tokio::test]
async fn a_starting_agent_is_waited_for_and_then_not_ready() {
    for (wait, accepted) in [("50ms", false), ("1min", true)] {
        let rig = Rig::with([("TOWLINE_READY_WAIT", wait)]).await;
        let id = rig.begin(json!({"task": "task", "upload": true})).await;
        let message = Message::new("early", Delivery::Queue);
        if accepted {
            let empty_tar = futures_util::stream::iter([Ok(vec![0; 1024].into())]);
            let (sent, uploaded) = tokio::join!(rig.send(id, &message), rig.upload(id, empty_tar));
            uploaded.unwrap();
            assert_ne!(sent.unwrap().agent.status, Status::Starting);
            rig.completes(id).await;
            assert_eq!(rig.heard(), ["task", "early"]);
        } else {
            assert_says(refusal(rig.send(id, &message).await), &["agent-not-ready", "try again"]);
            assert_eq!(rig.rows(id).await.unwrap().len(), 1);
        }
    }
}

#[tokio::test]
async fn a_thousand_messages_may_wait_and_no_more() {
    let rig = Rig::new().await;
    let id = rig.begin(json!({"task": HOLD, "model": "shell"})).await;
    rig.says(id, "released").await;
    let mut last = None;
    for _ in 0..1_000 {
        last = Some(rig.queue(id, "true").await);
    }
    assert_says(refusal(rig.send(id, &Message::new("true", Delivery::Steer)).await), &["too-many", "withdraw"]);
    assert_eq!(rig.rows(id).await.unwrap().len(), 1_002);
    rig.withdraw(id, last.unwrap()).await.unwrap();
    rig.queue(id, "true").await;
}

#[tokio::test]
async fn a_bad_start_names_its_fault_and_leaves_no_agent() {
    let rig = Rig::new().await;
    let cases = [
        (json!({"task": " "}), "empty"),
        (json!({"task": "x", "modle": "shell"}), "modle"),
        (json!({"task": "x", "model": "gpt"}), "openai/"),
        (json!({"task": "x", "agent": {"context_tokens": 1}}), "at least 4000"),
        (json!({"task": "x", "memory": 1}), "MiB"),
        (json!({"task": "x", "ref": "main"}), "`repository`"),
        (json!({"task": "x", "repository": "shop"}), "owner/name"),
        (json!({"task": "x", "repository": "/a", "upload": true}), "not both"),
    ];
    for (start, words) in cases {
        assert_says(rig.refused("POST /api/agents", start).await, &["400 invalid-request", words]);
    }
    assert_eq!(rig.agents(&Listing::default()).await.unwrap().agents, []);
}
