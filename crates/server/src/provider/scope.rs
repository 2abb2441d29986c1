//! One scope's channel numbers, in both directions. Once it has finished, no frame that bears it is sent.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;
use towline_wire::channel::ServerChannel;
use towline_wire::{Answer, Failure, Frame};

use super::outbox::{Outbox, Room};
use super::spool::{Disk, Spool};

pub(super) struct Scope {
    number: u32,
    outbox: Outbox,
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
    asked: HashMap<u32, (ServerChannel, Arc<Spool>)>,
    last_asked: u32,
}

impl Scope {
    pub fn new(number: u32, outbox: Outbox, disk: Disk, stop: CancellationToken) -> Arc<Self> {
        Arc::new(Self { number, outbox, disk, stop, numbers: Mutex::default() })
    }

    fn numbers(&self) -> MutexGuard<'_, Numbers> {
        self.numbers.lock().expect("nothing panics while it holds a scope")
    }

    /// `change` and the frame's place in the queue are one step, so a number is free exactly when its finish is sent.
    fn send(&self, frame: &Frame, room: Room, change: impl FnOnce(&mut Numbers)) {
        let frame = frame.encode();
        let mut numbers = self.numbers();
        if !numbers.finished {
            change(&mut numbers);
            self.outbox.push(frame, room);
        }
    }

    pub async fn respond(&self, payload: Bytes) {
        let room = self.outbox.small_room().await;
        self.send(&Frame::Response { scope: self.number, payload }, room, |_| {});
    }

    /// `freed` runs before the client can learn that the number is free.
    pub async fn finish(&self, freed: impl FnOnce()) {
        let room = self.outbox.small_room().await;
        self.send(&Frame::Finish { scope: self.number }, room, |numbers| {
            numbers.finished = true;
            freed();
        });
    }

    /// `None` if that number is open already.
    pub fn open(self: &Arc<Self>, number: u32) -> Option<Channel> {
        self.numbers().open.insert(number).then(|| Channel { scope: self.clone(), number, share: None })
    }

    pub async fn ask(self: &Arc<Self>, request: ServerChannel) -> Asked {
        let (room, spool) = (self.outbox.small_room().await, Arc::new(Spool::new(self.disk.clone())));
        let number = {
            let numbers = &mut *self.numbers();
            let mut after_last = (1..).map(|step| numbers.last_asked.wrapping_add(step));
            numbers.last_asked = after_last.find(|number| !numbers.asked.contains_key(number)).expect("few are in use");
            numbers.asked.insert(numbers.last_asked, (request.clone(), spool.clone()));
            numbers.last_asked
        };
        self.send(
            &Frame::ChannelRequest { scope: self.number, channel: number, payload: request.encode() },
            room,
            |_| {},
        );
        Asked { scope: self.clone(), number, spool }
    }

    /// A response on one of the server's channels, or with `None` its finish.
    pub async fn answered(&self, number: u32, payload: Option<Bytes>) {
        let Some((request, spool)) = self.numbers().asked.get(&number).cloned() else { return };
        match (payload, request) {
            (None, _) => spool.end(Ok(())),
            (Some(bytes), ServerChannel::Postgres { .. }) => spool.push(bytes).await,
            (Some(tagged), _) => match Answer::decode(tagged) {
                Ok(Answer(Ok(bytes))) => spool.push(bytes).await,
                Ok(Answer(Err(aborted))) => spool.end(Err(aborted)),
                Err(error) => {
                    spool.end(Err(Failure::new("invalid-request", format!("a piece does not decode: {error}"))))
                }
            },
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
        let room = self.scope.outbox.room_for(&payload).await;
        self.respond_in(room, payload);
    }

    fn respond_in(&self, room: Room, payload: Bytes) {
        self.scope.send(
            &Frame::ChannelResponse { scope: self.scope.number, channel: self.number, payload },
            room,
            |_| {},
        );
    }

    /// Does not wait on other channels' data, so the connection's reader may call it.
    pub async fn refuse(self, payload: Option<Bytes>) {
        if let Some(payload) = payload {
            self.respond_in(self.scope.outbox.small_room().await, payload);
        }
        self.finish().await;
    }

    pub async fn finish(self) {
        let Self { scope, number, share } = self;
        let room = scope.outbox.small_room().await;
        scope.send(&Frame::ChannelFinish { scope: scope.number, channel: number }, room, |numbers| {
            numbers.open.remove(&number);
            drop(share);
        });
    }
}

/// A channel that the server opened. What comes on it after it is dropped is ignored.
pub(super) struct Asked {
    scope: Arc<Scope>,
    number: u32,
    spool: Arc<Spool>,
}

impl Asked {
    pub async fn next(&self) -> Result<Option<Bytes>, Failure> {
        self.spool.next().await
    }
}

impl Drop for Asked {
    fn drop(&mut self) {
        self.scope.numbers().asked.remove(&self.number);
        self.spool.end(Err(Failure::new("cancelled", "nobody reads this channel")));
    }
}
