//! A stream's body in either direction: messages of `tag:u8` `length:u32be` `bytes`, each data or a last refusal.

use std::future::poll_fn;
use std::mem;

use bytes::{Buf, Bytes};
use h2::{RecvStream, SendStream};
use towline_wire::Failure;

use super::{FAILURE_BYTES_MAX, LinkError};
use crate::Result;

const DATA: u8 = 0;
const FAILURE: u8 = 1;
const HEADER_BYTES: usize = 5;
/// Up to this, copying a body behind its header is cheaper than a second frame.
const JOINED_BYTES_MAX: usize = 16 << 10;
/// What is kept of a refusal that is too large to send, as one that quotes a huge argument is.
const FAILURE_EXCERPT_CHARS: usize = 1024;

fn header(tag: u8, length: usize) -> Result<[u8; HEADER_BYTES]> {
    let too_large = |_| Failure::new("limit", "a piece cannot be 4 GiB or more: send smaller ones");
    let [a, b, c, d] = u32::try_from(length).map_err(too_large)?.to_be_bytes();
    Ok([tag, a, b, c, d])
}

pub struct Sender(SendStream<Bytes>);

impl Sender {
    pub fn new(stream: SendStream<Bytes>) -> Self {
        Self(stream)
    }

    /// Waits for room, then queues the message whole. So it is cancel-safe, and at most one message is over the window.
    pub async fn send(&mut self, body: impl Into<Bytes>) -> Result<()> {
        self.room().await?;
        self.queue(body)
    }

    /// As [`Self::send`], with all the messages in one buffer.
    pub async fn send_many(&mut self, bodies: Vec<Vec<u8>>) -> Result<()> {
        if bodies.is_empty() {
            return Ok(());
        }
        self.room().await?;
        let mut joined = Vec::new();
        for body in bodies {
            joined.extend(header(DATA, body.len())?);
            joined.extend(body);
        }
        self.frame(joined.into())
    }

    /// For a message of which a stream has a bounded number.
    pub fn queue(&mut self, body: impl Into<Bytes>) -> Result<()> {
        self.message(DATA, body.into())
    }

    /// Ends this direction. Like [`Self::refuse`], it does nothing if the stream is over already.
    pub fn end(&mut self) {
        let _ = self.0.send_data(Bytes::new(), true);
    }

    pub fn refuse(&mut self, mut failure: Failure) {
        if failure.as_json().len() > FAILURE_BYTES_MAX {
            let excerpt: String = failure.to_string().chars().take(FAILURE_EXCERPT_CHARS).collect();
            failure = Failure::new(failure.kind().as_deref().unwrap_or("limit"), excerpt + "…");
        }
        let _ = self.message(FAILURE, Bytes::copy_from_slice(failure.as_json().as_bytes()));
        self.end();
    }

    /// Runs `work` until the other end gives up on the stream.
    pub async fn unless_cancelled<T>(&mut self, work: impl Future<Output = T>) -> Result<T> {
        tokio::select! {
            biased;
            _ = poll_fn(|context| self.0.poll_reset(context)) => Err(LinkError::lost("the call was cancelled")),
            done = work => Ok(done),
        }
    }

    /// Returns when a message may be queued. Cancel-safe.
    pub async fn room(&mut self) -> Result<()> {
        self.0.reserve_capacity(1);
        while self.0.capacity() == 0 {
            let granted = poll_fn(|context| self.0.poll_capacity(context)).await;
            granted.ok_or_else(|| LinkError::lost("the link closed"))?.map_err(LinkError::lost)?;
        }
        Ok(())
    }

    fn message(&mut self, tag: u8, body: Bytes) -> Result<()> {
        let header = header(tag, body.len())?;
        if body.len() <= JOINED_BYTES_MAX {
            return self.frame([&header, &body[..]].concat().into());
        }
        self.frame(Bytes::copy_from_slice(&header))?;
        self.frame(body)
    }

    fn frame(&mut self, bytes: Bytes) -> Result<()> {
        self.0.send_data(bytes, false).map_err(LinkError::lost)
    }
}

#[derive(Clone, Copy)]
pub enum Shape {
    /// Whole messages of at most this many bytes.
    Whole(usize),
    /// Content whose boundaries mean nothing, passed on frame by frame with no copy.
    Flowing,
}

pub struct Receiver {
    stream: RecvStream,
    unread: Bytes,
    header: Vec<u8>,
    /// How much of the current message has yet to be taken from the stream.
    left: usize,
    body: Vec<u8>,
}

impl Receiver {
    pub fn new(stream: RecvStream) -> Self {
        Self { stream, unread: Bytes::new(), header: Vec::new(), left: 0, body: Vec::new() }
    }

    /// `None` when the other end has finished in good order. Cancel-safe.
    pub async fn next(&mut self, shape: Shape) -> Result<Option<Bytes>> {
        loop {
            if let Some(data) = self.take(shape)? {
                return Ok(Some(data));
            }
            match self.stream.data().await {
                Some(frame) => self.unread = frame.map_err(LinkError::lost)?,
                None if self.header.is_empty() => return Ok(None),
                None => return Err(LinkError::lost("a message on the link was cut short")),
            }
            self.stream.flow_control().release_capacity(self.unread.len()).map_err(LinkError::lost)?;
        }
    }

    /// `None` means that `unread` is used up.
    fn take(&mut self, shape: Shape) -> Result<Option<Bytes>> {
        if self.header.len() < HEADER_BYTES {
            let wanted = self.unread.len().min(HEADER_BYTES - self.header.len());
            self.header.extend_from_slice(&self.unread[..wanted]);
            self.unread.advance(wanted);
            let [tag, a, b, c, d] = self.header[..] else { return Ok(None) };
            self.left = u32::from_be_bytes([a, b, c, d]) as usize;
            let bytes_max = match (tag, shape) {
                (DATA, Shape::Whole(bytes_max)) => bytes_max,
                (DATA, Shape::Flowing) => usize::MAX,
                (FAILURE, _) => FAILURE_BYTES_MAX,
                _ => return Err(LinkError::lost(format!("a message on the link has the unknown tag {tag}"))),
            };
            if self.left > bytes_max {
                return Err(LinkError::lost(format!("a message on the link is over its limit of {bytes_max} bytes")));
            }
        }
        let is_data = self.header[0] == DATA;
        let mut part = self.unread.split_to(self.left.min(self.unread.len()));
        self.left -= part.len();
        if self.left > 0 {
            if is_data && matches!(shape, Shape::Flowing) {
                return Ok(Some(part).filter(|part| !part.is_empty()));
            }
            self.body.extend_from_slice(&part);
            return Ok(None);
        }
        self.header.clear();
        if !self.body.is_empty() {
            self.body.extend_from_slice(&part);
            part = mem::take(&mut self.body).into();
        }
        if is_data { Ok(Some(part)) } else { Err(Failure::decode(&part).map_err(LinkError::lost)?.into()) }
    }
}
