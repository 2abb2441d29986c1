//! The channel protocol byte by byte, with none of Towline's own codec, for what the client library would never send.

use futures_util::{SinkExt, StreamExt};
use serde_json::Value;
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream, connect_async_with_config};

use super::{User, run_request, soon};

/// Type, scope, channel and payload.
type Frame = (u8, u32, u32, Vec<u8>);

pub struct Wire(WebSocketStream<MaybeTlsStream<TcpStream>>);

impl Wire {
    pub async fn unauthorized(user: &User) -> Self {
        let url = format!("{}/provider", user.url().replace("http", "ws"));
        Self(soon(connect_async_with_config(url, None, true)).await.unwrap().0)
    }

    pub async fn new(user: &User) -> Self {
        let mut wire = Self::unauthorized(user).await;
        wire.send(0, 0, 0, format!("\0{}", user.token)).await;
        wire
    }

    /// A socket that has been closed shows at the next read.
    pub async fn message(&mut self, message: Message) {
        soon(self.0.send(message)).await.ok();
    }

    pub async fn send(&mut self, kind: u8, scope: u32, channel: u32, payload: impl AsRef<[u8]>) {
        let frame = [&[kind][..], &scope.to_be_bytes(), &channel.to_be_bytes(), payload.as_ref()].concat();
        self.message(Message::binary(frame)).await;
    }

    /// `None` once the socket has closed.
    pub async fn next(&mut self) -> Option<Frame> {
        loop {
            if let Message::Binary(bytes) = soon(self.0.next()).await?.ok()? {
                let number = |at: usize| u32::from_be_bytes(bytes[at..at + 4].try_into().unwrap());
                return Some((bytes[0], number(1), number(5), bytes[9..].to_vec()));
            }
        }
    }

    pub async fn expect(&mut self, kind: u8, scope: u32, channel: u32, payload: impl AsRef<[u8]>) {
        assert_eq!(self.next().await, Some((kind, scope, channel, payload.as_ref().to_vec())));
    }

    /// Passes over frames until one has this type and scope, and gives its channel and payload.
    pub async fn skip_to(&mut self, kind: u8, scope: u32) -> (u32, Vec<u8>) {
        loop {
            let frame = self.next().await.expect("the socket is open");
            if (frame.0, frame.1) == (kind, scope) {
                return (frame.2, frame.3);
            }
        }
    }

    /// Runs a container in this scope, and gives its id.
    pub async fn run(&mut self, scope: u32, changes: Value) -> String {
        self.send(1, scope, 0, format!("\0{}", run_request(changes))).await;
        let (_, answer) = self.skip_to(2, scope).await;
        let body: Value = serde_json::from_slice(&answer[1..]).unwrap();
        assert_eq!(answer[0], 0, "{body}");
        body["id"].as_str().unwrap().into()
    }

    /// Shows that the connection is up, and that nothing else was on its way.
    pub async fn assert_quiet(&mut self) {
        self.send(1, u32::MAX, 0, [12]).await;
        self.expect(2, u32::MAX, 0, "2.3.0").await;
        self.expect(3, u32::MAX, 0, "").await;
    }
}
