//! Editing, withdrawing and repeating a message; stopping, resuming, retiring and erasing an agent.

use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt};
use serde_json::json;
use towline_client::wire::api::{Cursor, Delivery, Edit, FailureReason, Fate, Message, Status};
use towline_testkit::{Gate, Reply, Sleeper, until};

use crate::rig::{Inside, Rig, assert_says, failure, refusal, soon};

#[tokio::test]
async fn a_waiting_message_can_be_edited_or_withdrawn_and_a_taken_one_cannot() {
    let rig = Rig::new().await;
    let (id, gate) = rig.busy_agent().await;
    let edited = rig.queue(id, "draft").await;
    let withdrawn = rig.steer(id, "mistake").await;
    rig.queue(id, "last").await;
    let edit = Edit::default().text(" final ");
    rig.edit(id, edited, &edit).await.unwrap();
    assert_says(refusal(rig.edit(id, edited, &Edit::default().text("x".repeat(16_001))).await), &["message-too-long"]);
    for _ in 0..2 {
        rig.withdraw(id, withdrawn).await.unwrap();
    }
    gate.open();
    rig.completes(id).await;
    assert_eq!(rig.heard(), ["task", "final", "last"]);
    let row = rig.row(id, withdrawn).await;
    assert_eq!((row.text(), json!(row.metadata)), ("mistake".into(), json!({"fate": "withdrawn"})));
    for late in
        [rig.edit(id, edited, &edit).await, rig.withdraw(id, edited).await, rig.edit(id, withdrawn, &edit).await]
    {
        assert_says(refusal(late), &["message-settled"]);
    }
    assert_says(refusal(rig.withdraw(id, rig.rows(id).await.unwrap()[1].id).await), &["not-found"]);
}

#[tokio::test]
async fn making_a_queued_message_a_steer_sends_it_now() {
    let rig = Rig::new().await;
    let gate = rig.stall_after(Reply::new());
    let id = rig.begin(json!({"task": "task"})).await;
    gate.reached().await;
    rig.queue(id, "later").await;
    let urgent = rig.queue(id, "now").await;
    rig.edit(id, urgent, &Edit::default().delivery(Delivery::Steer)).await.unwrap();
    rig.completes(id).await;
    assert_eq!(rig.conversation(id).await, ["1> task", "1> now", "1< ok", "2> later", "2< ok"]);
}

#[tokio::test]
async fn an_edit_that_races_the_delivery_wins_wholly_or_is_refused() {
    let rig = Rig::new().await;
    let id = rig.finish(json!({"task": "task"})).await;
    for round in 0..12 {
        let message = rig.queue(id, "old").await;
        for _ in 0..round % 4 {
            rig.agent(id).await.unwrap();
        }
        let edited = rig.edit(id, message, &Edit::default().text("new")).await;
        let expected = if edited.is_ok() { "new" } else { "old" };
        assert!(edited.is_ok() || refusal(edited).starts_with("message-settled"));
        rig.completes(id).await;
        assert_eq!([rig.heard().pop().unwrap(), rig.row(id, message).await.text()], [expected; 2]);
    }
}

#[tokio::test]
async fn sends_with_one_key_make_one_message_in_each_agent() {
    let rig = Rig::new().await;
    let message = Message::new("echo once", Delivery::Queue).with_key("k".repeat(128));
    for _ in 0..2 {
        let id = rig.shell("true").await;
        let sent = join_all((0..8).map(async |_| rig.send(id, &message).await.unwrap().message_id)).await;
        rig.completes(id).await;
        let other_words = Message::new("echo twice", Delivery::Steer).with_key("k".repeat(128));
        assert_eq!(sent, [rig.send(id, &other_words).await.unwrap().message_id; 8]);
        rig.completes(id).await;
        assert_eq!(rig.results(id).await, ["", "once\n"]);
    }
}

#[tokio::test]
async fn a_stop_during_the_first_of_three_calls_answers_all_three() {
    let rig = Rig::new().await;
    let sleeper = Sleeper::unique();
    for model in ["openai/scripted", "anthropic/scripted"] {
        let first = format!("echo so far; setsid {} & wait", sleeper.command());
        rig.model.script(Reply::new().bash(first).bash("touch second").bash("touch third"));
        let id = rig.begin(json!({"task": "task", "model": model})).await;
        sleeper.started().await;
        assert_eq!(rig.stop(id).await.unwrap().status, Status::Cancelled);
        assert!(!sleeper.is_running());
        rig.queue(id, "new").await;
        rig.completes(id).await;
        let results = rig.model.requests().pop().unwrap().tool_results();
        assert_eq!(results.len(), 3);
        assert_says(results.concat(), &["so far", "interrupted", "never started", "never started"]);
        assert_eq!(rig.patch(id).await, "");
    }
}

#[tokio::test]
async fn nothing_that_a_stopped_stream_sends_later_is_recorded() {
    let rig = Rig::new().await;
    let old = Gate::new();
    rig.model.script(Reply::new().text("Working").pause(&old).text("LATE").bash("touch LATE"));
    let new = rig.stall_after(Reply::new().text("Afresh"));
    let id = rig.begin(json!({"task": "task"})).await;
    rig.says(id, "Working").await;
    rig.stop(id).await.unwrap();
    rig.queue(id, "next").await;
    old.abandoned().await;
    new.reached().await;
    old.open();
    new.open();
    rig.completes(id).await;
    assert_eq!(rig.conversation(id).await, ["1> task", "1< Working", "2> next", "2< Afresh"]);
}

#[tokio::test]
async fn resume_puts_back_what_a_stop_missed_or_else_carries_the_turn_on() {
    let rig = Rig::new().await;
    let (id, _gate) = rig.busy_agent().await;
    let turn = rig.stop(id).await.unwrap().turn_id;
    let _gate = rig.stall_after(Reply::new().text("Carrying on"));
    assert_eq!(rig.resume(id).await.unwrap().turn_id, turn);
    rig.says(id, "Carrying on").await;

    let missed = [rig.queue(id, "one").await, rig.queue(id, "two").await, rig.queue(id, "three").await];
    rig.stop(id).await.unwrap();
    for message in missed {
        assert_eq!(json!(rig.row(id, message).await.metadata), json!({"fate": "missed"}));
    }
    rig.edit(id, missed[0], &Edit::default().text("edited")).await.unwrap();
    rig.withdraw(id, missed[1]).await.unwrap();
    assert_eq!(rig.resume(id).await.unwrap().status, Status::Running);
    rig.completes(id).await;
    assert_eq!(rig.conversation(id).await[3..], ["2> edited", "2< ok", "3> three", "3< ok"]);
    for idle in [rig.resume(id).await, rig.stop(id).await] {
        assert_eq!(idle.unwrap().status, Status::Completed);
    }
}

#[tokio::test]
async fn a_stop_cuts_the_set_up_short_and_the_next_message_begins_it_again() {
    let rig = Rig::new().await;
    let sleeper = Sleeper::unique();
    let setup = format!("touch half; {}", sleeper.command());
    let id = rig.begin(json!({"task": "task", "setup": setup})).await;
    sleeper.started().await;
    let stopped = rig.stop(id).await.unwrap();
    assert_eq!((stopped.status, stopped.retired), (Status::Cancelled, false));
    sleeper.ended().await;
    rig.resume(id).await.unwrap();
    sleeper.started().await;
    assert_eq!(rig.model.answered(), 0);
}

#[tokio::test]
async fn a_message_to_a_starting_agent_shares_the_fate_of_the_task() {
    let rig = Rig::with([("TOWLINE_READY_WAIT", "1min")]).await;
    let id = rig.begin(json!({"task": "task", "upload": true})).await;
    let after_task = |text, delivery| {
        let mut message = Message::new(text, delivery).with_key(text);
        message.follows_task = true;
        message
    };
    let early = rig.send(id, &after_task("early", Delivery::Steer)).await.unwrap();
    assert_eq!((early.agent.status, early.cursor.unwrap().sequence), (Status::Starting, 2));
    assert_eq!(json!(rig.row(id, early.message_id).await.metadata), json!({"delivery": "steer", "clientKey": "early"}));

    let plain = Message::new("held", Delivery::Queue);
    let mut held = rig.send(id, &plain).boxed_local();
    // Other requests come and go while the server holds it.
    for _ in 0..20 {
        tokio::select! {
            biased;
            sent = &mut held => panic!("it was not held: {sent:?}"),
            agent = rig.agent(id) => assert_eq!(agent.unwrap().resumable, None),
        }
    }
    rig.stop(id).await.unwrap();
    assert_eq!(held.await.unwrap().agent.status, Status::Cancelled);
    let late = rig.send(id, &after_task("late", Delivery::Queue)).await.unwrap();
    assert_eq!((late.agent.status, late.agent.resumable), (Status::Cancelled, Some(4)));

    rig.resume(id).await.unwrap();
    rig.upload(id, futures_util::stream::iter([Ok(vec![0; 1024].into())])).await.unwrap();
    rig.completes(id).await;
    let conversation = ["1> task", "1> early", "1< ok", "2> held", "2< ok", "3> late", "3< ok"];
    assert_eq!(rig.conversation(id).await, conversation);
}

#[tokio::test]
async fn the_tail_has_an_old_missed_message_that_resume_leaves_alone() {
    let rig = Rig::new().await;
    let (id, _gate) = rig.busy_agent().await;
    let old = rig.queue(id, "old").await;
    assert_eq!(rig.stop(id).await.unwrap().resumable, Some(1));
    let gate = rig.stall_after(Reply::new().text("Again"));
    rig.queue(id, "next").await;
    gate.reached().await;
    for _ in 0..50 {
        rig.withdraw(id, rig.queue(id, "filler").await).await.unwrap();
    }
    let new = rig.queue(id, "new").await;
    assert_eq!(rig.stop(id).await.unwrap().resumable, Some(1));

    let (_, tail) = rig.http(&format!("GET /api/agents/{id}/tail"), "").await;
    let rows = tail["messages"].as_array().unwrap();
    let missed = rows.iter().filter(|row| row["metadata"]["fate"] == "missed").map(|row| &row["id"]);
    assert_eq!(json!(Vec::from_iter(missed)), json!([old, new]));
    assert_eq!(rig.resume(id).await.unwrap().resumable, None);
    rig.completes(id).await;
    assert_eq!(rig.row(id, old).await.metadata.fate, Some(Fate::Missed));
}

#[tokio::test]
async fn a_set_up_that_fails_shows_its_output_and_can_be_looked_into_mended_and_resumed() {
    let mut rig = Rig::new().await;
    let setup = "echo try >> tries; test -e compiler || { echo no compiler; exit 4; }";
    let id = rig.begin(json!({"task": "task", "setup": setup})).await;
    assert_says(rig.fails(id, FailureReason::Sandbox).await, &["exited with 4", "no compiler"]);
    rig.server.kill();
    rig.restart().await;
    let inside = rig.attach(id).await.unwrap();
    assert_eq!(inside.get("/workspace/tries").await.unwrap(), "try\n");
    inside.put("/workspace/compiler", "").await.unwrap();

    assert!(!rig.resume(id).await.unwrap().retired);
    rig.completes(id).await;
    assert_eq!(rig.heard(), ["task"]);
    assert_eq!(inside.get("/workspace/tries").await.unwrap(), "try\ntry\n");
}

#[tokio::test]
async fn retiring_keeps_the_transcript_and_the_work_and_erasing_keeps_nothing() {
    let rig = Rig::new().await;
    let sleeper = Sleeper::unique();
    let task = format!("echo work > marker; {}", sleeper.command());
    let id = rig.begin(json!({"task": task, "model": "shell"})).await;
    sleeper.started().await;
    let attached = rig.attach(id).await.unwrap();
    let waiting = rig.queue(id, "never").await;
    let retired = rig.retire(id).await.unwrap();
    assert!(retired.retired && retired.status == Status::Cancelled && !sleeper.is_running());
    soon(attached.ended()).await;
    assert_eq!(rig.row(id, waiting).await.metadata.fate, Some(Fate::Missed));
    assert_says(rig.patch(id).await, &["b/marker", "+work"]);
    assert_says(failure(rig.attach(id).await), &["agent-retired"]);
    assert!(rig.keeps_file("marker"));

    let events = rig.events(id, Cursor::default()).await.unwrap();
    rig.erase(id).await.unwrap();
    soon(events.count()).await;
    assert_says(refusal(rig.rows(id).await), &["not-found"]);
    until("the files to go", async || (!rig.keeps_file("marker")).then_some(())).await;
}

#[tokio::test]
async fn erasing_an_agent_at_work_ends_its_command() {
    let rig = Rig::new().await;
    let sleeper = Sleeper::unique();
    let id = rig.begin(json!({"task": sleeper.command(), "model": "shell"})).await;
    sleeper.started().await;
    rig.erase(id).await.unwrap();
    assert!(!sleeper.is_running());
    assert_says(refusal(rig.erase(id).await), &["not-found"]);
}
