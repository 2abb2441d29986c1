//! One scope's channel numbers, in both directions. Once it has finished, no frame that bears it is sent.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio_util::sync::CancellationToken;
use towline_wire::channel::{Mcp, ServerChannel};
use towline_wire::{Answer, Failure, Frame};
use towline_workspaces::Question;

use super::outbox::{Outbox, Room};
use super::spool::{Disk, Spool};

pub(super) struct Scope {
    number: u32,
    pub outbox: Outbox,
    disk: Disk,
    /// The client has sent stop, or its connection has ended.
    pub stop: CancellationToken,
    numbers: Mutex<Numbers>,
}

#[derive(Default)]
struct Numbers {
    finished: bool,
    /// The client's channels.
    open: HashSet<u32>,
    /// The server's.
    asked: HashMap<u32, Inlet>,
    last_asked: u32,
    /// Whether a frame has gone or come since this was last looked at.
    busy: bool,
}

/// Where the responses on one of the server's channels go.
#[derive(Clone)]
enum Inlet {
    Bytes(Arc<Spool>),
    /// Each is `00` and bytes, or `01` and an `ERR`.
    TaggedBytes(Arc<Spool>),
    /// Each is kept whole. One for which there is no room ends the channel.
    Messages {
        unread: mpsc::Sender<Bytes>,
        bytes_max: usize,
    },
}

/// A channel of notifications may have this many unread, each of at most this size. Any other has one response.
const UNREAD_NOTIFICATIONS_MAX: usize = 64;
const NOTIFICATION_BYTES_MAX: usize = 64 << 10;

impl Scope {
    pub fn new(number: u32, outbox: Outbox, disk: Disk, stop: CancellationToken) -> Arc<Self> {
        Arc::new(Self { number, outbox, disk, stop, numbers: Mutex::default() })
    }

    fn numbers(&self) -> MutexGuard<'_, Numbers> {
        self.numbers.lock().expect("nothing panics while it holds a scope")
    }

    /// `change` and the frame's place in the queue are one step, so a number is free exactly when its finish is sent.
    fn send(&self, frame: Bytes, room: Room, change: impl FnOnce(&mut Numbers)) {
        let mut numbers = self.numbers();
        if !numbers.finished {
            numbers.busy = true;
            change(&mut numbers);
            self.outbox.push(frame, room);
        }
    }

    pub async fn respond(&self, payload: Bytes) {
        let room = self.outbox.small_room().await;
        self.send(Frame::Response { scope: self.number, payload }.encode(), room, |_| {});
    }

    /// `freed` runs before the client can learn that the number is free.
    pub async fn finish(&self, freed: impl FnOnce()) {
        let room = self.outbox.small_room().await;
        self.send(Frame::Finish { scope: self.number }.encode(), room, |numbers| {
            numbers.finished = true;
            freed();
        });
    }

    /// `None` if that number is open already.
    pub fn open(self: &Arc<Self>, number: u32) -> Option<Channel> {
        self.numbers().open.insert(number).then(|| Channel { scope: self.clone(), number, share: None })
    }

    pub fn was_busy(&self) -> bool {
        std::mem::take(&mut self.numbers().busy)
    }

    async fn open_own(self: &Arc<Self>, request: &ServerChannel, inlet: Inlet) -> Own {
        let room = self.outbox.small_room().await;
        let number = {
            let numbers = &mut *self.numbers();
            let mut after_last = (1..).map(|step| numbers.last_asked.wrapping_add(step));
            numbers.last_asked = after_last.find(|number| !numbers.asked.contains_key(number)).expect("few are in use");
            numbers.asked.insert(numbers.last_asked, inlet);
            numbers.last_asked
        };
        self.send(
            Frame::ChannelRequest { scope: self.number, channel: number, payload: request.encode() }.encode(),
            room,
            |_| {},
        );
        Own { scope: self.clone(), number }
    }

    /// Opens a channel whose responses are a stream of bytes.
    pub async fn ask(self: &Arc<Self>, request: ServerChannel) -> Asked {
        let spool = Arc::new(Spool::new(self.disk.clone()));
        let inlet = if matches!(request, ServerChannel::Postgres { .. }) { Inlet::Bytes } else { Inlet::TaggedBytes };
        Asked { _own: self.open_own(&request, inlet(spool.clone())).await, spool }
    }

    /// Opens the question's channel, and passes its responses on until either side has had enough.
    pub async fn put(self: Arc<Self>, Question { request, responses }: Question) {
        let many = request == ServerChannel::Mcp(Mcp::Notifications);
        let (count, bytes_max) =
            if many { (UNREAD_NOTIFICATIONS_MAX, NOTIFICATION_BYTES_MAX) } else { (1, usize::MAX) };
        let (unread, mut answered) = mpsc::channel(count);
        let _own = self.open_own(&request, Inlet::Messages { unread, bytes_max }).await;
        let passed = async {
            while let Some(response) = answered.recv().await
                && responses.send(response).await.is_ok()
                && many
            {}
        };
        tokio::select! {
            () = passed => {}
            () = responses.closed() => {}
        }
    }

    /// A response on one of the server's channels, or with `None` its finish.
    pub async fn answered(&self, number: u32, payload: Option<Bytes>) {
        let Some(inlet) = self.numbers().asked.get(&number).cloned() else { return };
        self.numbers().busy = true;
        match (inlet, payload) {
            (Inlet::Bytes(spool) | Inlet::TaggedBytes(spool), None) => spool.end(Ok(())),
            (Inlet::Bytes(spool), Some(bytes)) => spool.push(bytes).await,
            (Inlet::TaggedBytes(spool), Some(tagged)) => match Answer::decode(tagged) {
                Ok(Answer(Ok(bytes))) => spool.push(bytes).await,
                Ok(Answer(Err(aborted))) => spool.end(Err(aborted)),
                Err(error) => {
                    spool.end(Err(Failure::new("invalid-request", format!("a piece does not decode: {error}"))))
                }
            },
            (Inlet::Messages { unread, bytes_max }, message) => {
                let message = message.filter(|message| message.len() <= bytes_max);
                // Copied, so that it does not keep the socket's whole buffer alive.
                if message.is_none_or(|message| unread.try_send(Bytes::copy_from_slice(&message)).is_err()) {
                    self.numbers().asked.remove(&number);
                }
            }
        }
    }
}

/// A channel that the client opened.
pub(super) struct Channel {
    pub scope: Arc<Scope>,
    number: u32,
    /// Its share of what the connection may have open.
    pub share: Option<OwnedSemaphorePermit>,
}

impl Channel {
    pub async fn respond(&self, payload: Bytes) {
        self.respond_with(payload, &[]).await;
    }

    async fn respond_with(&self, payload: Bytes, rest: &[u8]) {
        let room = self.scope.outbox.room_for(payload.len() + rest.len()).await;
        self.respond_in(room, payload, rest);
    }

    fn respond_in(&self, room: Room, payload: Bytes, rest: &[u8]) {
        let frame = Frame::ChannelResponse { scope: self.scope.number, channel: self.number, payload };
        self.scope.send(frame.encode_with(rest), room, |_| {});
    }

    /// The channel's one response.
    pub async fn answer(self, payload: Bytes) {
        self.respond(payload).await;
        self.finish().await;
    }

    /// An error is the last response.
    pub async fn relay(self, responses: impl Stream<Item = Result<Bytes, Failure>>) {
        let mut responses = std::pin::pin!(responses);
        let success = Answer(Ok(Bytes::new())).encode();
        while let Some(response) = responses.next().await {
            match response {
                Ok(piece) => self.respond_with(success.clone(), &piece).await,
                failed => return self.answer(Answer(failed).encode()).await,
            }
        }
        self.finish().await;
    }

    /// Does not wait on other channels' data, so the connection's reader may call it.
    pub async fn refuse(self, payload: Option<Bytes>) {
        if let Some(payload) = payload {
            self.respond_in(self.scope.outbox.small_room().await, payload, &[]);
        }
        self.finish().await;
    }

    pub async fn finish(self) {
        let Self { scope, number, share } = self;
        let room = scope.outbox.small_room().await;
        scope.send(Frame::ChannelFinish { scope: scope.number, channel: number }.encode(), room, |numbers| {
            numbers.open.remove(&number);
            drop(share);
        });
    }
}

/// A channel that the server opened. What comes on it after this is dropped is ignored.
struct Own {
    scope: Arc<Scope>,
    number: u32,
}

impl Drop for Own {
    fn drop(&mut self) {
        self.scope.numbers().asked.remove(&self.number);
    }
}

pub(super) struct Asked {
    _own: Own,
    spool: Arc<Spool>,
}

impl Asked {
    pub async fn next(&self) -> Result<Option<Bytes>, Failure> {
        self.spool.next().await
    }

    /// Resolves if the client aborts, however much it had sent before.
    pub async fn failed(&self) -> Failure {
        self.spool.failed().await
    }
}

impl Drop for Asked {
    fn drop(&mut self) {
        self.spool.end(Err(Failure::new("cancelled", "nobody reads this channel")));
    }
}
