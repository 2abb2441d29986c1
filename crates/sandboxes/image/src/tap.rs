//! A relay between the registry's client and the proxy. When a tunnel is refused, the client tells neither the host nor
//! the reason, so the tap notes them.

use std::io;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use crate::error::quoted;
use crate::retry::Failure;
use crate::stream::BUFFER_BYTES;
use crate::{Error, Result, lock};

pub(crate) struct Tap {
    /// The proxy's URL, with the tap's address.
    pub url: String,
    refusal: LastRefusal,
    _relay: AbortOnDropHandle<()>,
}

type LastRefusal = Arc<Mutex<Option<Failure>>>;

impl Tap {
    pub async fn open(proxy: &str) -> Result<Tap> {
        let failed = |cause| Error::Unavailable(format!("could not reach the egress proxy: {cause}"));
        let odd = || failed(io::Error::other("its address is not an http URL"));
        let mut url = Url::parse(proxy).ok().filter(|url| url.scheme() == "http").ok_or_else(odd)?;
        let (host, port) = url.host_str().zip(url.port_or_known_default()).ok_or_else(odd)?;
        let proxy = format!("{host}:{port}");
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(failed)?;
        let address = listener.local_addr().map_err(failed)?;
        url.set_ip_host(address.ip()).and_then(|()| url.set_port(Some(address.port()))).map_err(|()| odd())?;
        let refusal = LastRefusal::default();
        let shared = refusal.clone();
        let relay = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                connections.spawn(relay(client, proxy.clone(), shared.clone()));
            }
        });
        Ok(Tap { url: url.into(), refusal, _relay: AbortOnDropHandle::new(relay) })
    }

    pub fn take_refusal(&self) -> Option<Failure> {
        lock(&self.refusal).take()
    }
}

async fn relay(mut client: TcpStream, proxy: String, last_refusal: LastRefusal) -> io::Result<()> {
    let mut proxy = TcpStream::connect(proxy).await?;
    client.set_nodelay(true).and_then(|()| proxy.set_nodelay(true))?;
    // Both ends write a head in one piece.
    let mut buffer = vec![0; BUFFER_BYTES];
    let count = client.peek(&mut buffer).await?;
    let mut tunnel_to =
        first_line(&buffer[..count]).strip_prefix("CONNECT ").and_then(|rest| Some(rest.split_once(' ')?.0.to_owned()));
    let (mut requests, mut to_client) = client.split();
    let (mut answers, mut to_proxy) = proxy.split();
    let pass_answers = async {
        loop {
            let count = answers.read(&mut buffer).await?;
            if let Some(refusal) = tunnel_to.take().and_then(|host| refusal(&host, &first_line(&buffer[..count]))) {
                *lock(&last_refusal) = Some(refusal);
            }
            if count == 0 {
                return Ok(());
            }
            to_client.write_all(&buffer[..count]).await?;
        }
    };
    tokio::select! {
        passed = pass_answers => passed,
        passed = tokio::io::copy(&mut requests, &mut to_proxy) => passed.map(drop),
    }
}

fn first_line(head: &[u8]) -> String {
    quoted(String::from_utf8_lossy(head).lines().next().unwrap_or_default())
}

fn refusal(host: &str, status_line: &str) -> Option<Failure> {
    let status = status_line.split_once(' ').map(|(_, status)| status).filter(|status| !status.starts_with('2'))?;
    let text = format!("cannot pull from {host}: {status}");
    Some(if status.starts_with("403") { Error::Denied(text).into() } else { Failure::transient(text) })
}
