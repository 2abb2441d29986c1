//! Serves the channels of a scope that has a container, side by side.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use towline_agents::Joined;
use towline_link::Connection;
use towline_wire::channel::{ClientChannel, Enqueued};
use towline_wire::{Answer, Done, Failure};
use towline_workspaces::Question;

use super::inside::{self, Programs};
use super::postgres::Pairs;
use super::scope::{Channel, Scope};
use super::{files, verbs};

/// How long channels get to pass on the last words of a container that has ended.
const LAST_WORDS_WAIT_MAX: Duration = Duration::from_millis(500);

/// How often a scope that carries data says so, which keeps its sandbox from being parked under it.
const USE_REPORT_INTERVAL: Duration = Duration::from_secs(60);

pub(super) type Opened = (Channel, ClientChannel);

/// The response that carries an error on that kind of channel, if it has one.
pub(super) fn refusal(request: &ClientChannel, failure: Failure) -> Option<Bytes> {
    match request {
        ClientChannel::Postgres { .. } => None,
        ClientChannel::Enqueue { .. } => Some(Enqueued(Err(failure)).encode()),
        ClientChannel::Dequeue => Some(Done(Err(failure)).encode()),
        _ => Some(Answer(Err(failure)).encode()),
    }
}

/// What comes to a scope: from its client, and from its container.
pub(super) struct Arrivals {
    pub opened: mpsc::UnboundedReceiver<Opened>,
    pub connections: mpsc::Receiver<Connection>,
    pub questions: mpsc::Receiver<Question>,
}

/// Returns when the scope is stopped or its container has ended.
pub(super) async fn serve(scope: &Arc<Scope>, joined: &Joined, mut arrivals: Arrivals) {
    let mut tasks = JoinSet::new();
    let mut pairs = Pairs::default();
    let mut programs = Programs::default();
    let (verbs, in_order) = mpsc::unbounded_channel();
    // Not at once: the scope's first request may yet be refused.
    let mut reports = tokio::time::interval_at(tokio::time::Instant::now() + USE_REPORT_INTERVAL, USE_REPORT_INTERVAL);
    tasks.spawn(verbs::serve(joined.harness.clone(), in_order));
    loop {
        let (channel, request) = tokio::select! {
            biased;
            () = scope.stop.cancelled() => return,
            () = joined.ended() => break,
            Some(_) = tasks.join_next() => continue,
            _ = reports.tick() => {
                scope.was_busy().then(|| joined.touch());
                continue;
            }
            Some(opened) = arrivals.opened.recv() => opened,
            Some(connection) = arrivals.connections.recv() => {
                tasks.spawn(pairs.first_half(scope.clone(), connection));
                continue;
            }
            Some(question) = arrivals.questions.recv() => {
                tasks.spawn(scope.clone().put(question));
                continue;
            }
        };
        let link = joined.link().clone();
        let harness = joined.harness.clone();
        tasks.spawn(match request {
            ClientChannel::Filetree => files::tree(channel, link).boxed(),
            ClientChannel::Read { path } => files::read(channel, link, path).boxed(),
            ClientChannel::Write { write_id, path } => files::write(channel, link, write_id, path).boxed(),
            ClientChannel::Postgres { connection } => pairs.second_half(channel, connection).boxed(),
            ClientChannel::AgentSchema => {
                async move { channel.answer(Answer(harness.schema().await).encode()).await }.boxed()
            }
            ClientChannel::Exec(exec) => programs.exec(channel, link, exec).boxed(),
            ClientChannel::Control { write_id, control } => programs.control(channel, write_id, control).boxed(),
            ClientChannel::Connect { write_id, port } => inside::connect(channel, link, write_id, port).boxed(),
            verb => {
                verbs.send((channel, verb)).ok();
                continue;
            }
        });
    }
    drop(verbs);
    tokio::time::timeout(LAST_WORDS_WAIT_MAX, async { while tasks.join_next().await.is_some() {} }).await.ok();
}
