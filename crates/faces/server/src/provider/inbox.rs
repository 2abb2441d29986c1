//! Run-loop, enqueue and dequeue take effect in the order in which they came. Their answers do not wait for each other.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;
use towline_harness::Harness;
use towline_wire::Done;
use towline_wire::channel::{ClientChannel, Enqueued};

use super::scope::Opened;

pub(super) async fn serve(harness: Arc<dyn Harness>, mut in_order: mpsc::UnboundedReceiver<Opened>) {
    let effects = stream::poll_fn(|context| in_order.poll_recv(context)).then(|opened| take_effect(&*harness, opened));
    let mut effects = std::pin::pin!(effects.fuse());
    let mut answers = FuturesUnordered::new();
    loop {
        tokio::select! {
            Some(answer) = effects.next() => answers.push(answer),
            Some(()) = answers.next() => {}
            else => return,
        }
    }
}

/// Applies one request, and returns the future that sends its response.
async fn take_effect(harness: &dyn Harness, (channel, request): Opened) -> BoxFuture<'static, ()> {
    match request {
        ClientChannel::RunLoop { prompt } => {
            channel.relay(stream::iter([harness.run(prompt).await]).try_flatten()).boxed()
        }
        ClientChannel::Enqueue { prompt } => {
            let pending = harness.enqueue(prompt).await;
            async { channel.answer(Enqueued(async { pending?.await }.await).encode()).await }.boxed()
        }
        ClientChannel::Dequeue => channel.answer(Done(harness.dequeue().await).encode()).boxed(),
        _ => channel.finish().boxed(),
    }
}
