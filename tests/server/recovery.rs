//! The server is killed or stopped, and its agents go on with no help from a client.

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::future::join_all;
use serde_json::json;
use tokio::sync::watch;
use towline_client::wire::api::{AgentId, Delivery, FailureReason, Message, Role, RowId};
use towline_testkit::{Gate, GitHub, Reply, Sleeper, until};

use crate::rig::{Inside, Rig, User, assert_says, soon};

#[tokio::test]
async fn a_command_that_a_restart_cut_is_not_run_again_and_the_queue_goes_on() {
    for (killed, outcome) in [(true, "outcome is unknown"), (false, "so far\n[interrupted")] {
        let (mut rig, sleeper) = (Rig::new().await, Sleeper::unique());
        let long = format!("echo so far | tee -a ran; {}", sleeper.command());
        rig.model.script(Reply::new().bash(long).bash("echo second >> ran"));
        rig.model.script(Reply::new().bash("cat ran"));
        let id = rig.begin(json!({"task": "task"})).await;
        sleeper.started().await;
        let message = Message::new("queued", Delivery::Queue).with_key("key");
        let sent = rig.send(id, &message).await.unwrap().message_id;
        if killed {
            rig.server.kill();
        } else {
            assert!(rig.server.stop());
        }
        sleeper.ended().await;
        rig.restart().await;

        let heard = rig.model.request(3).await;
        assert_says(heard.user_text(), &["task", "restarted", "\nqueued"]);
        assert_says(heard.tool_results()[..2].concat(), &[outcome, "never started"]);
        assert_eq!(heard.tool_results()[2], "so far\n");
        assert_eq!(rig.send(id, &message).await.unwrap().message_id, sent);
        rig.completes(id).await;
        assert_eq!(rig.conversation(id).await, ["1> task", "1< ok", "2> queued", "2< ok"]);
    }
}

#[tokio::test]
async fn reasoning_and_signatures_go_back_after_a_restart_as_they_came() {
    let mut rig = Rig::new().await;
    for model in ["anthropic/scripted", "openai/scripted"] {
        rig.model.script(Reply::new().reasoning(" I\0 think\n😀 ", "sig/+=").bash("true"));
        let gate = rig.stall_after(Reply::new());
        let id = rig.begin(json!({"task": "task", "model": model})).await;
        gate.reached().await;
        rig.server.kill();
        rig.restart().await;
        rig.completes(id).await;
        let requests = rig.model.requests();
        let [before, after] = requests.last_chunk().unwrap().each_ref().map(|request| {
            request.body["messages"].as_array().unwrap().iter().find(|message| message["role"] == "assistant").unwrap()
        });
        assert_eq!(before, after);
        assert_says(after, &[r#"" I\u0000 think\n😀 ""#, r#""sig/+=""#]);
    }
}

#[tokio::test]
async fn a_first_start_that_a_kill_cut_is_begun_again_and_run_containers_are_cleaned_up() {
    let (github, gate) = (GitHub::start().await, Gate::new());
    let mut rig = Rig::with(github.env()).await;
    let container = rig.container(json!({})).await.unwrap();
    container.put("/workspace/marker", "").await.unwrap();
    assert!(rig.keeps_file("marker"));
    // With a token, only the clone asks git.
    rig.set_github_token("token").await.unwrap();
    github.hold_clones(&gate);
    let id = rig.begin(json!({"task": "cat README", "model": "shell", "repository": "acme/shop"})).await;
    gate.reached().await;
    rig.server.kill();
    gate.open();
    rig.restart().await;
    rig.completes(id).await;
    assert_eq!(rig.results(id).await, ["hello\n"]);
    until("the container's files to go", async || (!rig.keeps_file("marker")).then_some(())).await;
}

#[tokio::test]
async fn a_turn_that_is_interrupted_ten_times_at_one_step_fails() {
    let mut rig = Rig::new().await;
    let never = Gate::new();
    rig.model.otherwise(move |_| Reply::new().pause(&never));
    let id = rig.begin(json!({"task": "task"})).await;
    for call in 0..10 {
        rig.model.request(call).await;
        rig.server.kill();
        rig.restart().await;
    }
    assert_says(rig.fails(id, FailureReason::Other).await, &["10 times", "resume"]);
}

const AGENTS: usize = 3;
const KILLS: usize = 8;
const SENDS_BETWEEN_KILLS: usize = 12;

/// Sends until the last server has taken a few, each message again and again until it is acknowledged.
async fn keep_sending(
    id: AgentId,
    seed: u64,
    mut server: watch::Receiver<User>,
    acknowledged: &watch::Sender<usize>,
) -> Vec<(RowId, String)> {
    let (mut random, mut sent) = (fastrand::Rng::with_seed(seed), Vec::new());
    while *acknowledged.borrow() < (KILLS + 1) * SENDS_BETWEEN_KILLS {
        let (delivery, name) = random.choice([(Delivery::Steer, "steer"), (Delivery::Queue, "queue")]).unwrap();
        let text = format!("{name} {}", sent.len());
        let message = Message::new(&text, delivery).with_key(&text);
        let row = loop {
            let user = server.borrow_and_update().clone();
            match user.send(id, &message).await {
                Ok(answer) => break answer.message_id,
                Err(error) => assert!(error.is_transient(), "{error}"),
            }
            soon(server.changed()).await.unwrap();
        };
        sent.push((row, text));
        acknowledged.send_modify(|count| *count += 1);
        // Now and then the agent gets ahead, so that kills also find it in its tools and between its turns.
        if random.u8(..3) == 0 {
            let user = server.borrow().clone();
            while user
                .rows(id)
                .await
                .is_ok_and(|rows| rows.iter().filter(|row| row.metadata.delivery.is_some()).count() > 1)
            {}
        }
    }
    sent
}

#[tokio::test]
async fn every_acknowledged_message_is_delivered_once_and_in_order_however_often_the_server_is_killed() {
    let mut rig = Rig::new().await;
    let calls = AtomicUsize::new(0);
    rig.model.otherwise(move |_| match calls.fetch_add(1, Ordering::Relaxed) {
        call if call % 3 == 0 => Reply::new().text("Running").bash(format!("echo {call} >> ran")),
        _ => Reply::new().text("Done"),
    });
    let ids = join_all((0..AGENTS).map(|_| rig.finish(json!({"task": "task", "setup": "touch ran"})))).await;
    let (server, acknowledged) = (watch::Sender::new(User::clone(&rig)), watch::Sender::new(0));
    let senders =
        join_all(ids.iter().zip(0..).map(|(id, seed)| keep_sending(*id, seed, server.subscribe(), &acknowledged)));
    let killer = async {
        for kill in 1..=KILLS {
            soon(acknowledged.subscribe().wait_for(|count| *count >= kill * SENDS_BETWEEN_KILLS)).await.unwrap();
            rig.server.kill();
            rig.restart().await;
            server.send_replace(User::clone(&rig));
        }
    };
    let (sent, ()) = tokio::join!(senders, killer);

    for (id, sent) in ids.into_iter().zip(sent) {
        rig.completes(id).await;
        let mut rows = rig.rows(id).await.unwrap();
        rows.retain(|row| row.role == Role::User && row.text() != "task");
        assert_eq!(rows.iter().map(|row| (row.id, row.text())).collect::<Vec<_>>(), sent);
        rows.sort_by_key(|row| row.metadata.position.expect("it was delivered"));

        rig.queue(id, &id.to_string()).await;
        rig.completes(id).await;
        let heard = rig
            .model
            .requests()
            .iter()
            .rfind(|heard| heard.last_user_text().ends_with(&id.to_string()))
            .unwrap()
            .user_text();
        let heard: Vec<_> =
            heard.lines().filter(|line| line.starts_with("steer ") || line.starts_with("queue ")).collect();
        assert_eq!(heard, rows.iter().map(|row| row.text()).collect::<Vec<_>>());
        for kind in ["steer ", "queue "] {
            assert!(
                heard.iter().filter_map(|line| line.strip_prefix(kind)?.parse::<u32>().ok()).is_sorted(),
                "{heard:?}"
            );
        }
        let ran = rig.attach(id).await.unwrap().get("/workspace/ran").await.unwrap();
        let mut seen = HashSet::new();
        assert!(str::from_utf8(&ran).unwrap().lines().all(|call| seen.insert(call)), "a call ran twice: {ran:?}");
    }
}
