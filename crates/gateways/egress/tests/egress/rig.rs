//! A gateway, and both ends of its connections as bare bytes.

use std::sync::{Arc, Mutex};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, duplex};
use tokio::net::{TcpListener, TcpStream};
use towline_egress::{Gateway, Policy, Reach};

pub struct Rig {
    pub gateway: Gateway,
    pub origin: TcpListener,
    /// The origin's `127.0.0.1:PORT`, which is admitted at first.
    pub address: String,
    pub port: u16,
    policy: Arc<Mutex<Policy>>,
    refused: Arc<Mutex<Vec<String>>>,
}

impl Rig {
    pub async fn new(reach: Reach) -> Self {
        let origin = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = origin.local_addr().unwrap();
        let policy = Arc::new(Mutex::new(Policy::default()));
        let refused = Arc::new(Mutex::new(Vec::new()));
        let asked = policy.clone();
        let told = refused.clone();
        let gateway = Gateway::new(
            move || asked.lock().unwrap().clone(),
            reach,
            move |host| told.lock().unwrap().push(host.into()),
        );
        let rig = Self { gateway, origin, address: address.to_string(), port: address.port(), policy, refused };
        rig.admit(&[&rig.address]);
        rig
    }

    pub fn admit(&self, entries: &[&str]) {
        let entries: Vec<String> = entries.iter().map(|entry| entry.to_string()).collect();
        *self.policy.lock().unwrap() = Policy::admitting(&entries).unwrap();
    }

    pub fn take_refused(&self) -> Vec<String> {
        std::mem::take(&mut self.refused.lock().unwrap())
    }

    /// A new client that has sent `text`.
    pub async fn client(&self, text: &str) -> DuplexStream {
        let (mut client, served) = duplex(64 << 10);
        let gateway = self.gateway.clone();
        tokio::spawn(async move { gateway.serve(served).await });
        send(&mut client, text).await;
        client
    }

    /// The head of the answer to `line`, such as `CONNECT host:port`.
    pub async fn ask(&self, line: &str) -> String {
        head(&mut self.client(&format!("{line} HTTP/1.1\r\n\r\n")).await).await
    }

    pub async fn accept(&self) -> TcpStream {
        self.origin.accept().await.unwrap().0
    }

    pub async fn tunnel(&self) -> (DuplexStream, TcpStream) {
        let mut client = self.client(&format!("CONNECT {} HTTP/1.1\r\n\r\n", self.address)).await;
        assert_status(&head(&mut client).await, 200);
        (client, self.accept().await)
    }

    /// Connections are accepted in order, so any that the gateway had made would come before this one.
    pub async fn assert_origin_untouched(&self) {
        let own = TcpStream::connect(&self.address).await.unwrap();
        assert_eq!(self.accept().await.peer_addr().unwrap(), own.local_addr().unwrap());
    }
}

pub async fn send(stream: &mut (impl AsyncWrite + Unpin), text: &str) {
    stream.write_all(text.as_bytes()).await.unwrap();
}

pub async fn through(stream: &mut (impl AsyncRead + Unpin), end: &str) -> String {
    let mut text = String::new();
    while !text.ends_with(end) {
        text.push(stream.read_u8().await.unwrap_or_else(|error| panic!("{error} after {text:?}")).into());
    }
    text
}

pub async fn head(stream: &mut (impl AsyncRead + Unpin)) -> String {
    through(stream, "\r\n\r\n").await
}

pub async fn rest(stream: &mut (impl AsyncRead + Unpin)) -> Vec<u8> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).await.unwrap();
    bytes
}

#[track_caller]
pub fn assert_status(head: &str, status: u16) {
    assert_eq!(head[9..12], status.to_string(), "{head}");
}
