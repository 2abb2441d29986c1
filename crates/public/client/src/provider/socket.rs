//! The task that owns the WebSocket.

use std::pin::pin;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{FutureExt, Sink, SinkExt, Stream, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Notify, mpsc};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{self, Message};
use towline_http::root_cause;
use towline_wire::Frame;

use super::outbox::{Outbox, Outgoing, WeakOutbox};
use super::routes::Routes;
use super::window::Window;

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
        let shared = Shared::default();
        let ended = tokio::select! {
            ended = read(messages, &owned.0, replies, &shared) => ended,
            ended = write(sink, outgoing, &shared) => ended,
        };
        owned.0.lose(ended.map_or_else(|error| root_cause(&error), |()| "the socket was closed".into()));
    });
    (outbox, routes)
}

/// Between the reader and the writer.
#[derive(Default)]
struct Shared {
    paused: Notify,
    window: Mutex<Window>,
}

impl Shared {
    fn window(&self) -> MutexGuard<'_, Window> {
        self.window.lock().expect("nothing panics while it holds the window")
    }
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
    shared: &Shared,
) -> tungstenite::Result<()> {
    while let Some(message) = messages.next().await {
        let bytes = match message? {
            Message::Binary(bytes) => bytes,
            Message::Pong(payload) => {
                shared.window().pong(&payload);
                continue;
            }
            _ => continue,
        };
        let (Ok(frame), Some(replies)) = (Frame::decode(bytes), replies.upgrade()) else { continue };
        let channel = match frame {
            Frame::ChannelResponse { scope, channel, .. } => Some((scope, channel)),
            _ => None,
        };
        let Some((slot, payload)) = routes.route(frame, replies) else { continue };
        let mut delivered = pin!(slot.deliver(payload));
        if delivered.as_mut().now_or_never().is_some() {
            continue;
        }
        shared.window().set_deaf(true);
        while tokio::time::timeout(STALL_MAX, &mut delivered).await.is_err() {
            if channel.is_some_and(|(scope, channel)| routes.evict(scope, channel)) {
                break;
            }
            shared.paused.notify_one();
        }
        shared.window().set_deaf(false);
    }
    Ok(())
}

async fn write(
    mut sink: impl Sink<Message, Error = tungstenite::Error> + Unpin,
    mut outgoing: mpsc::UnboundedReceiver<Outgoing>,
    shared: &Shared,
) -> tungstenite::Result<()> {
    let mut is_first = true;
    loop {
        tokio::select! {
            next = outgoing.recv() => {
                let Some(Outgoing { frame, room }) = next else { return sink.close().await };
                sink.feed(Message::Binary(frame)).await?;
                // The authorization comes first.
                let ping = if std::mem::take(&mut is_first) { Some(shared.window().probe()) } else { shared.window().sent(room) };
                if let Some(ping) = ping {
                    sink.feed(Message::Ping(ping)).await?;
                }
            }
            // The server's pings lie unread behind the pause, and it hangs up on a client that shows no life.
            () = shared.paused.notified() => sink.feed(Message::Pong(Bytes::new())).await?,
        }
        if outgoing.is_empty() {
            sink.flush().await?;
        }
    }
}
