//! A scope (one request on the socket) and its open channels, in both directions. No frame is sent for a scope after
//! its finish.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio_util::sync::CancellationToken;
use towline_wire::channel::{ClientChannel, Mcp, ServerChannel};
use towline_wire::{Answer, Failure, Frame};
use towline_workspaces::Question;

use super::outbox::{Outbox, Permit};
use super::spool::{Spool, SpoolBudget};

pub(super) struct Scope {
    number: u32,
    pub outbox: Outbox,
    budget: SpoolBudget,
    /// The client has sent stop, or its connection has ended.
    pub stop: CancellationToken,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    finished: bool,
    /// The numbers of the channels that the client has opened.
    open: HashSet<u32>,
    /// The channels that the server has opened, by number.
    server_channels: HashMap<u32, Receiver>,
    last_server_channel: u32,
    /// Whether a frame has gone or come since this was last looked at.
    busy: bool,
}

/// Where the responses on one of the server's channels go.
#[derive(Clone)]
enum Receiver {
    Bytes(Arc<Spool>),
    /// Each is `00` and bytes, or `01` and an `ERR`.
    TaggedBytes(Arc<Spool>),
    /// Each is kept whole. One that is too large, or finds the queue full, ends the channel.
    Messages {
        unread: mpsc::Sender<Bytes>,
        bytes_max: usize,
    },
}

/// A channel of notifications may have this many unread, each of at most this size. Any other has one response.
const UNREAD_NOTIFICATIONS_MAX: usize = 64;
const NOTIFICATION_BYTES_MAX: usize = 64 << 10;

impl Scope {
    pub fn new(number: u32, outbox: Outbox, budget: SpoolBudget, stop: CancellationToken) -> Arc<Self> {
        Arc::new(Self { number, outbox, budget, stop, state: Mutex::default() })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics while it holds a scope")
    }

    /// Queues `frame` and applies `change` under one lock, so that a channel's number is free exactly when its finish
    /// is sent.
    fn send(&self, frame: Bytes, permit: Permit, change: impl FnOnce(&mut State)) {
        let mut state = self.state();
        if !state.finished {
            state.busy = true;
            change(&mut state);
            self.outbox.push(frame, permit);
        }
    }

    pub async fn respond(&self, payload: Bytes) {
        let permit = self.outbox.reserve_small().await;
        self.send(Frame::Response { scope: self.number, payload }.encode(), permit, |_| {});
    }

    /// `freed` runs before the client can learn that the number is free.
    pub async fn finish(&self, freed: impl FnOnce()) {
        let permit = self.outbox.reserve_small().await;
        self.send(Frame::Finish { scope: self.number }.encode(), permit, |state| {
            state.finished = true;
            freed();
        });
    }

    /// `None` if that number is open already.
    pub fn open(self: &Arc<Self>, number: u32) -> Option<Channel> {
        self.state().open.insert(number).then(|| Channel { scope: self.clone(), number, open_slot: None })
    }

    pub fn was_busy(&self) -> bool {
        std::mem::take(&mut self.state().busy)
    }

    async fn open_server_channel(self: &Arc<Self>, request: &ServerChannel, receiver: Receiver) -> ServerChannelGuard {
        let permit = self.outbox.reserve_small().await;
        let number = {
            let state = &mut *self.state();
            let mut after_last = (1..).map(|step| state.last_server_channel.wrapping_add(step));
            state.last_server_channel =
                after_last.find(|number| !state.server_channels.contains_key(number)).expect("few are in use");
            state.server_channels.insert(state.last_server_channel, receiver);
            state.last_server_channel
        };
        self.send(
            Frame::ChannelRequest { scope: self.number, channel: number, payload: request.encode() }.encode(),
            permit,
            |_| {},
        );
        ServerChannelGuard { scope: self.clone(), number }
    }

    /// Opens a channel whose responses are a stream of bytes.
    pub async fn open_stream(self: &Arc<Self>, request: ServerChannel) -> ByteStream {
        let spool = Arc::new(Spool::new(self.budget.clone()));
        let receiver =
            if matches!(request, ServerChannel::Postgres { .. }) { Receiver::Bytes } else { Receiver::TaggedBytes };
        ByteStream { _guard: self.open_server_channel(&request, receiver(spool.clone())).await, spool }
    }

    /// Opens a channel for the container's request, and passes the responses on until either side closes. If the
    /// container gives up an MCP request, the channel's number goes to `cancelled`.
    pub async fn relay_request(self: Arc<Self>, question: Question, cancelled: mpsc::Sender<u32>) {
        let Question { request, responses } = question;
        let many = request == ServerChannel::Mcp(Mcp::Notifications);
        let (count, bytes_max) =
            if many { (UNREAD_NOTIFICATIONS_MAX, NOTIFICATION_BYTES_MAX) } else { (1, usize::MAX) };
        let (unread, mut answered) = mpsc::channel(count);
        let guard = self.open_server_channel(&request, Receiver::Messages { unread, bytes_max }).await;
        let passed = async {
            while let Some(response) = answered.recv().await
                && responses.send(response).await.is_ok()
                && many
            {}
        };
        tokio::select! {
            () = passed => {}
            () = responses.closed() => {
                if matches!(request, ServerChannel::Mcp(_)) {
                    cancelled.try_send(guard.number).ok();
                }
            }
        }
    }

    /// Handles a response on one of the server's channels, or with `None` its finish.
    pub async fn receive(&self, number: u32, payload: Option<Bytes>) {
        let Some(receiver) = self.state().server_channels.get(&number).cloned() else { return };
        self.state().busy = true;
        match (receiver, payload) {
            (Receiver::Bytes(spool) | Receiver::TaggedBytes(spool), None) => spool.end(Ok(())),
            (Receiver::Bytes(spool), Some(bytes)) => spool.push(bytes).await,
            (Receiver::TaggedBytes(spool), Some(tagged)) => match Answer::decode(tagged) {
                Ok(Answer(Ok(bytes))) => spool.push(bytes).await,
                Ok(Answer(Err(aborted))) => spool.end(Err(aborted)),
                Err(error) => {
                    spool.end(Err(Failure::new("invalid-request", format!("a piece does not decode: {error}"))))
                }
            },
            (Receiver::Messages { unread, bytes_max }, message) => {
                let message = message.filter(|message| message.len() <= bytes_max);
                // Copied, so that it does not keep the socket's whole buffer alive.
                if message.is_none_or(|message| unread.try_send(Bytes::copy_from_slice(&message)).is_err()) {
                    self.state().server_channels.remove(&number);
                }
            }
        }
    }
}

/// A channel that the client has just opened, with its request.
pub(super) type Opened = (Channel, ClientChannel);

/// A channel that the client opened.
pub(super) struct Channel {
    pub scope: Arc<Scope>,
    number: u32,
    /// Counts against the connection's limit of open channels.
    pub open_slot: Option<OwnedSemaphorePermit>,
}

impl Channel {
    pub async fn respond(&self, payload: Bytes) {
        self.respond_with(payload, &[]).await;
    }

    async fn respond_with(&self, payload: Bytes, rest: &[u8]) {
        let permit = self.scope.outbox.reserve(payload.len() + rest.len()).await;
        self.respond_in(permit, payload, rest);
    }

    fn respond_in(&self, permit: Permit, payload: Bytes, rest: &[u8]) {
        let frame = Frame::ChannelResponse { scope: self.scope.number, channel: self.number, payload };
        self.scope.send(frame.encode_with(rest), permit, |_| {});
    }

    /// The channel's one response.
    pub async fn answer(self, payload: Bytes) {
        self.respond(payload).await;
        self.finish().await;
    }

    /// Sends each response, and then the finish. An error is the last response.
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
            self.respond_in(self.scope.outbox.reserve_small().await, payload, &[]);
        }
        self.finish().await;
    }

    pub async fn finish(self) {
        let Self { scope, number, open_slot } = self;
        let permit = scope.outbox.reserve_small().await;
        scope.send(Frame::ChannelFinish { scope: scope.number, channel: number }.encode(), permit, |state| {
            state.open.remove(&number);
            drop(open_slot);
        });
    }
}

/// A channel that the server opened. What comes on it after this is dropped is ignored.
struct ServerChannelGuard {
    scope: Arc<Scope>,
    number: u32,
}

impl Drop for ServerChannelGuard {
    fn drop(&mut self) {
        self.scope.state().server_channels.remove(&self.number);
    }
}

pub(super) struct ByteStream {
    _guard: ServerChannelGuard,
    spool: Arc<Spool>,
}

impl ByteStream {
    pub async fn next(&self) -> Result<Option<Bytes>, Failure> {
        self.spool.next().await
    }

    /// Resolves if the client aborts, however much it had sent before.
    pub async fn failed(&self) -> Failure {
        self.spool.failed().await
    }
}

impl Drop for ByteStream {
    fn drop(&mut self) {
        self.spool.end(Err(Failure::new("cancelled", "nobody reads this channel")));
    }
}
