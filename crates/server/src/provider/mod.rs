//! The channel protocol: one WebSocket, from its authorization to its end.

mod channels;
mod connection;
mod endpoints;
mod files;
mod inside;
mod outbox;
mod postgres;
mod scope;
mod spool;
mod verbs;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::ws::{Message, WebSocket};
use axum::extract::{State, WebSocketUpgrade};
use axum::response::Response;
use futures_util::StreamExt;
use tokio_util::task::TaskTracker;
use towline_hosted::{Caller, Host};
use towline_wire::{Frame, PIECE_BYTES_MAX};

use self::connection::Connection;
use self::outbox::Outbox;

/// A larger message closes the socket.
const MESSAGE_BYTES_MAX: usize = 2 * PIECE_BYTES_MAX;

const AUTHORIZATION_WAIT_MAX: Duration = Duration::from_secs(10);

/// How many messages that mean nothing may come before the authorization.
const EARLY_MESSAGES_MAX: usize = 64;

pub(crate) struct Sockets {
    host: Host,
    connections: TaskTracker,
}

impl Sockets {
    pub fn new(host: Host, connections: TaskTracker) -> Self {
        Self { host, connections }
    }
}

pub(crate) async fn upgrade(State(sockets): State<Arc<Sockets>>, upgrade: WebSocketUpgrade) -> Response {
    let upgrade = upgrade.max_message_size(MESSAGE_BYTES_MAX).max_frame_size(MESSAGE_BYTES_MAX);
    upgrade.on_upgrade(move |socket| sockets.connections.track_future(serve(sockets.host.clone(), socket)))
}

async fn serve(host: Host, mut socket: WebSocket) {
    let Ok(Some(caller)) = tokio::time::timeout(AUTHORIZATION_WAIT_MAX, authorize(&host, &mut socket)).await else {
        return;
    };
    let (sink, messages) = socket.split();
    let (outbox, writer) = Outbox::new();
    let connection = Connection::new(host.clone(), caller.clone(), outbox.clone());
    tokio::select! {
        () = connection.read(messages) => {}
        () = writer.write(sink) => {}
        () = outbox.until_silent() => {}
        () = caller.revoked() => {}
        () = host.closing() => {}
    }
    connection.end();
}

async fn authorize(host: &Host, socket: &mut WebSocket) -> Option<Caller> {
    for _ in 0..EARLY_MESSAGES_MAX {
        if let Message::Binary(bytes) = socket.recv().await?.ok()?
            && let Ok(frame) = Frame::decode(bytes)
        {
            return host.authenticate(frame.token()?).await.ok();
        }
    }
    None
}
