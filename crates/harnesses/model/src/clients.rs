//! The HTTP clients that all calls share.

use std::sync::Arc;
use std::time::Duration;

use reqwest::{Client, redirect};
use tokio::sync::OnceCell;

use crate::endpoint::Endpoint;

/// For the TCP and TLS handshakes together.
const CONNECT_WAIT_MAX: Duration = Duration::from_secs(15);
/// A dead HTTP/2 connection would otherwise stall every call that shares it.
const HTTP2_PING_INTERVAL: Duration = Duration::from_secs(30);

/// Makes model calls. Clones share their connections.
#[derive(Clone, Default)]
pub struct Models {
    /// By whether the address is https, then by whether it is loopback.
    clients: Arc<[[OnceCell<Client>; 2]; 2]>,
}

impl Models {
    pub(crate) async fn client(&self, endpoint: &Endpoint) -> reqwest::Result<&Client> {
        let https = endpoint.url.scheme() == "https";
        let loopback = towline_http::is_loopback(&endpoint.url);
        let build = async || {
            let builder = towline_http::client_for(&endpoint.url)
                // A redirect would carry `x-api-key` to wherever it points.
                .redirect(redirect::Policy::none())
                .connect_timeout(CONNECT_WAIT_MAX)
                .http2_keep_alive_interval(HTTP2_PING_INTERVAL);
            if !https {
                return builder.tls_certs_only([]).build();
            }
            match tokio::task::spawn_blocking(|| builder.build()).await {
                Ok(client) => client,
                Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
                // The runtime is shutting down, and takes this task with it.
                Err(_) => std::future::pending().await,
            }
        };
        self.clients[usize::from(https)][usize::from(loopback)].get_or_try_init(build).await
    }
}
