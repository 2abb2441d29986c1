//! On an engine that both reach, a replica goes on with the turns of one that is killed, frozen or told to exit.

use std::collections::HashSet;
use std::sync::Mutex;

use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::json;
use tokio::sync::{Semaphore, watch};
use towline_client::wire::api::{AgentId, Delivery, Message, Role, Status};
use towline_testkit::{Engine, Sleeper, until};

use crate::Pair;
use crate::rig::{HOLD, User, assert_says, soon};

/// The lab that the tests run in has one of the two.
pub fn engine() -> Engine {
    if std::env::var("LAB_ENGINE").is_ok_and(|engine| engine == "kubernetes") {
        Engine::Kubernetes
    } else {
        Engine::Docker
    }
}

/// An event stream ends when the replica behind it leaves, so this asks again and again.
async fn completes(user: &User, id: AgentId) {
    // A long queue may take any time, so long as it moves.
    let mut agent = until("the agent", async || user.agent(id).await.ok()).await;
    while agent.status.is_active() {
        agent = until("the turns to go on", async || user.agent(id).await.ok().filter(|now| *now != agent)).await;
    }
    assert_eq!(agent.status, Status::Completed, "{agent:?}");
}

/// An agent of replica 0 in the middle of a command, with a message queued.
async fn busy(pair: &Pair, sleeper: &Sleeper) -> AgentId {
    let id =
        pair.user(0).begin(json!({"task": format!("echo ran >> runs; {}", sleeper.command()), "model": "shell"})).await;
    sleeper.started().await;
    pair.user(1).queue(id, "cat runs").await;
    id
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL, and tests/lab/run"]
async fn a_killed_owners_turn_goes_on_and_its_containers_are_removed() {
    let mut pair = Pair::on(Some(engine())).await;
    let sleeper = Sleeper::unique();
    let id = busy(&pair, &sleeper).await;
    let container = pair.user(0).container(json!({})).await.unwrap();
    pair.servers[0].kill();
    completes(&pair.user(1), id).await;
    assert_says(pair.user(1).results(id).await.join("|"), &["outcome is unknown", "|ran\n"]);
    until("the sweep", async || engine().files(container.id()).await.is_empty().then_some(())).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL, and tests/lab/run"]
async fn a_frozen_owner_loses_its_sandbox_and_writes_nothing_when_it_thaws() {
    let pair = Pair::on(Some(engine())).await;
    let sleeper = Sleeper::unique();
    let id = busy(&pair, &sleeper).await;
    let other = pair.user(1);
    pair.signal(0, Signal::STOP);
    let refused = other.send(id, &Message::new("echo refused", Delivery::Queue)).await;
    completes(&other, id).await;
    let old_command_runs = sleeper.is_running();
    let rows = other.rows(id).await.unwrap();
    pair.signal(0, Signal::CONT);
    assert!(refused.is_err() && !old_command_runs);
    pair.counts(1, 2).await;

    assert_eq!(pair.user(0).sh(id, "cat runs").await, "ran\n");
    let after = other.rows(id).await.unwrap();
    assert_eq!((&after[..rows.len()], after.len()), (&rows[..], rows.len() + 2));
    assert_eq!(engine().containers(id).await.len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL, and tests/lab/run"]
async fn sigterm_lets_a_command_finish_and_then_hands_over() {
    let pair = Pair::on(Some(engine())).await;
    let leaving = pair.user(0);
    let other = pair.user(1);
    let idle = leaving.shell("echo idle > file").await;
    let id = leaving.begin(json!({"task": format!("{HOLD}; echo finished\necho went on"), "model": "shell"})).await;
    leaving.says(id, "tool-bash").await;
    pair.signal(0, Signal::TERM);
    until("it to be unready", async || (leaving.http("GET /readyz", "").await.0 == 503).then_some(())).await;
    other.release(id).await;
    completes(&other, id).await;
    assert_eq!(other.results(id).await, ["finished\n", "went on\n"]);
    pair.counts(1, 1).await;
    assert_eq!(other.sh(idle, "cat file").await, "idle\n");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL, and tests/lab/run"]
async fn under_load_a_kill_a_freeze_and_a_crash_of_the_database_lose_and_double_nothing() {
    const AGENTS: usize = 4;
    const MESSAGES_BETWEEN_FAULTS: usize = 40;
    let mut pair = Pair::on(Some(engine())).await;
    let users = Mutex::new([pair.user(0), pair.user(1)]);
    let user = |replica: usize| -> User { users.lock().unwrap()[replica % 2].clone() };
    let ids = join_all((0..AGENTS).map(async |agent| user(agent).shell("true").await)).await;
    let acknowledged = watch::Sender::new(0);
    // Unchecked, the senders would queue thousands of turns while a lease runs out.
    let allowance = Semaphore::new(0);

    // Each sender tries the replicas in turn under one key, as a client behind a load balancer would.
    let send = async |id: AgentId| {
        let mut sent = Vec::new();
        let mut tries = 0;
        while allowance.acquire().await.map(|permit| permit.forget()).is_ok() {
            let mut message = Message::new(format!("echo {} >> runs", sent.len()), Delivery::Queue);
            message.client_key = Some(sent.len().to_string());
            until("a send", async || {
                tries += 1;
                tokio::time::timeout(std::time::Duration::from_secs(1), user(tries).send(id, &message)).await.ok()?.ok()
            })
            .await;
            sent.push(message.text);
            acknowledged.send_modify(|count| *count += 1);
        }
        sent
    };
    let faults = async {
        let load = async || {
            // The second half is on its way when the next fault comes.
            allowance
                .add_permits(2 * MESSAGES_BETWEEN_FAULTS - allowance.available_permits().min(MESSAGES_BETWEEN_FAULTS));
            let enough = *acknowledged.borrow() + MESSAGES_BETWEEN_FAULTS;
            soon(acknowledged.subscribe().wait_for(|count| *count >= enough)).await.map(drop).unwrap();
        };
        load().await;
        pair.servers[0].kill();
        pair.counts(1, 1).await;
        load().await;
        pair.servers[0].restart().await;
        users.lock().unwrap()[0] = pair.user(0);
        pair.counts(0, 2).await;
        load().await;
        pair.signal(1, Signal::STOP);
        pair.counts(0, 1).await;
        load().await;
        pair.signal(1, Signal::CONT);
        load().await;
        pair.postgres.crash();
        load().await;
        allowance.close();
    };
    let (sent, ()) = tokio::join!(join_all(ids.iter().map(|id| send(*id))), faults);

    for (id, sent) in ids.into_iter().zip(sent) {
        completes(&user(0), id).await;
        let mut rows = user(1).rows(id).await.unwrap();
        rows.sort_by_key(|row| row.metadata.position);
        // Two writers would have given one position twice.
        assert!(rows.iter().map(|row| row.metadata.position).eq((1..=rows.len() as u64).map(Some)));
        assert_eq!(
            rows.iter().filter(|row| row.role == Role::User).skip(1).map(|row| row.text()).collect::<Vec<_>>(),
            sent
        );
        let results = user(0).results(id).await;
        let runs = user(0).sh(id, "cat runs").await;
        let ran: HashSet<usize> = runs.lines().map(|line| line.parse().unwrap()).collect();
        assert_eq!((ran.len(), results.len()), (runs.lines().count(), sent.len() + 1));
        assert!(results[1..].iter().enumerate().all(|(number, result)| !result.is_empty() || ran.contains(&number)));

        user(0).queue(id, "echo last > last").await;
        completes(&user(0), id).await;
        let checkpoints = user(1).checkpoints(id).await.unwrap();
        assert!(checkpoints.iter().any(|it| it.label.contains("echo last")), "{:#?}", checkpoints.last());
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL, and tests/lab/run"]
async fn either_replica_rewinds_and_forks_also_after_the_owner_has_died() {
    crate::checkpoints::either_replica_rewinds_and_forks(Some(engine())).await;
}
