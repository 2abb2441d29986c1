//! Serves, concurrently, the channels of a scope that has a container.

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

use super::exec::{self, Programs};
use super::postgres::Pairs;
use super::scope::{Channel, Opened, Scope};
use super::{files, inbox};

/// How long channels may go on sending a container's last output after it has ended.
const DRAIN_WAIT_MAX: Duration = Duration::from_millis(500);

/// How often a scope that carries data marks its sandbox as in use, so that it is not parked.
const USE_REPORT_INTERVAL: Duration = Duration::from_secs(60);

/// Cancellations wait for the client to ask for them, which it need never do. Past this many, the newest are dropped.
const UNSENT_CANCELLATIONS_MAX: usize = 256;

/// The response that carries an error on that kind of channel, if it has one.
pub(super) fn refusal(request: &ClientChannel, failure: Failure) -> Option<Bytes> {
    match request {
        ClientChannel::Postgres { .. } | ClientChannel::Cancellations => None,
        ClientChannel::Enqueue { .. } => Some(Enqueued(Err(failure)).encode()),
        ClientChannel::Dequeue => Some(Done(Err(failure)).encode()),
        _ => Some(Answer(Err(failure)).encode()),
    }
}

/// A scope's inputs: channels that its client opens, and database connections and MCP or vault requests from its
/// container.
pub(super) struct Incoming {
    pub opened: mpsc::UnboundedReceiver<Opened>,
    pub connections: mpsc::Receiver<Connection>,
    pub questions: mpsc::Receiver<Question>,
}

/// Returns when the scope is stopped or its container has ended.
pub(super) async fn serve(scope: &Arc<Scope>, joined: &Joined, mut incoming: Incoming) {
    let mut tasks = JoinSet::new();
    let mut pairs = Pairs::default();
    let mut programs = Programs::default();
    let (inbox_requests, in_order) = mpsc::unbounded_channel();
    let (cancelled, cancellations) = mpsc::channel(UNSENT_CANCELLATIONS_MAX);
    let mut cancellations = Some(cancellations);
    // Not at once: the scope's first request may yet be refused.
    let mut reports = tokio::time::interval_at(tokio::time::Instant::now() + USE_REPORT_INTERVAL, USE_REPORT_INTERVAL);
    tasks.spawn(inbox::serve(joined.harness.clone(), in_order));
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
            Some(opened) = incoming.opened.recv() => opened,
            Some(connection) = incoming.connections.recv() => {
                tasks.spawn(pairs.first_half(scope.clone(), connection));
                continue;
            }
            Some(question) = incoming.questions.recv() => {
                tasks.spawn(scope.clone().relay_request(question, cancelled.clone()));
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
            ClientChannel::Connect { write_id, port } => exec::connect(channel, link, write_id, port).boxed(),
            ClientChannel::Cancellations => report_cancellations(channel, cancellations.take()).boxed(),
            request => {
                inbox_requests.send((channel, request)).ok();
                continue;
            }
        });
    }
    drop(inbox_requests);
    drop(cancelled);
    tokio::time::timeout(DRAIN_WAIT_MAX, async { while tasks.join_next().await.is_some() {} }).await.ok();
}

/// Only a scope's first such channel has `cancellations`. A later one just finishes.
async fn report_cancellations(channel: Channel, cancellations: Option<mpsc::Receiver<u32>>) {
    if let Some(mut cancellations) = cancellations {
        while let Some(number) = cancellations.recv().await {
            channel.respond(Bytes::copy_from_slice(&number.to_be_bytes())).await;
        }
    }
    channel.finish().await;
}
