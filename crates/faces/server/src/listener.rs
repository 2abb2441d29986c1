//! Accepts connections, and limits their number and how long one may stay idle.

use std::sync::Arc;
use std::time::Duration;

use axum::routing::get;
use axum::{Router, middleware};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustix::io::Errno;
use socket2::SockRef;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use towline_agents::Host;
use towline_wire::api::Refusal;

use crate::backlog::Backlog;
use crate::console::{self, Ends};
use crate::{api, provider};

/// HTTP connections and WebSockets together. One more is closed at once.
const CONNECTIONS_MAX: usize = 8_192;

/// How long a connection may take to send a request's head, which is also how long it may idle between two.
const HEAD_WAIT_MAX: Duration = Duration::from_secs(120);

/// The most that the kernel buffers unsent, which is what a small response waits behind while bulk data streams.
const UNSENT_BYTES_MAX: u32 = 256 << 10;

/// After an accept fails, as it does when descriptors run out.
const ACCEPT_RETRY_WAIT: Duration = Duration::from_millis(100);

/// How long the answers that are under way get when the server closes.
const CLOSING_WAIT_MAX: Duration = Duration::from_secs(2);

pub struct Server {
    host: Arc<Host>,
    router: Router,
    connections: TaskTracker,
    backlog: Arc<Backlog>,
}

impl Server {
    pub fn new(host: Arc<Host>) -> Self {
        let connections = TaskTracker::new();
        let sockets = Arc::new(provider::Sockets::new(host.clone(), connections.clone()));
        let router = api::router(host.clone()).route("/provider", get(provider::upgrade).with_state(sockets));
        let router =
            router.merge(console::router(host.clone())).layer(middleware::from_fn(console::evict_service_worker));
        Self { host, router, connections, backlog: Arc::default() }
    }

    /// What to put after the server's URL for a link that signs a browser in with `token`, once.
    pub async fn sign_in_path(&self, token: &str) -> Result<String, Refusal> {
        console::link_path(&self.host, &self.host.accounts.authenticate(token).await?).await
    }

    pub fn host(&self) -> &Host {
        &self.host
    }

    /// Whether no client is connected and no agent is live.
    pub fn is_idle(&self) -> bool {
        self.connections.is_empty() && self.host.is_idle()
    }

    /// Never returns. Drop it, then call [`Self::close`].
    pub async fn accept(&self, listener: TcpListener) {
        tokio::join!(self.accept_each(listener), self.backlog.enforce());
    }

    async fn accept_each(&self, listener: TcpListener) {
        loop {
            match listener.accept().await {
                Ok((stream, _)) if self.connections.len() < CONNECTIONS_MAX => self.serve(stream),
                Ok(_) => {}
                Err(error) => {
                    tracing::warn!("could not accept a connection: {error}");
                    if matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE)) {
                        self.host.park_one();
                    }
                    tokio::time::sleep(ACCEPT_RETRY_WAIT).await;
                }
            }
        }
    }

    fn serve(&self, stream: TcpStream) {
        // It fails only on a connection that is gone already.
        stream.set_nodelay(true).ok();
        SockRef::from(&stream).set_tcp_notsent_lowat(UNSENT_BYTES_MAX).ok();
        let (Ok(local), Ok(peer)) = (stream.local_addr(), stream.peer_addr()) else { return };
        let ends = Ends::new(local, peer);
        let router = TowerToHyperService::new(self.router.clone());
        let service = service_fn(move |mut request: hyper::Request<_>| {
            request.extensions_mut().insert(ends.clone());
            router.call(request)
        });
        let evicted = CancellationToken::new();
        let service = self.backlog.count(service, evicted.clone());
        let host = self.host.clone();
        self.connections.spawn(async move {
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(HEAD_WAIT_MAX);
            let mut connection = std::pin::pin!(http.serve_connection(TokioIo::new(stream), service).with_upgrades());
            tokio::select! {
                _ = connection.as_mut() => return,
                () = evicted.cancelled() => return,
                () = host.closing() => connection.as_mut().graceful_shutdown(),
            }
            connection.await.ok();
        });
    }

    pub async fn close(self) {
        self.connections.close();
        self.host.close().await;
        tokio::time::timeout(CLOSING_WAIT_MAX, self.connections.wait()).await.ok();
    }
}
