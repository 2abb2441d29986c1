//! The task that owns the WebSocket.

use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Sink, SinkExt, Stream, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Notify, mpsc};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{self, Message};
use towline_http::root_cause;
use towline_wire::Frame;

use super::outbox::{Outbox, Outgoing, WeakOutbox};
use super::routes::Routes;

/// A filetree's snapshot is one frame, however many files there are.
const FRAME_BYTES_MAX: usize = 512 << 20;
/// How long a full channel may hold up the others before it fails alone.
const STALL_MAX: Duration = Duration::from_secs(10);

pub async fn spawn(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> (Outbox, Routes) {
    let limit = Some(FRAME_BYTES_MAX);
    let config = WebSocketConfig::default().max_message_size(limit).max_frame_size(limit);
    let (sink, messages) = WebSocketStream::from_raw_socket(stream, Role::Client, Some(config)).await.split();
    let (outbox, outgoing) = Outbox::new();
    let routes = Routes::default();
    let replies = outbox.downgrade();
    let owned = Owned(routes.clone());
    tokio::spawn(async move {
        let paused = Notify::new();
        let ended = tokio::select! {
            ended = read(messages, &owned.0, replies, &paused) => ended,
            ended = write(sink, outgoing, &paused) => ended,
        };
        owned.0.lose(ended.map_or_else(|error| root_cause(&error), |()| "the socket was closed".into()));
    });
    (outbox, routes)
}

/// If the task is dropped with its runtime, readers must not take that for their channels' finish.
struct Owned(Routes);

impl Drop for Owned {
    fn drop(&mut self) {
        self.0.lose("its runtime was shut down".into());
    }
}

async fn read(
    mut messages: impl Stream<Item = tungstenite::Result<Message>> + Unpin,
    routes: &Routes,
    replies: WeakOutbox,
    paused: &Notify,
) -> tungstenite::Result<()> {
    while let Some(message) = messages.next().await {
        let Message::Binary(bytes) = message? else { continue };
        let (Ok(frame), Some(replies)) = (Frame::decode(bytes), replies.upgrade()) else { continue };
        let channel = match frame {
            Frame::ChannelResponse { scope, channel, .. } => Some((scope, channel)),
            _ => None,
        };
        let Some((slot, payload)) = routes.route(frame, replies) else { continue };
        let mut delivered = pin!(slot.deliver(payload));
        while tokio::time::timeout(STALL_MAX, &mut delivered).await.is_err() {
            if channel.is_some_and(|(scope, channel)| routes.evict(scope, channel)) {
                break;
            }
            paused.notify_one();
        }
    }
    Ok(())
}

async fn write(
    mut sink: impl Sink<Message, Error = tungstenite::Error> + Unpin,
    mut outgoing: mpsc::UnboundedReceiver<Outgoing>,
    paused: &Notify,
) -> tungstenite::Result<()> {
    loop {
        tokio::select! {
            next = outgoing.recv() => {
                let Some(Outgoing { frame, room }) = next else { return sink.close().await };
                sink.feed(Message::Binary(frame)).await?;
                drop(room);
            }
            // The server's pings lie unread behind the pause, and it hangs up on a client that shows no life.
            () = paused.notified() => sink.feed(Message::Pong(Bytes::new())).await?,
        }
        if outgoing.is_empty() {
            sink.flush().await?;
        }
    }
}
