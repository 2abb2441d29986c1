//! Waits on loopback for the browser to come back from a sign-in.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use reqwest::Url;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use towline_client::wire::api::CHATGPT_CALLBACK_PATH;

use crate::command::console::browser::HEAD_BYTES_MAX;

pub struct Listener(TcpListener);

impl Listener {
    pub async fn bind(port: Option<u16>) -> Result<Self> {
        let port = port.unwrap_or(0);
        let bound = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
        bound.map(Self).with_context(|| format!("cannot listen on 127.0.0.1:{port}"))
    }

    pub fn port(&self) -> Result<u16> {
        Ok(self.0.local_addr()?.port())
    }

    /// The query of the first request that has this `state`. Any program or page can send others, and they end nothing.
    pub async fn query_with(self, state: &str) -> Result<String> {
        let mut visits = JoinSet::new();
        loop {
            tokio::select! {
                accepted = self.0.accept() => drop(visits.spawn(answer(accepted?.0, state.to_owned()))),
                Some(visit) = visits.join_next() => if let Ok(Ok(Some(query))) = visit {
                    return Ok(query);
                },
            }
        }
    }
}

async fn answer(mut stream: TcpStream, state: String) -> Result<Option<String>> {
    let mut lines = BufReader::new((&mut stream).take(HEAD_BYTES_MAX)).lines();
    let request = lines.next_line().await?.unwrap_or_default();
    while lines.next_line().await?.is_some_and(|header| !header.is_empty()) {}
    let url = Url::parse("http://127.0.0.1")?.join(request.split(' ').nth(1).unwrap_or_default())?;
    let has_state = url.query_pairs().any(|(name, value)| name == "state" && value == state);
    let query = url.query().filter(|_| has_state && url.path() == CHATGPT_CALLBACK_PATH);
    let (status, text) = match query {
        Some(_) => ("200 OK", "You can close this tab. Towline says how it went in your terminal."),
        None => ("400 Bad Request", "Open the link that `towline login` printed last."),
    };
    let headers = "content-type: text/plain\r\ncache-control: no-store\r\nconnection: close";
    let answer = format!("HTTP/1.1 {status}\r\n{headers}\r\ncontent-length: {}\r\n\r\n{text}", text.len());
    // The sign-in counts even if the tab is closed already.
    stream.write_all(answer.as_bytes()).await.ok();
    Ok(query.map(Into::into))
}
