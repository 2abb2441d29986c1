//! The channel protocol: one WebSocket, from its authorization to its end.

mod channels;
mod connection;
mod endpoints;
mod exec;
mod files;
mod inbox;
mod outbox;
mod postgres;
mod remote;
mod scope;
mod spool;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::ws::{Message, WebSocket};
use axum::extract::{State, WebSocketUpgrade};
use axum::http::{Extensions, HeaderMap};
use axum::response::Response;
use futures_util::StreamExt;
use futures_util::future::OptionFuture;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use towline_agents::Host;
use towline_wire::{Frame, PIECE_BYTES_MAX};

use self::connection::Connection;
use self::outbox::Outbox;
use crate::console::{self, Arrival};

/// A larger message closes the socket.
const MESSAGE_BYTES_MAX: usize = 2 * PIECE_BYTES_MAX;

const AUTHORIZATION_WAIT_MAX: Duration = Duration::from_secs(10);

/// The most sockets that have yet to send a token. Each may buffer a whole message.
const UNAUTHENTICATED_MAX: usize = 256;

/// How many messages that are not frames may come before the authorization.
const EARLY_MESSAGES_MAX: usize = 64;

pub(crate) struct Sockets {
    host: Arc<Host>,
    connections: TaskTracker,
    /// The sockets that have yet to send a token, oldest first. An entry is cancelled when its socket stops waiting, or
    /// to evict it.
    unauthenticated: Mutex<VecDeque<CancellationToken>>,
}

impl Sockets {
    pub fn new(host: Arc<Host>, connections: TaskTracker) -> Self {
        Self { host, connections, unauthenticated: Mutex::default() }
    }

    /// Counts a new socket. At the limit the oldest is evicted, so that a flood cannot lock out a client that sends its
    /// token at once.
    fn admit(&self) -> CancellationToken {
        let mut unauthenticated = self.unauthenticated.lock().expect("nothing panics while it holds the list");
        unauthenticated.retain(|socket| !socket.is_cancelled());
        if unauthenticated.len() == UNAUTHENTICATED_MAX {
            unauthenticated.pop_front().inspect(CancellationToken::cancel);
        }
        let evicted = CancellationToken::new();
        unauthenticated.push_back(evicted.clone());
        evicted
    }
}

pub(crate) async fn upgrade(
    State(sockets): State<Arc<Sockets>>,
    extensions: Extensions,
    headers: HeaderMap,
    upgrade: WebSocketUpgrade,
) -> Response {
    let arrival = Arrival::of(&extensions, &headers);
    let upgrade = upgrade.max_message_size(MESSAGE_BYTES_MAX).max_frame_size(MESSAGE_BYTES_MAX);
    upgrade.on_upgrade(move |socket| {
        sockets.connections.track_future(serve(sockets.host.clone(), sockets.admit(), arrival, socket))
    })
}

async fn serve(host: Arc<Host>, evicted: CancellationToken, arrival: Arrival, mut socket: WebSocket) {
    let first = tokio::time::timeout(AUTHORIZATION_WAIT_MAX, evicted.run_until_cancelled(token(&mut socket))).await;
    evicted.cancel();
    let Ok(Some(Some(token))) = first else { return };
    let Ok((caller, session)) = console::authenticate(&host, &token, &arrival).await else { return };
    drop(token);
    let (sink, messages) = socket.split();
    let (outbox, writer) = Outbox::new();
    let connection = Connection::new(host.clone(), caller.clone(), outbox.clone());
    tokio::select! {
        () = connection.read(messages) => {}
        () = writer.write(sink) => {}
        () = outbox.until_silent() => {}
        () = caller.revoked() => {}
        Some(()) = OptionFuture::from(session.map(|session| host.sessions.clone().ended(session))) => {}
        () = host.closing() => {}
    }
    connection.end();
}

async fn token(socket: &mut WebSocket) -> Option<String> {
    for _ in 0..EARLY_MESSAGES_MAX {
        if let Message::Binary(bytes) = socket.recv().await?.ok()?
            && let Ok(frame) = Frame::decode(bytes)
        {
            return frame.token().map(Into::into);
        }
    }
    None
}
