//! The responses of one channel, between the socket and their reader.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use towline_wire::Answer;

use crate::{Error, Result, Streamed};

/// Past this, reading from the socket pauses. One larger response is let in by itself.
const UNREAD_BYTES_MAX: usize = 8 << 20;
/// What a response counts for besides its bytes, so that empty ones cannot pile up.
const RESPONSE_OVERHEAD_BYTES: usize = 128;

type Delivery = Result<(Bytes, OwnedSemaphorePermit)>;

pub fn inbox() -> (Slot, Inbox) {
    let (sender, deliveries) = mpsc::unbounded_channel();
    (Slot { sender, room: Arc::new(Semaphore::new(UNREAD_BYTES_MAX)) }, Inbox { deliveries })
}

/// The socket's side. Dropping it is the channel's finish.
#[derive(Clone)]
pub struct Slot {
    sender: mpsc::UnboundedSender<Delivery>,
    room: Arc<Semaphore>,
}

impl Slot {
    /// Waits for room. A dropped inbox gives all of its room back, and what comes later is thrown away.
    pub async fn deliver(&self, payload: Bytes) {
        let bytes = (payload.len() + RESPONSE_OVERHEAD_BYTES).min(UNREAD_BYTES_MAX);
        if let Ok(room) = self.room.clone().acquire_many_owned(bytes as u32).await {
            let _ = self.sender.send(Ok((payload, room)));
        }
    }

    pub fn fail(self, error: Error) {
        let _ = self.sender.send(Err(error));
    }

    pub fn has_reader(&self) -> bool {
        !self.sender.is_closed()
    }
}

pub struct Inbox {
    deliveries: mpsc::UnboundedReceiver<Delivery>,
}

impl Inbox {
    /// `None` after the finish.
    async fn next(&mut self) -> Option<Result<Bytes>> {
        self.deliveries.recv().await.map(|delivery| delivery.map(|(payload, _)| payload))
    }

    /// The response of a channel that has exactly one.
    pub async fn only(mut self) -> Result<Bytes> {
        self.next().await.unwrap_or(Err(Error::NotServed))
    }

    /// The responses of a channel that has at least one when it is served.
    pub fn at_least_one<T: Send + 'static>(self, decode: fn(Bytes) -> Result<T>) -> Streamed<T> {
        self.decoded(decode, Some(Error::NotServed))
    }

    pub fn any_number<T: Send + 'static>(self, decode: fn(Bytes) -> Result<T>) -> Streamed<T> {
        self.decoded(decode, None)
    }

    fn decoded<T: Send + 'static>(self, decode: fn(Bytes) -> Result<T>, if_empty: Option<Error>) -> Streamed<T> {
        let items = stream::try_unfold((self, if_empty), move |(mut inbox, if_empty)| async move {
            let Some(payload) = inbox.next().await else { return if_empty.map_or(Ok(None), Err) };
            match payload.and_then(decode) {
                Ok(item) => Ok(Some((item, (inbox, None)))),
                // The finish follows at once, and only after it may the next loop be asked for.
                Err(error @ Error::Failed(_)) => {
                    inbox.next().await;
                    Err(error)
                }
                Err(error) => Err(error),
            }
        });
        items.fuse().boxed()
    }
}

/// The payload of a successful response, or the error that the response carries.
pub fn body(payload: Bytes) -> Result<Bytes> {
    Ok(Answer::decode(payload)?.0?)
}
