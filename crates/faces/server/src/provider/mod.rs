//! The channel protocol: one WebSocket, from its authorization to its end.

mod channels;
mod connection;
mod detour;
mod endpoints;
mod files;
mod inside;
mod outbox;
mod postgres;
mod scope;
mod spool;
mod verbs;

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

/// Sockets that have yet to send a token. Each may hold a message.
const STRANGERS_MAX: usize = 256;

/// How many messages that mean nothing may come before the authorization.
const EARLY_MESSAGES_MAX: usize = 64;

pub(crate) struct Sockets {
    host: Arc<Host>,
    connections: TaskTracker,
    /// The sockets that have yet to send a token, oldest first. A cancelled one has left.
    strangers: Mutex<VecDeque<CancellationToken>>,
}

impl Sockets {
    pub fn new(host: Arc<Host>, connections: TaskTracker) -> Self {
        Self { host, connections, strangers: Mutex::default() }
    }

    /// The oldest makes room, so that a flood cannot lock out a client that sends its token at once.
    fn admit_stranger(&self) -> CancellationToken {
        let mut strangers = self.strangers.lock().expect("nothing panics while it holds the strangers");
        strangers.retain(|stranger| !stranger.is_cancelled());
        if strangers.len() == STRANGERS_MAX {
            strangers.pop_front().inspect(CancellationToken::cancel);
        }
        let stay = CancellationToken::new();
        strangers.push_back(stay.clone());
        stay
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
        sockets.connections.track_future(serve(sockets.host.clone(), sockets.admit_stranger(), arrival, socket))
    })
}

async fn serve(host: Arc<Host>, stay: CancellationToken, arrival: Arrival, mut socket: WebSocket) {
    let first = tokio::time::timeout(AUTHORIZATION_WAIT_MAX, stay.run_until_cancelled(token(&mut socket))).await;
    stay.cancel();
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
