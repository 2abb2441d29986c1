//! Any replica takes any request. On the embedded runtime, an agent stays with the replica that has its files.

use futures_util::StreamExt;
use serde_json::json;
use towline_client::Event;
use towline_client::wire::api::{Cursor, Delivery, Edit, Message, Status};
use towline_testkit::{Gate, Reply, Sleeper, until};

use crate::Pair;
use crate::rig::{Inside, User, assert_says, failure, refusal, soon};

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn messages_held_reads_and_live_text_go_through_the_other_replica() {
    let pair = Pair::on(None).await;
    let owner = pair.user(0);
    let other = pair.user(1);
    let gates = [(); 3].map(|()| Gate::new());
    pair.model.script(Reply::new().pause(&gates[0]).text("One").pause(&gates[1]).text(" two").pause(&gates[2]));
    let id = owner.begin(json!({"task": "task"})).await;
    gates[0].reached().await;
    let mut events = other.events(id, Cursor::default()).await.unwrap();
    let cursor = other.page(id, Cursor::default()).await.unwrap().cursor;
    let (held, ()) = tokio::join!(other.page(id, cursor), async { gates[0].open() });
    assert_eq!(held.unwrap().messages[0].text(), "One");
    while !matches!(soon(events.next()).await.unwrap().unwrap(), Event::Row(row) if row.text() == "One") {}
    gates[1].open();
    while !matches!(soon(events.next()).await.unwrap().unwrap(), Event::Delta(delta) if delta.text == " two") {}

    let edited = other.queue(id, "draft").await;
    other.edit(id, edited, &Edit::default().text("final").delivery(Delivery::Steer)).await.unwrap();
    other.withdraw(id, other.queue(id, "regretted").await).await.unwrap();
    assert_says(other.refused(&format!("POST /api/agents/{id}/messages"), "{").await, &["400 invalid-request"]);
    gates[2].open();
    other.completes(id).await;
    assert_eq!(other.conversation(id).await, ["1> task", "1< One two", "1> final", "1< ok"]);
    other.erase(id).await.unwrap();
    assert_says(refusal(owner.agent(id).await), &["not-found"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_attach_reaches_an_agent_or_a_container_on_the_other_replica() {
    let pair = Pair::on(None).await;
    let owner = pair.user(0);
    let other = pair.user(1);
    let id = owner.shell("true").await;
    let container = owner.container(json!({})).await.unwrap();
    for name in [id.to_string(), container.id().into()] {
        let attached = other.attach(name).await.unwrap();
        let bulk = vec![b'x'; 9 << 20];
        attached.put("/tmp/bulk", bulk.clone()).await.unwrap();
        assert!(attached.get("/tmp/bulk").await.unwrap() == bulk);
        assert_eq!(attached.sh("echo made | tee file").await, "made\n");
        soon(attached.stop()).await;
    }
    assert_says(other.patch(id).await, &["+made"]);
    let attached = other.attach(container.id()).await.unwrap();
    container.stop().await;
    soon(attached.ended()).await;
    assert_says(failure(other.attach(container.id()).await.map(drop)), &["not-found"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn accounts_and_sign_in_links_hold_on_every_replica() {
    let pair = Pair::on(None).await;
    let (_, made) = pair.user(0).http("POST /api/accounts", json!({"name": "a", "grants": {"host": true}})).await;
    let [here, there] = [0, 1].map(|replica| User::new(pair.servers[replica].url(), made["token"].as_str().unwrap()));
    let sleeper = Sleeper::unique();
    let id = here.begin(json!({"task": sleeper.command(), "model": "shell"})).await;
    sleeper.started().await;
    there.queue(id, "true").await;
    assert_says(failure(there.attach(pair.user(0).shell("true").await).await.map(drop)), &["not-found"]);
    let forged = User::new(pair.servers[0].url(), ".00000000-0000-0000-0000-000000000000");
    assert_says(refusal(forged.agent(id).await), &["invalid-token"]);

    let (_, link) = pair.user(0).http("POST /console/links", "").await;
    let code = link["path"].as_str().unwrap().split_once('=').unwrap().1;
    let browser = towline_testkit::Browser::sign_in("https://towline.test", there.url(), code).await.unwrap();
    let page = User::new(here.url(), &browser.ticket(there.url()).await.unwrap());
    let events = page.request(&format!("GET /api/agents/{}/events", pair.user(1).shell("true").await));
    let events = events.send().await.unwrap().error_for_status().unwrap();
    pair.user(1).end_sessions().await.unwrap();
    soon(events.text()).await.unwrap();
    assert!(browser.ticket(here.url()).await.is_none());

    let keys = [0, 1].map(|replica| std::fs::read(pair.servers[replica].data().join("keys")).unwrap());
    assert_eq!(keys[0], keys[1]);

    let socket = here.attach(id).await.unwrap();
    assert_eq!(
        pair.user(1).http(&format!("DELETE /api/accounts/{}", made["account"]["id"].as_str().unwrap()), "").await.0,
        204
    );
    tokio::join!(sleeper.ended(), soon(socket.ended()));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_agent_whose_replica_is_down_can_be_read_and_waits_for_it() {
    let mut pair = Pair::on(None).await;
    let other = pair.user(1);
    let sleeper = Sleeper::unique();
    let id =
        pair.user(0).begin(json!({"task": format!("echo kept > file; {}", sleeper.command()), "model": "shell"})).await;
    sleeper.started().await;
    other.queue(id, "cat file").await;
    pair.servers[0].kill();
    pair.counts(1, 1).await;
    assert_says(refusal(other.send(id, &Message::new("no", Delivery::Queue)).await), &["unavailable", "not running"]);
    assert_eq!((other.agent(id).await.unwrap().status, other.rows(id).await.unwrap().len()), (Status::Running, 3));

    // This reader is fed by notifications, since it began while the agent had no owner.
    tokio::join!(other.completes(id), pair.servers[0].restart());
    assert_eq!(other.results(id).await.pop().unwrap(), "kept\n");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_erasure_whose_owner_never_answers_has_succeeded_if_the_agent_is_gone() {
    let mut pair = Pair::on(None).await;
    let other = pair.user(1);
    let sleeper = Sleeper::unique();
    let id = pair.user(0).begin(json!({"task": sleeper.command(), "model": "shell"})).await;
    sleeper.started().await;
    // The owner removes the agent's record, and then waits here.
    pair.postgres.sql(
        "CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(5); RETURN NULL; END';
         CREATE TRIGGER stall BEFORE DELETE ON erasures EXECUTE FUNCTION stall()",
    );
    let kill = async {
        until("the record to go", async || other.agent(id).await.err()).await;
        pair.servers[0].kill();
    };
    tokio::join!(other.erase(id), kill).0.unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_sandbox_that_outlives_a_failed_commit_still_gets_checkpoints() {
    let pair = Pair::on(None).await;
    let owner = pair.user(0);
    let id = owner.shell("true").await;
    pair.postgres.sql(
        "CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''no''; END';
         CREATE TRIGGER fail BEFORE UPDATE OF standing ON agents EXECUTE FUNCTION fail()",
    );
    assert_says(refusal(owner.send(id, &Message::new("true", Delivery::Queue)).await), &["unavailable"]);
    pair.postgres.sql("DROP TRIGGER fail ON agents");
    owner.queue(id, "echo kept > file").await;
    owner.completes(id).await;
    let checkpoints = owner.checkpoints(id).await.unwrap();
    assert!(checkpoints.iter().any(|it| it.label.contains("echo kept") && it.changed_files == 1), "{checkpoints:#?}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_reader_that_hears_no_notification_is_only_late() {
    let mut pair = Pair::on(None).await;
    let other = pair.user(1);
    let sleeper = Sleeper::unique();
    let id = pair.user(0).begin(json!({"task": sleeper.command(), "model": "shell"})).await;
    sleeper.started().await;
    pair.servers[0].kill();
    pair.postgres.sql("ALTER FUNCTION pg_notify RENAME TO pg_silence");
    let mut events = other.events(id, Cursor::default()).await.unwrap();
    pair.servers[0].restart().await;
    while !matches!(soon(events.next()).await.unwrap().unwrap(), Event::Status(agent) if !agent.status.is_active()) {}
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn either_replica_rewinds_and_forks() {
    crate::checkpoints::either_replica_rewinds_and_forks(None).await;
}
