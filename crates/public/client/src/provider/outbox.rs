//! Frames on their way to the server, and the client's end of a channel that the server opened.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_util::sync::PollSemaphore;
use towline_wire::{Answer, Failure, Frame};

/// Content goes in pieces of at most this: few frames, and yet other channels get their turns.
pub const PIECE_BYTES: usize = 256 << 10;
/// What precedes a piece on a channel whose responses may also be errors.
pub const SUCCESS_TAG: &[u8] = &[0];
/// Content that the server has yet to read. It is also the most that a request waits behind, on a short path.
const UNSENT_BYTES_MAX: usize = 2 * PIECE_BYTES;

pub struct Outgoing {
    /// An encoded frame.
    pub frame: Bytes,
    /// Held until the socket has taken the frame, or for a large one until the server has.
    pub room: Option<OwnedSemaphorePermit>,
}

/// Frames leave in the order in which they were put in. The socket closes when the last clone is dropped.
#[derive(Clone)]
pub struct Outbox {
    frames: mpsc::UnboundedSender<Outgoing>,
    room: Arc<Semaphore>,
}

/// Does not keep the socket open.
pub struct WeakOutbox {
    frames: mpsc::WeakUnboundedSender<Outgoing>,
    room: Arc<Semaphore>,
}

impl Outbox {
    pub fn new() -> (Self, mpsc::UnboundedReceiver<Outgoing>) {
        let (frames, outgoing) = mpsc::unbounded_channel();
        (Self { frames, room: Arc::new(Semaphore::new(UNSENT_BYTES_MAX)) }, outgoing)
    }

    /// Never waits, so that requests keep the order of the calls and a destructor can make one.
    pub fn send(&self, frame: Frame) {
        // Whoever waits for an answer hears of a closed socket from its inbox.
        let _ = self.frames.send(Outgoing { frame: frame.encode(), room: None });
    }

    pub fn downgrade(&self) -> WeakOutbox {
        WeakOutbox { frames: self.frames.downgrade(), room: self.room.clone() }
    }
}

impl WeakOutbox {
    pub fn upgrade(&self) -> Option<Outbox> {
        Some(Outbox { frames: self.frames.upgrade()?, room: self.room.clone() })
    }
}

/// Answers one channel of the server's, and finishes it when dropped.
pub struct Responder {
    outbox: Outbox,
    room: PollSemaphore,
    scope: u32,
    channel: u32,
    /// Sent before the finish.
    last_word: Option<Bytes>,
}

impl Responder {
    pub fn new(outbox: Outbox, scope: u32, channel: u32) -> Self {
        Self { room: PollSemaphore::new(outbox.room.clone()), outbox, scope, channel, last_word: None }
    }

    /// For the content of a write, where a plain finish would put half a file in place of the old one.
    pub fn aborting(mut self) -> Self {
        self.last_word = Some(Answer(Err(Failure::new("aborted", "the client gave the write up"))).encode());
        self
    }

    /// Undoes [`aborting`](Self::aborting).
    pub fn finishing(mut self) -> Self {
        self.last_word = None;
        self
    }

    /// Sends `tag` and `piece` as one response, once that much more may wait. False when the socket has closed.
    pub fn poll_send(&mut self, context: &mut Context<'_>, tag: &'static [u8], piece: &[u8]) -> Poll<bool> {
        let room = ready!(self.room.poll_acquire_many(context, piece.len().min(PIECE_BYTES) as u32));
        let frame = Frame::ChannelResponse { scope: self.scope, channel: self.channel, payload: tag.into() };
        Poll::Ready(self.outbox.frames.send(Outgoing { frame: frame.encode_with(piece), room }).is_ok())
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        let Self { scope, channel, .. } = *self;
        if let Some(payload) = self.last_word.take() {
            self.outbox.send(Frame::ChannelResponse { scope, channel, payload });
        }
        self.outbox.send(Frame::ChannelFinish { scope, channel });
    }
}
