//! One call on the link, as its handler sees it.

use bytes::Bytes;
use serde::Serialize;
use towline_link::Result;
use towline_link::protocol::{self, Receiver, Sender};
use towline_wire::Failure;

use crate::threads;

pub struct Call {
    pub input: Receiver,
    pub output: Sender,
}

impl Call {
    /// Sends the empty message that says the call goes ahead.
    pub fn accept(&mut self) -> Result<()> {
        self.output.queue(Bytes::new())
    }

    pub fn reply(&mut self, value: &impl Serialize) -> Result<()> {
        self.output.queue(protocol::json(value))
    }

    /// Runs `job` off the main thread, and replies with its result.
    pub async fn tool<T: Serialize + Send + 'static>(
        &mut self,
        job: impl FnOnce() -> std::result::Result<T, Failure> + Send + 'static,
    ) -> Result<()> {
        let answer = threads::run(job).await??;
        self.reply(&answer)
    }
}
