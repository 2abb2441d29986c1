//! Messages are sent while the server is killed again and again. Variables give the size: see docs/testing.md.

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use futures_util::future::join_all;
use serde_json::json;
use tokio::sync::watch;
use towline_client::wire::api::{AgentId, Cursor, Delivery, Message, Role, RowId};
use towline_testkit::Reply;

use crate::rig::{Inside, Rig, User, soon};

const AGENTS: usize = 3;

/// Each round has new agents, so that the histories stay short and the time grows only with the size.
const KILLS_IN_ROUND: usize = 8;

const LAST_MESSAGE: &str = "that is all";

pub fn size(variable: &str, default: usize) -> usize {
    std::env::var(variable).map_or(default, |size| size.parse().expect(variable))
}

/// Knows which of an agent's messages wait.
#[derive(Default)]
struct Reader {
    cursor: Cursor,
    waiting: HashSet<RowId>,
}

impl Reader {
    /// Or until the server is gone.
    async fn until_one_waits(&mut self, user: User, id: AgentId) {
        while let Ok(page) = user.page(id, self.cursor).await {
            self.cursor = page.cursor;
            for row in page.messages {
                self.waiting.remove(&row.id);
                self.waiting.extend(row.metadata.delivery.map(|_| row.id));
            }
            if self.waiting.len() <= 1 && !page.has_more {
                return;
            }
        }
    }
}

/// Sends each message again and again until it is acknowledged, and ends when `total` have been.
async fn keep_sending(
    id: AgentId,
    mut random: fastrand::Rng,
    mut server: watch::Receiver<User>,
    (acknowledged, total): (&watch::Sender<usize>, usize),
) -> Vec<(RowId, String)> {
    let mut reader = Reader::default();
    let mut sent = Vec::new();
    while *acknowledged.borrow() < total {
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
            soon(reader.until_one_waits(user, id)).await;
        }
    }
    sent
}

/// `heard` is all that the model has from the user when it gets [`LAST_MESSAGE`].
async fn check(rig: &Rig, id: AgentId, sent: &[(RowId, String)], heard: &Mutex<String>) {
    rig.completes(id).await;
    let mut rows = rig.rows(id).await.unwrap();
    rows.retain(|row| row.role == Role::User && row.text() != "task");
    assert_eq!(rows.iter().map(|row| (row.id, row.text())).collect::<Vec<_>>(), sent);
    rows.sort_by_key(|row| row.metadata.position.expect("it was delivered"));

    rig.queue(id, LAST_MESSAGE).await;
    rig.completes(id).await;
    let heard = std::mem::take(&mut *heard.lock().unwrap());
    let heard: Vec<_> = heard.lines().filter(|line| line.starts_with("steer ") || line.starts_with("queue ")).collect();
    assert_eq!(heard, rows.iter().map(|row| row.text()).collect::<Vec<_>>());
    for kind in ["steer ", "queue "] {
        assert!(heard.iter().filter_map(|line| line.strip_prefix(kind)?.parse::<u32>().ok()).is_sorted(), "{heard:?}");
    }
    let ran = rig.attach(id).await.unwrap().get("/workspace/ran").await.unwrap();
    let mut seen = HashSet::new();
    assert!(str::from_utf8(&ran).unwrap().lines().all(|call| seen.insert(call)), "a call ran twice: {ran:?}");
}

#[tokio::test]
async fn every_acknowledged_message_is_delivered_once_and_in_order_however_often_the_server_is_killed() {
    let messages = size("TOWLINE_SOAK_MESSAGES", 96);
    let kills = size("TOWLINE_SOAK_KILLS", 8);
    let mut rig = Rig::new().await;
    let mut random = fastrand::Rng::with_seed(0);
    let between = messages.div_ceil(kills);
    let calls = AtomicUsize::new(0);
    let heard = Arc::new(Mutex::default());
    let last_heard = heard.clone();
    rig.model.forget_requests();
    rig.model.otherwise(move |request| {
        if request.last_user_text().ends_with(LAST_MESSAGE) {
            *last_heard.lock().unwrap() = request.user_text();
        }
        match calls.fetch_add(1, Ordering::Relaxed) {
            call if call % 3 == 0 => Reply::new().text("Running").bash(format!("echo {call} >> ran")),
            _ => Reply::new().text("Done"),
        }
    });
    let mut delivered = 0;
    for done in (0..kills).step_by(KILLS_IN_ROUND) {
        let round = KILLS_IN_ROUND.min(kills - done);
        let ids = join_all((0..AGENTS).map(|_| rig.finish(json!({"task": "task", "setup": "touch ran"})))).await;
        let server = watch::Sender::new(User::clone(&rig));
        let acknowledged = watch::Sender::new(0);
        let count = (&acknowledged, round * between);
        let senders = join_all(ids.iter().map(|id| keep_sending(*id, random.fork(), server.subscribe(), count)));
        let killer = async {
            for kill in 0..round {
                let due = kill * between + between / 2;
                soon(acknowledged.subscribe().wait_for(|count| *count >= due)).await.unwrap();
                rig.server.kill();
                rig.restart().await;
                server.send_replace(User::clone(&rig));
            }
        };
        let (sent, ()) = tokio::join!(senders, killer);
        for (id, sent) in ids.into_iter().zip(sent) {
            check(&rig, id, &sent, &heard).await;
            delivered += sent.len();
        }
        println!("{delivered} messages, {} kills, {} model calls", done + round, rig.model.answered());
    }
}
