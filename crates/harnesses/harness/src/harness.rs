//! The four requests that the channel protocol makes of a container's agent.

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use towline_wire::Failure;
use towline_wire::channel::Fate;

/// Past this many unsent chunks, a loop waits for its reader.
pub(crate) const UNSENT_CHUNKS_MAX: usize = 16;

/// A loop's chunks, encoded. Dropping the stream does not end the loop.
pub type Chunks = BoxStream<'static, Result<Bytes, Failure>>;

pub type PendingFate = BoxFuture<'static, Result<Fate, Failure>>;

/// Each method returns once it has taken effect, so a caller that awaits them in turn keeps their order.
#[async_trait]
pub trait Harness: Send + Sync {
    async fn run(&self, prompt: String) -> Result<Chunks, Failure>;

    /// The JSON Schema of the agent value.
    async fn schema(&self) -> Result<Bytes, Failure>;

    async fn enqueue(&self, prompt: String) -> Result<PendingFate, Failure>;

    /// Withdraws every waiting message, and says whether there was one.
    async fn dequeue(&self) -> Result<bool, Failure>;
}

/// The refusal of a second loop while one runs.
pub fn busy() -> Failure {
    Failure::new("busy", "a loop is running: enqueue the message, or wait for the loop to end")
}

/// Reads an agent value. The error names the member at fault.
pub(crate) fn parse_settings<T: serde::de::DeserializeOwned>(json: &str, example: &str) -> Result<T, String> {
    if !json.trim_start().starts_with('{') {
        return Err(format!("the agent value must be an object, such as {example}"));
    }
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json))
        .map_err(|error| format!("the agent value is not valid: {error}"))
}

/// Refuses an empty prompt.
pub fn not_blank(prompt: String) -> Result<String, Failure> {
    if prompt.trim().is_empty() {
        return Err(Failure::new("invalid-request", "the prompt is empty: say something"));
    }
    Ok(prompt)
}
