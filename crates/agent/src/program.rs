//! The `program` harness: the container's own agent, which keeps its own queue and history.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::{self, BoxFuture};
use futures_util::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};
use serde_json::value::RawValue;
use towline_proxy::{Link, Pieces};
use towline_wire::Failure;
use towline_wire::channel::Fate;

use crate::{Chunks, Harness, PendingFate};

/// A program may hold its answer, and tells in no other way that it has a request. After this it is taken to have it.
const HEAD_START: Duration = Duration::from_millis(100);

/// Gives `call` time to take effect before the next one is made.
async fn begun<T: Send + 'static>(call: impl Future<Output = T> + Send + 'static) -> BoxFuture<'static, T> {
    let mut call = call.boxed();
    tokio::time::timeout(HEAD_START, &mut call).await.map_or(call, |answer| future::ready(answer).boxed())
}

pub struct Program(Link);

impl Program {
    /// Starts `command` in the sandbox, and returns once it has accepted the agent value.
    pub async fn start(link: Link, command: &[String], agent: &RawValue) -> Result<Self, Failure> {
        link.agent_register(command, agent).await?;
        Ok(Self(link))
    }
}

#[async_trait]
impl Harness for Program {
    async fn run(&self, prompt: String) -> Result<Chunks, Failure> {
        let link = self.0.clone();
        let started = begun(async move { link.agent_run(&prompt).await }).await;
        let chunks =
            |pieces| stream::unfold(pieces, |mut pieces: Pieces| async { Some((pieces.next().await?, pieces)) });
        Ok(started.map_ok(chunks).try_flatten_stream().map_err(Failure::from).boxed())
    }

    async fn schema(&self) -> Result<Bytes, Failure> {
        Ok(self.0.agent_schema().await?)
    }

    async fn enqueue(&self, prompt: String) -> Result<PendingFate, Failure> {
        let pending = self.0.agent_enqueue(&prompt).await?;
        let fate = begun(pending.known()).await.map(|fate| match fate? {
            towline_proxy::Fate::Delivered => Ok(Fate::Delivered),
            towline_proxy::Fate::Dequeued => Ok(Fate::Dequeued),
            towline_proxy::Fate::Missed => Ok(Fate::Missed),
        });
        Ok(fate.boxed())
    }

    async fn dequeue(&self) -> Result<bool, Failure> {
        Ok(self.0.agent_dequeue().await?)
    }
}
