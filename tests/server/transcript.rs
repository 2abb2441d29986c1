//! Reading a transcript: its rows, its cursor, held reads and the event stream.

use futures_util::{FutureExt, StreamExt};
use serde_json::json;
use towline_client::wire::api::{Cursor, Delivery, Edit, Message, Status};
use towline_client::{Event, Listing, Transcript};
use towline_testkit::{Gate, Reply, until};

use crate::rig::{Rig, assert_says, soon};

#[tokio::test]
async fn a_message_shows_at_once_and_its_marker_clears_in_place() {
    let rig = Rig::new().await;
    let (id, gate) = rig.busy_agent().await;
    let sent = rig.send(id, &Message::new("next", Delivery::Queue)).await.unwrap();
    let (_, page) = rig.http(&format!("GET /api/agents/{id}/messages"), "").await;
    let parts = json!([{"type": "text", "text": "next"}]);
    let waiting = json!({"id": sent.message_id, "role": "user", "metadata": {"delivery": "queue"}, "parts": parts});
    assert_eq!((&page["messages"][2], &page["status"]), (&waiting, &json!("running")));
    assert_eq!(rig.agents(&Listing::default()).await.unwrap().agents[0], sent.agent);
    assert_eq!(sent.agent.status, Status::Running);

    let before: Cursor = page["cursor"].as_str().unwrap().parse().unwrap();
    let mut events = rig.events(id, before).await.unwrap();
    gate.open();
    // No other status shows between the two turns.
    while !matches!(soon(events.next()).await.unwrap().unwrap(), Event::Status(agent) if !agent.status.is_active()) {}
    assert_eq!(rig.heard(), ["task", "next"]);
    let page = rig.page(id, before).await.unwrap();
    assert!(page.cursor.revision > before.revision && page.cursor.sequence == before.sequence + 1, "{page:?}");
    assert!(page.messages.iter().all(|row| row.text() != "task"), "{page:?}");
    let taken = page.messages.iter().find(|row| row.id == sent.message_id).unwrap();
    assert_eq!(json!(taken.metadata), json!({"position": 3, "turnId": rig.idle(id).await.turn_id, "checkpoint": 1}));
    assert_eq!(rig.page(id, page.cursor).await.unwrap().messages, []);
}

#[tokio::test]
async fn an_empty_read_is_held_until_a_commit() {
    let rig = Rig::new().await;
    let (id, _gate) = rig.busy_agent().await;
    let cursor = rig.page(id, Cursor::default()).await.unwrap().cursor;
    let mut held = rig.page(id, cursor).boxed_local();
    // Other requests come and go meanwhile.
    for _ in 0..20 {
        assert!((&mut held).now_or_never().is_none());
        rig.agent(id).await.unwrap();
    }
    let message = rig.queue(id, "wake up").await;
    assert_eq!(held.await.unwrap().messages.iter().map(|row| row.id).collect::<Vec<_>>(), [message]);
}

#[tokio::test]
async fn a_reader_that_follows_the_cursor_ends_with_what_a_fresh_read_gives() {
    let rig = Rig::new().await;
    let (id, _gate) = rig.busy_agent().await;
    let mut messages = Vec::new();
    for number in 0..230 {
        messages.push(rig.queue(id, &number.to_string()).await);
    }
    let mut copy = Transcript::default();
    let mut cursor = Cursor::default();
    let mut read = async || {
        let page = rig.page(id, cursor).await.unwrap();
        let seen = (page.messages.len(), page.has_more);
        page.messages.into_iter().for_each(|row| copy.apply(Event::Row(row)));
        cursor = page.cursor;
        seen
    };
    assert_eq!(read().await, (200, true));
    rig.edit(id, messages[3], &Edit::default().text("edited")).await.unwrap();
    assert_eq!(read().await, (33, false));
    // One commit that changes more rows than a page holds.
    rig.stop(id).await.unwrap();
    assert_eq!(read().await, (200, true));
    rig.withdraw(id, messages[0]).await.unwrap();
    while read().await.1 {}
    assert_eq!(copy.rows(), rig.rows(id).await.unwrap());
}

#[tokio::test]
async fn a_stream_that_drops_after_every_event_misses_nothing_and_repeats_nothing() {
    let rig = Rig::new().await;
    (0..3).for_each(|step| rig.model.script(Reply::new().text("Step").bash(format!("echo {step}"))));
    let id = rig.begin(json!({"task": "task"})).await;
    let mut copy = Transcript::default();
    let mut cursor = Cursor::default();
    while copy.agent().is_none_or(|agent| agent.status.is_active()) {
        let mut events = rig.events(id, cursor).await.unwrap();
        while events.cursor() == cursor && copy.agent().is_none_or(|agent| agent.status.is_active()) {
            let event = soon(events.next()).await.unwrap().unwrap();
            assert!(!matches!(&event, Event::Row(row) if copy.row(row.id) == Some(row)), "{event:?} came twice");
            copy.apply(event);
        }
        assert!(events.cursor().revision >= cursor.revision && events.cursor().sequence >= cursor.sequence);
        cursor = events.cursor();
    }
    assert_eq!(copy.rows(), rig.rows(id).await.unwrap());

    rig.queue(id, "later").await;
    let resume = rig.request(&format!("GET /api/agents/{id}/events")).header("Last-Event-ID", cursor.to_string());
    let mut response = resume.send().await.unwrap();
    let mut text = String::new();
    while !text.contains("event: status") {
        text += str::from_utf8(&soon(response.chunk()).await.unwrap().unwrap()).unwrap();
    }
    assert!(text.contains("later") && !text.contains("Step"), "{text}");
}

#[tokio::test]
async fn streamed_text_comes_as_deltas_is_committed_in_a_stall_and_stays_after_a_stop() {
    let rig = Rig::new().await;
    let first = Gate::new();
    let more = Gate::new();
    let _stall = rig.stall_after(Reply::new().pause(&first).text("a😀").pause(&more).text("b"));
    let id = rig.begin(json!({"task": "task"})).await;
    first.reached().await;
    let mut events = rig.events(id, Cursor::default()).await.unwrap();
    while !matches!(soon(events.next()).await.unwrap().unwrap(), Event::Status(_)) {}
    // A checkpoint may complete at any time, which a status announces.
    let mut events = events.filter(|event| std::future::ready(!matches!(event, Ok(Event::Status(_)))));
    first.open();
    assert!(matches!(soon(events.next()).await, Some(Ok(Event::Row(row))) if row.text() == "a😀"));
    more.open();
    let Event::Delta(delta) = soon(events.next()).await.unwrap().unwrap() else { panic!("no delta") };
    assert_eq!((delta.part, delta.offset, delta.text.as_str()), (1, 3, "b"));
    until("the commit", async || (rig.row(id, delta.row_id).await.text() == "a😀b").then_some(())).await;
    rig.stop(id).await.unwrap();
    assert_says(json!(rig.row(id, delta.row_id).await), &[r#""text":"a😀b","state":"done""#, "stopped"]);
}

#[tokio::test]
async fn a_long_turn_is_cut_into_rows_of_twenty_steps() {
    let rig = Rig::new().await;
    let id = rig.shell(&"true\n".repeat(45)).await;
    let rows = rig.rows(id).await.unwrap();
    // A step is its start and its call.
    assert_eq!(rows[1..].iter().map(|row| row.parts.len() / 2).collect::<Vec<_>>(), [20, 20, 5]);
    assert!(rows.iter().all(|row| row.metadata.turn_id == rows[0].metadata.turn_id));
}

#[tokio::test]
async fn agents_are_listed_newest_first_in_pages_and_a_key_starts_only_one() {
    let rig = Rig::new().await;
    let start = |key: &str| json!({"task": "title\nand more", "upload": true, "idempotencyKey": key});
    let ids = [rig.begin(start("a")).await, rig.begin(start("b")).await, rig.begin(start("c")).await];
    let (status, again) = rig.http("POST /api/agents", start("a")).await;
    assert_eq!((status, &again["agent"]["id"], &again["agent"]["title"]), (200, &json!(ids[0]), &json!("title")));
    let first = rig.agents(&Listing::default().limit(2)).await.unwrap();
    let second = rig.agents(&Listing::default().limit(2).after(first.next.unwrap())).await.unwrap();
    assert!(first.agents.iter().chain(&second.agents).map(|agent| agent.id).eq(ids.into_iter().rev()));
    assert_eq!(second.next, None);
}
