//! A gateway on a loopback port, for the server's own clients.

use std::io;
use std::net::Ipv4Addr;
use std::time::Duration;

use http::HeaderValue;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use crate::Gateway;
use crate::gateway::CONNECTIONS_MAX;
use crate::upstream::basic;

/// The most connections that are accepted at once. It is above the gateway's limit, so that the excess can be answered
/// 503.
const ACCEPTED_MAX: usize = CONNECTIONS_MAX + 64;

/// Accepting fails when the process is out of files, which a retry at once would not mend.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Closes its port and its connections when it is dropped.
pub struct LocalProxy {
    url: String,
    _accepting: AbortOnDropHandle<()>,
}

impl LocalProxy {
    pub(crate) async fn start(gateway: Gateway) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        // Every user of this machine can reach the port, and it leads to an upstream proxy under the server's name.
        let credentials = format!("towline:{}", Uuid::new_v4().simple());
        let url = format!("http://{credentials}@{}", listener.local_addr()?);
        let accepting = tokio::spawn(accept(listener, gateway, basic(credentials.as_bytes())));
        Ok(Self { url, _accepting: AbortOnDropHandle::new(accepting) })
    }

    /// `http://towline:PASSWORD@127.0.0.1:PORT`. Keep it out of command lines and messages.
    pub fn url(&self) -> String {
        self.url.clone()
    }
}

async fn accept(listener: TcpListener, gateway: Gateway, password: HeaderValue) {
    let mut clients = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = clients.join_next() => {}
            accepted = listener.accept(), if clients.len() < ACCEPTED_MAX => {
                let Ok(stream) = accepted.and_then(|(stream, _)| stream.set_nodelay(true).map(|()| stream)) else {
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                    continue;
                };
                let gateway = gateway.clone();
                let password = password.clone();
                clients.spawn(async move { gateway.serve_with_password(Box::new(stream), Some(&password)).await });
            }
        }
    }
}
