//! Accounts: what one sees of another, what grants allow, and what a revocation ends.

use futures_util::StreamExt;
use serde_json::{Value, json};
use towline_client::Listing;
use towline_client::wire::api::{Cursor, FailureReason};
use towline_testkit::{Reply, Sleeper};

use crate::openapi::routes;
use crate::rig::{Rig, User, Wire, assert_says, failure, refusal, soon};

#[tokio::test]
async fn on_every_route_another_accounts_agent_reads_as_an_unknown_one() {
    let rig = Rig::new().await;
    let ann = rig.account("ann", json!({"host": true})).await;
    let bob = rig.account("bob", json!({"host": true})).await;
    let start = json!({"task": "true", "model": "shell", "idempotencyKey": "the same"});
    let id = ann.finish(start.clone()).await;
    let container = ann.container(json!({})).await.unwrap();
    let id_text = id.to_string();
    let unknown = "00000000-0000-4000-8000-000000000001";
    let before = (ann.agent(id).await.unwrap(), ann.rows(id).await.unwrap());
    for other in [&bob, &rig] {
        for route in routes(&id_text).iter().filter(|route| route.contains("/api/agents/")) {
            let said = other.refused(route, "{}").await;
            assert_says(format!("{route}: {said}"), &["404 not-found"]);
            assert_eq!(said, other.refused(&route.replace(&id_text, unknown), "{}").await);
        }
        for joinable in [&id_text, container.id()] {
            assert_eq!(failure(other.attach(joinable).await), failure(other.attach(unknown).await));
        }
        assert_eq!(other.agents(&Listing::default()).await.unwrap().agents, []);
    }
    let own = bob.finish(start).await;
    assert_says(refusal(bob.withdraw(own, before.1[0].id).await), &["not-found"]);
    assert_eq!((ann.agent(id).await.unwrap(), ann.rows(id).await.unwrap()), before);
}

#[tokio::test]
async fn an_account_has_only_what_it_is_granted() {
    let rig = Rig::new().await;
    let plain = rig.account("plain", json!({})).await;
    assert_says(plain.refused("POST /api/agents", json!({"task": "x"})).await, &["403 forbidden", "`host`"]);
    assert_says(failure(plain.container(json!({})).await), &["forbidden", "`host`"]);
    let account = rig.accounts().await.unwrap()[0].id;
    for (route, body) in [
        ("GET /api/accounts", Value::Null),
        ("POST /api/accounts", json!({"name": "mine"})),
        (&format!("DELETE /api/accounts/{account}"), Value::Null),
        ("PUT /api/server/variables", json!({"variables": {}})),
        ("GET /api/server/chatgpt", Value::Null),
        ("POST /api/server/chatgpt/attempts", json!({"port": 1455})),
        ("PUT /api/server/chatgpt", json!({"ticket": "", "query": ""})),
        ("DELETE /api/server/chatgpt", Value::Null),
    ] {
        assert_says(plain.refused(route, body).await, &["403 forbidden", "owner"]);
    }
    assert!(plain.server().await.unwrap().lent.is_empty());

    let grants = json!({"host": true, "models": ["anthropic/small-*"], "memory": 1 << 29, "disk": 1 << 29});
    let granted = rig.account("granted", grants).await;
    for (member, value, words) in [
        ("model", json!("anthropic/large-1"), "anthropic/large-1"),
        ("memory", json!(1 << 30), "memory"),
        ("disk", json!(1 << 30), "disk"),
        ("repository", json!("/a/path"), "owner"),
    ] {
        let mut start = json!({"task": "x", "model": "anthropic/small-1"});
        start[member] = value;
        assert_says(granted.refused("POST /api/agents", start).await, &["403 forbidden", words]);
    }
    granted.finish(json!({"task": "x", "model": "anthropic/small-1"})).await;
}

#[tokio::test]
async fn live_sandboxes_and_the_days_tokens_are_counted_for_each_account() {
    let rig = Rig::new().await;
    let user = rig.account("user", json!({"host": true, "sandboxes": 1, "tokensPerDay": 100})).await;
    let container = user.container(json!({})).await.unwrap();
    assert_says(user.refused("POST /api/agents", json!({"task": "x"})).await, &["429 too-many"]);
    assert_says(failure(user.container(json!({})).await), &["too-many"]);
    rig.shell("true").await;
    soon(container.stop()).await;

    rig.model.otherwise(|_| Reply::new().bash("true").usage(90, 10));
    let id = user.begin(json!({"task": "task"})).await;
    assert_says(user.fails(id, FailureReason::Budget).await, &["100 tokens", "midnight"]);
    // The second call is for a midnight that passed meanwhile.
    assert!(rig.model.answered() <= 2);
}

#[tokio::test]
async fn a_token_is_not_stored_and_its_revocation_ends_all_that_the_account_has_open() {
    let mut rig = Rig::new().await;
    let user = rig.account("user", json!({"host": true})).await;
    let sleeper = Sleeper::unique();
    let id = user.begin(json!({"task": sleeper.command(), "model": "shell"})).await;
    sleeper.started().await;
    let events = user.events(id, Cursor::default()).await.unwrap();
    let mut wire = Wire::new(&user).await;
    wire.run(1, json!({})).await;
    for entry in std::fs::read_dir(rig.server.data()).unwrap() {
        let bytes = std::fs::read(entry.unwrap().path()).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&bytes).contains(&user.token));
    }

    rig.delete_account(rig.accounts().await.unwrap()[0].id).await.unwrap();
    assert!(!sleeper.is_running());
    soon(events.count()).await;
    while wire.next().await.is_some() {}
    assert_says(refusal(user.connect().await), &["invalid-token"]);
    rig.server.kill();
    rig.restart().await;
    assert_says(refusal(User::new(rig.url(), &user.token).agent(id).await), &["invalid-token"]);
    assert_eq!(rig.accounts().await.unwrap(), []);
}
