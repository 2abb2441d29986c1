//! What the proxy sends on one call. Whatever breaks the protocol closes the whole link.

use std::fmt::Display;
use std::sync::Arc;

use bytes::Bytes;
use h2::client::ResponseFuture;
use serde::de::DeserializeOwned;
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;

use crate::Result;
use crate::protocol::{ANSWER_BYTES_MAX, LinkError, Receiver, Shape};

pub struct Answers {
    state: State,
    closed: CancellationToken,
    _slot: Arc<OwnedSemaphorePermit>,
}

enum State {
    Head(ResponseFuture),
    Body(Receiver),
}

impl Answers {
    pub fn new(response: ResponseFuture, closed: CancellationToken, slot: Arc<OwnedSemaphorePermit>) -> Self {
        Self { state: State::Head(response), closed, _slot: slot }
    }

    /// Cancel-safe, as are the other ways to read.
    pub async fn next(&mut self, shape: Shape) -> Result<Option<Bytes>> {
        let next = loop {
            match &mut self.state {
                State::Head(response) => match response.await {
                    Ok(response) => self.state = State::Body(Receiver::new(response.into_body())),
                    Err(error) => break Err(LinkError::lost(error)),
                },
                State::Body(receiver) => break receiver.next(shape).await,
            }
        };
        if let Err(LinkError::Lost(_)) = next {
            self.closed.cancel();
        }
        next
    }

    pub async fn accepted(&mut self) -> Result<()> {
        self.required(0).await.map(drop)
    }

    pub async fn value<T: DeserializeOwned>(&mut self) -> Result<T> {
        let bytes = self.required(ANSWER_BYTES_MAX).await?;
        // serde's own message could quote megabytes of the answer.
        serde_json::from_slice(&bytes).map_err(|_| self.broken("an answer does not decode"))
    }

    pub async fn required(&mut self, bytes_max: usize) -> Result<Bytes> {
        self.next(Shape::Whole(bytes_max)).await?.ok_or_else(|| self.broken("a call ended with no answer"))
    }

    pub fn broken(&self, cause: impl Display) -> LinkError {
        self.closed.cancel();
        LinkError::lost(format!("its proxy broke the protocol: {cause}"))
    }
}
