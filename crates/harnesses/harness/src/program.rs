//! The `program` harness: the container's own agent, which keeps its own queue and history.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::{self, BoxFuture};
use futures_util::{FutureExt, Stream, StreamExt, TryFutureExt, TryStreamExt, stream};
use serde_json::value::RawValue;
use towline_link::{Link, LinkError, Pieces};
use towline_wire::channel::Fate;
use towline_wire::{Chunk, Failure};

use crate::meter::LoopEvent;
use crate::{Chunks, Harness, PendingFate};

/// A program need not answer a request at once, and sends no other acknowledgement. After this long it is assumed to
/// have the request.
const HEAD_START: Duration = Duration::from_millis(100);

/// Gives `call` time to take effect before the next one is made.
async fn begun<T: Send + 'static>(call: impl Future<Output = T> + Send + 'static) -> BoxFuture<'static, T> {
    let mut call = call.boxed();
    tokio::time::timeout(HEAD_START, &mut call).await.map_or(call, |answer| future::ready(answer).boxed())
}

pub(crate) struct Program(Link);

impl Program {
    /// Starts `command` in the sandbox, and returns once it has accepted the agent value.
    pub async fn start(link: Link, command: &[String], agent: &RawValue) -> Result<Self, Failure> {
        link.agent_register(command, agent).await?;
        Ok(Self(link))
    }

    /// Starts a loop. Yields `None` when the program has taken the prompt, and then each chunk.
    async fn begin(&self, prompt: String) -> impl Stream<Item = Result<Option<Bytes>, LinkError>> + use<> {
        let link = self.0.clone();
        let started = begun(async move { link.agent_run(&prompt).await }).await;
        let chunks =
            |pieces| stream::unfold(pieces, |mut pieces: Pieces| async { Some((pieces.next().await?, pieces)) });
        started.map_ok(move |pieces| stream::iter([Ok(None)]).chain(chunks(pieces).map_ok(Some))).try_flatten_stream()
    }

    pub async fn prompt(&self, prompt: String) -> impl Stream<Item = Result<LoopEvent, Failure>> + use<> {
        self.begin(prompt).await.map(|piece| match piece {
            Ok(None) => Ok(LoopEvent::Begun),
            Ok(Some(chunk)) => Chunk::decode(&chunk).map(LoopEvent::Chunk).map_err(|error| {
                Failure::new("agent", format!("the agent program sent a chunk that is not valid: {error}"))
            }),
            Err(LinkError::Refused(failure)) => Err(failure),
            Err(LinkError::Lost(_)) => Err(Failure::new("agent", "the agent program exited during its turn")),
        })
    }
}

#[async_trait]
impl Harness for Program {
    async fn run(&self, prompt: String) -> Result<Chunks, Failure> {
        Ok(self.begin(prompt).await.try_filter_map(future::ok).map_err(Failure::from).boxed())
    }

    async fn schema(&self) -> Result<Bytes, Failure> {
        Ok(self.0.agent_schema().await?)
    }

    async fn enqueue(&self, prompt: String) -> Result<PendingFate, Failure> {
        let pending = self.0.agent_enqueue(&prompt).await?;
        let fate = begun(pending.known()).await.map(|fate| match fate? {
            towline_link::EnqueueOutcome::Delivered => Ok(Fate::Delivered),
            towline_link::EnqueueOutcome::Dequeued => Ok(Fate::Dequeued),
            towline_link::EnqueueOutcome::Missed => Ok(Fate::Missed),
        });
        Ok(fate.boxed())
    }

    async fn dequeue(&self) -> Result<bool, Failure> {
        Ok(self.0.agent_dequeue().await?)
    }
}
