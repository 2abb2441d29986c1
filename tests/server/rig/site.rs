//! Plain HTTP on both sides of a sandbox's wall: a web site on the host's loopback, and a request from inside.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

/// Serves for as long as the test's runtime lasts.
pub struct Site {
    /// `localhost:PORT`.
    pub host: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    files: HashMap<String, Vec<u8>>,
    asked: Vec<String>,
}

impl Site {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let site = Self { host: format!("localhost:{}", listener.local_addr().unwrap().port()), state: Arc::default() };
        let state = site.state.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(answer(socket, state.clone()));
            }
        });
        site
    }

    /// Gives the file's URL.
    pub fn serve(&self, path: &str, content: impl Into<Vec<u8>>) -> String {
        self.state.lock().unwrap().files.insert(path.into(), content.into());
        format!("http://{}{path}", self.host)
    }

    /// The path of each request so far.
    pub fn asked(&self) -> Vec<String> {
        self.state.lock().unwrap().asked.clone()
    }
}

async fn answer(mut socket: TcpStream, state: Arc<Mutex<State>>) -> Option<()> {
    let mut lines = BufReader::new(&mut socket).lines();
    let path = lines.next_line().await.ok()??.split(' ').nth(1)?.to_owned();
    while !lines.next_line().await.ok()??.is_empty() {}
    let file = state.lock().unwrap().files.get(&path).cloned();
    state.lock().unwrap().asked.push(path);
    let (status, body) = file.map_or(("404 Not Found", Vec::new()), |file| ("200 OK", file));
    let head = format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
    socket.write_all(&[head.into_bytes(), body].concat()).await.ok()
}

/// A command that prints the whole answer to one request at a port of the sandbox. It needs only bash.
pub fn http_command(port: u16, route: &str, body: impl AsRef<[u8]>) -> String {
    let body = body.as_ref();
    let head =
        format!("{route} HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len());
    let escaped: String = head.as_bytes().iter().chain(body).map(|byte| format!("\\x{byte:02x}")).collect();
    format!("exec 3<>/dev/tcp/127.0.0.1/{port}; printf '{escaped}' >&3; cat <&3")
}
