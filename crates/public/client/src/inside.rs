//! One command, or one file, in an agent's sandbox. For terminals and for input, [`crate::Connection::attach`] has more.

use std::io;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt};
use reqwest::Method;
use towline_wire::api::{AgentId, ExecRequest, ExecResult};

use crate::{Client, Error, Result, Streamed};

impl Client {
    /// Runs a command beside the agent, and waits for its end. A command that fails is no error.
    pub async fn exec(&self, id: AgentId, request: &ExecRequest) -> Result<ExecResult> {
        // No timeout: the server bounds the command.
        Self::read(self.open(self.about(Method::POST, id, "/exec").json(request)).await?).await
    }

    /// A relative `path` is taken from `/workspace`.
    pub async fn read_file(&self, id: AgentId, path: &str) -> Result<Streamed<Bytes>> {
        let response = self.open(self.about(Method::GET, id, "/files").query(&[("path", path)])).await?;
        Ok(response.bytes_stream().map_err(Error::lost).boxed())
    }

    /// If it fails, the old file stays whole.
    pub async fn write_file(
        &self,
        id: AgentId,
        path: &str,
        content: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
    ) -> Result<()> {
        let request = self.about(Method::PUT, id, "/files").query(&[("path", path)]);
        self.send_stream(request, "application/octet-stream", content).await.map(drop)
    }
}
