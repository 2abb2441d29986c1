//! Routes an authorized client's frames to their scopes, and bounds how much it may have open.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use axum::extract::ws::Message;
use bytes::Bytes;
use futures_util::future::OptionFuture;
use futures_util::{Stream, StreamExt};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_util::sync::CancellationToken;
use towline_accounts::Caller;
use towline_agents::Host;
use towline_wire::channel::ClientChannel;
use towline_wire::endpoint::Endpoint;
use towline_wire::{Failure, Frame};

use super::channels;
use super::outbox::Outbox;
use super::scope::{Opened, Scope};
use super::spool::SpoolBudget;
use super::{endpoints, remote};

/// How many scopes a connection may have open, and how many channels in all of them.
const OPEN_MAX: usize = 1_024;

/// A request takes one more permit for each time that it is this large, which bounds the memory that open requests
/// hold.
const BYTES_PER_PERMIT: usize = 64 << 10;

#[derive(Clone)]
struct Route {
    scope: Arc<Scope>,
    channels: mpsc::UnboundedSender<Opened>,
}

pub(super) struct Connection {
    host: Arc<Host>,
    caller: Caller,
    outbox: Outbox,
    budget: SpoolBudget,
    routes: Mutex<HashMap<u32, Route>>,
    /// The scopes that other replicas serve.
    remote_scopes: Mutex<HashMap<u32, mpsc::Sender<Bytes>>>,
    scope_permits: Arc<Semaphore>,
    channel_permits: Arc<Semaphore>,
    ended: CancellationToken,
}

fn acquire(of: &Arc<Semaphore>, payload: &[u8], what: &str) -> Result<OwnedSemaphorePermit, Failure> {
    let count = 1 + payload.len() / BYTES_PER_PERMIT;
    of.clone().try_acquire_many_owned(count as u32).map_err(|_| {
        Failure::new("too-many", format!("this connection is at its limit of {OPEN_MAX} open {what}: let some finish"))
    })
}

impl Connection {
    pub fn new(host: Arc<Host>, caller: Caller, outbox: Outbox) -> Arc<Self> {
        Arc::new(Self {
            budget: SpoolBudget::new(host.scratch.clone()),
            host,
            caller,
            outbox,
            routes: Mutex::default(),
            remote_scopes: Mutex::default(),
            scope_permits: Semaphore::new(OPEN_MAX).into(),
            channel_permits: Semaphore::new(OPEN_MAX).into(),
            ended: CancellationToken::new(),
        })
    }

    /// Stops every scope.
    pub fn end(&self) {
        self.ended.cancel();
    }

    fn routes(&self) -> MutexGuard<'_, HashMap<u32, Route>> {
        self.routes.lock().expect("nothing panics while it holds the routes")
    }

    fn route(&self, scope: u32) -> Option<Route> {
        self.routes().get(&scope).cloned()
    }

    fn remote_scopes(&self) -> MutexGuard<'_, HashMap<u32, mpsc::Sender<Bytes>>> {
        self.remote_scopes.lock().expect("nothing panics while it holds the remote scopes")
    }

    fn remote_scope(&self, frame: &Frame) -> Option<mpsc::Sender<Bytes>> {
        match frame {
            Frame::ChannelRequest { scope, .. }
            | Frame::ChannelResponse { scope, .. }
            | Frame::ChannelFinish { scope, .. } => self.remote_scopes().get(scope).cloned(),
            _ => None,
        }
    }

    /// Returns when the socket has closed, or must be.
    pub async fn read<E>(self: &Arc<Self>, mut messages: impl Stream<Item = Result<Message, E>> + Unpin) {
        while let Some(Ok(message)) = messages.next().await {
            self.outbox.note_activity();
            match message {
                Message::Binary(bytes) => match Frame::decode(bytes.clone()) {
                    Ok(frame) if self.remote_scope(&frame).is_some() => {
                        OptionFuture::from(self.remote_scope(&frame).as_ref().map(|remote| remote.send(bytes))).await;
                    }
                    Ok(Frame::Authorization { .. }) => return,
                    Ok(Frame::Request { scope, payload }) => self.request(scope, payload).await,
                    Ok(Frame::ChannelRequest { scope, channel, payload }) => self.open(scope, channel, payload).await,
                    Ok(Frame::ChannelResponse { scope, channel, payload }) => {
                        self.answer(scope, channel, Some(payload)).await
                    }
                    Ok(Frame::ChannelFinish { scope, channel }) => self.answer(scope, channel, None).await,
                    Ok(Frame::Response { .. } | Frame::Finish { .. }) | Err(_) => {}
                },
                Message::Ping(_) => self.outbox.count_pong().await,
                Message::Text(_) | Message::Pong(_) | Message::Close(_) => {}
            }
        }
    }

    async fn request(self: &Arc<Self>, number: u32, payload: Bytes) {
        if self.route(number).is_some() || self.remote_scopes().contains_key(&number) {
            return;
        }
        let scope = Scope::new(number, self.outbox.clone(), self.budget.clone(), self.ended.child_token());
        let Ok(endpoint) = Endpoint::decode(&payload) else { return scope.finish(|| {}).await };
        let admitted = async {
            let permit = acquire(&self.scope_permits, &payload, "scopes")?;
            let Endpoint::Attach(attach) = &endpoint else { return Ok((permit, Vec::new())) };
            Ok((permit, self.host.replicas.attach_holders(&self.caller, &attach.id).await?))
        };
        let (permit, peers) = match admitted.await {
            Ok(admitted) => admitted,
            Err(failure) => {
                scope.respond(endpoints::refusal(&endpoint, failure)).await;
                return scope.finish(|| {}).await;
            }
        };
        let connection = self.clone();
        if !peers.is_empty() {
            let (frames, unsent) = mpsc::channel(remote::UNSENT_FRAMES_MAX);
            let request = Frame::Request { scope: number, payload };
            self.remote_scopes().insert(number, frames);
            return drop(tokio::spawn(async move {
                remote::serve(peers, request.encode(), &scope, &connection.outbox, unsent).await;
                scope.finish(|| drop((connection.remote_scopes().remove(&number), permit))).await;
            }));
        }
        let (channels, opened) = mpsc::unbounded_channel();
        self.routes().insert(number, Route { scope: scope.clone(), channels });
        tokio::spawn(async move {
            endpoints::serve(&connection.host, &connection.caller, endpoint, &scope, opened).await;
            scope.finish(|| drop((connection.routes().remove(&number), permit))).await;
        });
    }

    async fn open(&self, scope: u32, number: u32, payload: Bytes) {
        let Some(Route { scope, channels }) = self.route(scope) else { return };
        let Some(mut channel) = scope.open(number) else { return };
        match ClientChannel::decode(&payload) {
            Err(_) => channel.refuse(None).await,
            Ok(ClientChannel::Stop) => scope.stop.cancel(),
            Ok(request) => match acquire(&self.channel_permits, &payload, "channels") {
                Ok(permit) => {
                    channel.open_slot = Some(permit);
                    // It fails only when the scope is ending, and that ends the channel too.
                    channels.send((channel, request)).ok();
                }
                Err(failure) => channel.refuse(channels::refusal(&request, failure)).await,
            },
        }
    }

    async fn answer(&self, scope: u32, number: u32, payload: Option<Bytes>) {
        if let Some(route) = self.route(scope) {
            route.scope.receive(number, payload).await;
        }
    }
}
