//! The four verbs that every kind of agent answers.

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use towline_wire::Failure;
use towline_wire::channel::Fate;

/// A loop's chunks, encoded. Dropping the stream does not end the loop.
pub type Chunks = BoxStream<'static, Result<Bytes, Failure>>;

pub type PendingFate = BoxFuture<'static, Result<Fate, Failure>>;

/// Each verb returns once it has taken effect, so a caller that awaits them in turn keeps their order.
#[async_trait]
pub trait Harness: Send + Sync {
    async fn run(&self, prompt: String) -> Result<Chunks, Failure>;

    /// The JSON Schema of the agent value.
    async fn schema(&self) -> Result<Bytes, Failure>;

    async fn enqueue(&self, prompt: String) -> Result<PendingFate, Failure>;

    /// Withdraws every waiting message, and says whether there was one.
    async fn dequeue(&self) -> Result<bool, Failure>;
}

/// The answer to a second loop.
pub fn busy() -> Failure {
    Failure::new("busy", "a loop is running: enqueue the message, or wait for the loop to end")
}
