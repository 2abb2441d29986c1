//! An attach to a container that another replica runs. The scope's frames are proxied unchanged, over a WebSocket of
//! their own.

use axum::http::header::{CONNECTION, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION, UPGRADE};
use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use tokio::sync::mpsc;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use towline_cluster::Peer;
use towline_wire::{Answer, Frame};

use super::outbox::Outbox;
use super::scope::Scope;
use crate::forward::{HTTP, unreachable};

/// When this many of the client's frames are queued, reading from its socket pauses.
pub(super) const UNSENT_FRAMES_MAX: usize = 16;

type Socket = WebSocketStream<reqwest::Upgraded>;

async fn next_frame(
    socket: &mut (impl StreamExt<Item = tokio_tungstenite::tungstenite::Result<Message>> + Unpin),
) -> Option<Bytes> {
    loop {
        if let Message::Binary(bytes) = socket.next().await?.ok()? {
            return Some(bytes);
        }
    }
}

/// The socket, and the scope's one response.
async fn attach(peer: &Peer, request: &Bytes) -> Option<(Socket, Bytes)> {
    let upgrade = HTTP.get(format!("{}/provider", peer.url)).header(CONNECTION, "upgrade").header(UPGRADE, "websocket");
    let upgrade = upgrade.header(SEC_WEBSOCKET_VERSION, 13).header(SEC_WEBSOCKET_KEY, generate_key());
    let stream = upgrade.send().await.ok()?.upgrade().await.ok()?;
    // The other replica has bounded what it sends.
    let config = WebSocketConfig::default().max_message_size(None).max_frame_size(None);
    let mut socket = WebSocketStream::from_raw_socket(stream, Role::Client, Some(config)).await;
    socket.feed(Message::Binary(Frame::authorization(&peer.token).encode())).await.ok()?;
    socket.send(Message::Binary(request.clone())).await.ok()?;
    let Frame::Response { payload, .. } = Frame::decode(next_frame(&mut socket).await?).ok()? else { return None };
    Some((socket, payload))
}

/// Returns when only the scope's finish is left to send. `request` is the frame that opened it.
pub(super) async fn serve(
    peers: Vec<Peer>,
    request: Bytes,
    scope: &Scope,
    outbox: &Outbox,
    unsent: mpsc::Receiver<Bytes>,
) {
    let mut refusal = None;
    for peer in peers {
        let attached = tokio::select! {
            attached = attach(&peer, &request) => attached,
            () = peer.clone().gone() => None,
            () = scope.stop.cancelled() => return,
        };
        let Some((socket, response)) = attached else { continue };
        if !matches!(Answer::decode(response.clone()), Ok(Answer(Ok(_)))) {
            refusal = Some(response);
            continue;
        }
        scope.respond(response).await;
        return tokio::select! {
            () = relay(socket, outbox, unsent) => {}
            () = peer.gone() => {}
            () = scope.stop.cancelled() => {}
        };
    }
    scope.respond(refusal.unwrap_or_else(|| Answer(Err(unreachable().into())).encode())).await;
}

async fn relay(socket: Socket, outbox: &Outbox, mut unsent: mpsc::Receiver<Bytes>) {
    let (mut sink, mut messages) = socket.split();
    let to_replica = async {
        while let Some(frame) = unsent.recv().await
            && sink.send(Message::Binary(frame)).await.is_ok()
        {}
    };
    let to_client = async {
        while let Some(frame) = next_frame(&mut messages).await
            && !matches!(Frame::decode(frame.clone()), Ok(Frame::Finish { .. }))
        {
            let permit = outbox.reserve(frame.len()).await;
            outbox.push(frame, permit);
        }
    };
    tokio::select! {
        () = to_replica => {}
        () = to_client => {}
    }
}
