//! The open scopes and channels of a connection, and where each frame from the server belongs.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};
use towline_wire::Frame;
use towline_wire::channel::{ClientChannel, ServerChannel};
use towline_wire::endpoint::Endpoint;

use super::handlers::{Handlers, OpenRequests};
use super::inbox::{Inbox, Slot, inbox};
use super::outbox::{Outbox, Responder};
use crate::Error;

/// Database connections that may wait to be accepted. More are declined.
const UNACCEPTED_CONNECTIONS_MAX: usize = 1024;

#[derive(Clone, Default)]
pub struct Routes(Arc<Mutex<Table>>);

#[derive(Default)]
struct Table {
    scopes: HashMap<u32, Scope>,
    last_scope: u32,
    /// Why the socket closed.
    lost: Option<String>,
}

struct Scope {
    /// For the scope's own response, until it has come.
    answer: Option<Slot>,
    channels: HashMap<u32, Channel>,
    last_channel: u32,
    connections: mpsc::Sender<(u32, Responder)>,
    requests: OpenRequests,
    /// The channel on which the server cancels its MCP requests. It is opened when the first of them comes.
    cancellations: Option<u32>,
    _ends: DropGuard,
}

struct Channel {
    responses: Slot,
    /// Takes the server's request for a write's content. A write's id is its channel's number.
    content: Option<oneshot::Sender<Responder>>,
}

pub struct OpenedScope {
    pub number: u32,
    pub answer: Inbox,
    pub connections: mpsc::Receiver<(u32, Responder)>,
    pub ended: CancellationToken,
}

impl Routes {
    fn table(&self) -> MutexGuard<'_, Table> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn open_scope(&self, outbox: &Outbox, endpoint: &Endpoint, handlers: Handlers) -> OpenedScope {
        let (slot, answer) = inbox();
        let ended = CancellationToken::new();
        let (announce, connections) = mpsc::channel(UNACCEPTED_CONNECTIONS_MAX);
        let scope = Scope {
            answer: Some(slot),
            channels: HashMap::new(),
            last_channel: 0,
            connections: announce,
            requests: OpenRequests::new(handlers),
            cancellations: None,
            _ends: ended.clone().drop_guard(),
        };
        let table = &mut *self.table();
        let number = next_free(&mut table.last_scope, &table.scopes);
        if table.lost.is_some() {
            scope.fail(|| table.why_ended());
        } else {
            table.scopes.insert(number, scope);
            outbox.send(Frame::Request { scope: number, payload: endpoint.encode() });
        }
        OpenedScope { number, answer, connections, ended }
    }

    /// `request` is given the channel's number.
    pub fn open_channel(
        &self,
        outbox: &Outbox,
        scope: u32,
        content: Option<oneshot::Sender<Responder>>,
        request: impl FnOnce(u32) -> ClientChannel,
    ) -> Inbox {
        let (responses, inbox) = inbox();
        let mut table = self.table();
        match table.scopes.get_mut(&scope) {
            Some(open) => {
                let channel = next_free(&mut open.last_channel, &open.channels);
                open.channels.insert(channel, Channel { responses, content });
                outbox.send(Frame::ChannelRequest { scope, channel, payload: request(channel).encode() });
            }
            None => responses.fail(table.why_ended()),
        }
        inbox
    }

    /// Acts on a frame. A response is handed back with its slot, since delivering it may wait.
    pub fn route(&self, frame: Frame, outbox: Outbox) -> Option<(Slot, Bytes)> {
        let scopes = &mut self.table().scopes;
        match frame {
            Frame::Response { scope, payload } => return Some((scopes.get_mut(&scope)?.answer.take()?, payload)),
            Frame::ChannelResponse { scope, channel, payload } => {
                let scope = scopes.get_mut(&scope)?;
                if scope.cancellations != Some(channel) {
                    return Some((scope.channels.get(&channel)?.responses.clone(), payload));
                }
                scope.requests.cancel(u32::from_be_bytes(payload[..].try_into().ok()?));
            }
            Frame::Finish { scope } => {
                let mut scope = scopes.remove(&scope)?;
                // With no response before it, this is a bare finish.
                scope.answer = None;
                scope.fail(|| Error::Ended);
            }
            Frame::ChannelFinish { scope, channel } => drop(scopes.get_mut(&scope)?.channels.remove(&channel)),
            Frame::ChannelRequest { scope, channel, payload } => {
                scopes.get_mut(&scope)?.serve(&payload, &outbox, scope, channel);
            }
            Frame::Authorization { .. } | Frame::Request { .. } => {}
        }
        None
    }

    /// Fails a channel whose reader has stalled, unless it holds up nobody else. Says whether it did.
    pub fn evict(&self, scope: u32, channel: u32) -> bool {
        let scopes = &mut self.table().scopes;
        let readers = scopes.values().flat_map(Scope::slots).filter(|slot| slot.has_reader()).count();
        let stalled = scopes.get_mut(&scope).filter(|_| readers > 1).and_then(|scope| scope.channels.remove(&channel));
        stalled.map(|stalled| stalled.responses.fail(Error::Lagged)).is_some()
    }

    pub fn lose(&self, cause: String) {
        let mut table = self.table();
        for (_, scope) in table.scopes.drain() {
            scope.fail(|| Error::Disconnected(cause.clone()));
        }
        table.lost.get_or_insert(cause);
    }
}

impl Table {
    fn why_ended(&self) -> Error {
        self.lost.clone().map_or(Error::Ended, Error::Disconnected)
    }
}

impl Scope {
    fn slots(&self) -> impl Iterator<Item = &Slot> {
        self.answer.iter().chain(self.channels.values().map(|channel| &channel.responses))
    }

    fn fail(self, error: impl Fn() -> Error) {
        self.slots().for_each(|slot| slot.clone().fail(error()));
    }

    /// A responder that nobody takes is dropped, which finishes its channel.
    fn serve(&mut self, request: &[u8], outbox: &Outbox, scope: u32, channel: u32) {
        let responder = Responder::new(outbox.clone(), scope, channel);
        match ServerChannel::decode(request) {
            Ok(ServerChannel::WriteBytes { write_id }) => {
                let responder = responder.aborting();
                if let Some(writer) = self.channels.get_mut(&write_id).and_then(|write| write.content.take()) {
                    let _ = writer.send(responder);
                }
            }
            Ok(ServerChannel::Postgres { connection }) => drop(self.connections.try_send((connection, responder))),
            Ok(ServerChannel::Mcp(request)) => {
                if self.cancellations.is_none() && self.requests.serves_mcp() {
                    let channel = *self.cancellations.insert(next_free(&mut self.last_channel, &self.channels));
                    outbox.send(Frame::ChannelRequest {
                        scope,
                        channel,
                        payload: ClientChannel::Cancellations.encode(),
                    });
                }
                self.requests.mcp(channel, request, responder);
            }
            Ok(ServerChannel::Vault(request)) => self.requests.vault(request, responder),
            _ => {}
        }
    }
}

/// Counts up and does not take the lowest, so that a late frame for a closed number cannot reach its successor.
fn next_free<T>(last: &mut u32, open: &HashMap<u32, T>) -> u32 {
    loop {
        *last = last.wrapping_add(1);
        if !open.contains_key(last) {
            return *last;
        }
    }
}
