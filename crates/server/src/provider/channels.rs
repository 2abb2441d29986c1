//! Serves the channels of a scope that has a container, side by side.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::OptionFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, Stream, StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use towline_agent::Harness;
use towline_hosted::Joined;
use towline_proxy::{Connection, Link, Pieces};
use towline_wire::channel::{ClientChannel, Enqueued, ServerChannel};
use towline_wire::{Answer, ContainerPath, Done, Failure};

use super::postgres::Pairs;
use super::scope::Channel;

/// How long channels get to pass on the last words of a container that has ended.
const LAST_WORDS_WAIT_MAX: Duration = Duration::from_millis(500);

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

/// Returns when the scope is stopped or its container has ended.
pub(super) async fn serve(
    scope: &Arc<super::scope::Scope>,
    joined: &Joined,
    mut opened: mpsc::UnboundedReceiver<Opened>,
    mut connections: Option<mpsc::Receiver<Connection>>,
) {
    let (mut tasks, mut pairs) = (JoinSet::new(), Pairs::default());
    let (verbs, in_order) = mpsc::unbounded_channel();
    tasks.spawn(serve_verbs(joined.harness.clone(), in_order));
    loop {
        tokio::select! {
            biased;
            () = scope.stop.cancelled() => return,
            () = joined.ended() => break,
            Some(_) = tasks.join_next() => {}
            Some(Some(connection)) = OptionFuture::from(connections.as_mut().map(mpsc::Receiver::recv)) => {
                tasks.spawn(pairs.first_half(scope.clone(), connection));
            }
            Some((channel, request)) = opened.recv() => {
                let (link, harness) = (joined.link().clone(), joined.harness.clone());
                tasks.spawn(match request {
                    ClientChannel::Filetree => async move { relay(channel, pieces(link.tree().await)).await }.boxed(),
                    ClientChannel::Read { path } => async move { relay(channel, pieces(link.read(&path).await)).await }.boxed(),
                    ClientChannel::Write { write_id, path } => async move {
                        let written = write(&channel, &link, write_id, &path).await;
                        only(channel, Answer(written.map(|()| Bytes::new())).encode()).await;
                    }
                    .boxed(),
                    ClientChannel::Postgres { connection } => pairs.second_half(channel, connection).boxed(),
                    ClientChannel::AgentSchema => async move { only(channel, Answer(harness.schema().await).encode()).await }.boxed(),
                    verb => {
                        verbs.send((channel, verb)).ok();
                        continue;
                    }
                });
            }
        }
        joined.touch();
    }
    drop(verbs);
    tokio::time::timeout(LAST_WORDS_WAIT_MAX, async { while tasks.join_next().await.is_some() {} }).await.ok();
}

/// Run-loop, enqueue and dequeue take effect in the order in which they came. Their answers do not wait for each other.
async fn serve_verbs(harness: Arc<dyn Harness>, mut in_order: mpsc::UnboundedReceiver<Opened>) {
    let effects = stream::poll_fn(|context| in_order.poll_recv(context)).then(|(channel, verb)| {
        let harness = &harness;
        async move {
            match verb {
                ClientChannel::RunLoop { prompt } => {
                    relay(channel, stream::iter([harness.run(prompt).await]).try_flatten()).boxed()
                }
                ClientChannel::Enqueue { prompt } => {
                    let pending = harness.enqueue(prompt).await;
                    async { only(channel, Enqueued(async { pending?.await }.await).encode()).await }.boxed()
                }
                ClientChannel::Dequeue => only(channel, Done(harness.dequeue().await).encode()).boxed(),
                _ => channel.finish().boxed(),
            }
        }
    });
    let (mut effects, mut answers) = (std::pin::pin!(effects.fuse()), FuturesUnordered::new());
    loop {
        tokio::select! {
            Some(answer) = effects.next() => answers.push(answer),
            Some(()) = answers.next() => {}
            else => return,
        }
    }
}

fn pieces(opened: towline_proxy::Result<Pieces>) -> impl Stream<Item = Result<Bytes, Failure>> {
    let all = |pieces| stream::unfold(pieces, |mut pieces: Pieces| async { Some((pieces.next().await?, pieces)) });
    stream::iter([opened.map(all)]).try_flatten().map_err(Failure::from)
}

/// An error is the last response.
async fn relay(channel: Channel, responses: impl Stream<Item = Result<Bytes, Failure>>) {
    let mut responses = std::pin::pin!(responses);
    while let Some(response) = responses.next().await {
        let failed = response.is_err();
        let payload = Answer(response).encode();
        channel.respond(payload).await;
        if failed {
            break;
        }
    }
    channel.finish().await;
}

async fn only(channel: Channel, response: Bytes) {
    channel.respond(response).await;
    channel.finish().await;
}

async fn write(channel: &Channel, link: &Link, write_id: u32, path: &ContainerPath) -> Result<(), Failure> {
    let mut upload = link.write(path).await?;
    let content = channel.scope.ask(ServerChannel::WriteBytes { write_id }).await;
    loop {
        match content.next().await {
            Ok(Some(piece)) => upload.send(piece).await?,
            Ok(None) => return Ok(upload.finish().await?),
            Err(aborted) => {
                upload.abort().await;
                return Err(aborted);
            }
        }
    }
}
