//! Opens a connection along a route that the policy has allowed.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use http::Request;
use http::header::{HOST, PROXY_AUTHORIZATION};
use http_body_util::Empty;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use rustls_platform_verifier::BuilderVerifierExt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;

use crate::failure::Failure;
use crate::route::{Resolver, Route};
use crate::target::Target;
use crate::upstream::Upstream;

/// For all of a name's addresses, an upstream's answer and a TLS handshake together.
const CONNECT_WAIT_MAX: Duration = Duration::from_secs(30);

/// How long one address is tried before the next is tried in parallel, as in RFC 8305.
const ATTEMPT_DELAY: Duration = Duration::from_millis(250);

/// The most addresses of one name that are tried.
const ADDRESSES_MAX: usize = 16;

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}
impl<S: AsyncRead + AsyncWrite + Unpin + Send> Duplex for S {}

pub(crate) type Stream = Box<dyn Duplex>;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Tunnel,
    /// A plain HTTP request. An upstream proxy is sent it as it is, since few allow a tunnel to port 80.
    Http,
    /// BusyBox's wget and some libraries ask a proxy for an https URL, and leave TLS to it.
    Https,
}

pub(crate) async fn dial(
    resolver: &Resolver,
    route: &Route,
    target: &Target,
    purpose: Purpose,
) -> Result<Stream, Failure> {
    let unreachable = |error: io::Error| Failure::Unreachable(target.clone(), error.to_string());
    let dialling = async {
        let stream: Stream = match route {
            Route::Direct(addresses) => Box::new(connect_to_any(addresses).await.map_err(unreachable)?),
            Route::Proxied(upstream) => {
                let stream = to_upstream(resolver, upstream).await.map_err(|error| {
                    Failure::Unreachable(target.clone(), format!("the server's upstream proxy failed: {error}"))
                })?;
                if purpose == Purpose::Http { stream } else { tunnel(stream, upstream, target).await? }
            }
        };
        if purpose == Purpose::Https { start_tls(stream, target).await.map_err(unreachable) } else { Ok(stream) }
    };
    timeout(CONNECT_WAIT_MAX, dialling).await.map_err(|_| Failure::TimedOut(target.clone()))?
}

async fn connect_to_any(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let mut waiting = alternating(addresses).into_iter().take(ADDRESSES_MAX);
    let mut attempts = FuturesUnordered::new();
    let mut failure = io::Error::other("it has no address");
    loop {
        attempts.extend(waiting.next().map(TcpStream::connect));
        match timeout(ATTEMPT_DELAY, attempts.next()).await {
            Ok(Some(Ok(stream))) => return stream.set_nodelay(true).map(|()| stream),
            Ok(Some(Err(error))) => failure = error,
            Ok(None) => return Err(failure),
            Err(_) => {}
        }
    }
}

/// Alternates IPv4 and IPv6, so that a broken family costs only one `ATTEMPT_DELAY`.
fn alternating(addresses: &[SocketAddr]) -> Vec<SocketAddr> {
    let mut counts = [0, 0];
    let mut ordered = addresses.to_vec();
    ordered.sort_by_cached_key(|address| {
        let count = &mut counts[usize::from(address.is_ipv6())];
        *count += 1;
        *count
    });
    ordered
}

async fn to_upstream(resolver: &Resolver, upstream: &Upstream) -> io::Result<Stream> {
    let scheme = upstream.scheme.as_str();
    if !matches!(scheme, "http" | "https") {
        return Err(io::Error::other(format!("{scheme} is not supported; the operator can name an http(s) proxy")));
    }
    let stream = Box::new(connect_to_any(&resolver.addresses(&upstream.target).await?).await?);
    if scheme == "https" { start_tls(stream, &upstream.target).await } else { Ok(stream) }
}

/// Nothing of the proxy's answer but its status goes on to the client.
async fn tunnel(stream: Stream, upstream: &Upstream, target: &Target) -> Result<Stream, Failure> {
    let broken = |error| Failure::Unreachable(target.clone(), format!("the server's upstream proxy failed: {error}"));
    let mut request = Request::connect(target.to_string()).header(HOST, target.to_string());
    if let Some(authorization) = &upstream.authorization {
        request = request.header(PROXY_AUTHORIZATION, authorization);
    }
    let request = request.body(Empty::<Bytes>::new()).map_err(|_| Failure::Malformed)?;
    let handshake = http1::Builder::new().title_case_headers(true).handshake(TokioIo::new(stream));
    let (mut sender, connection) = handshake.await.map_err(broken)?;
    let _connection = AbortOnDropHandle::new(tokio::spawn(connection.with_upgrades()));
    let response = sender.send_request(request).await.map_err(broken)?;
    if !response.status().is_success() {
        return Err(Failure::Upstream(target.clone(), response.status()));
    }
    Ok(Box::new(TokioIo::new(hyper::upgrade::on(response).await.map_err(broken)?)))
}

async fn start_tls(stream: Stream, target: &Target) -> io::Result<Stream> {
    // Made at its first use, as it reads the system's certificates.
    static CONFIG: OnceLock<Result<Arc<ClientConfig>, rustls::Error>> = OnceLock::new();
    let config = CONFIG.get_or_init(|| {
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds much faster than aws-lc")]
        let provider = rustls::crypto::ring::default_provider();
        let builder = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions()?;
        Ok(builder.with_platform_verifier()?.with_no_client_auth().into())
    });
    let name = ServerName::try_from(target.name()).map_err(io::Error::other)?;
    Ok(Box::new(TlsConnector::from(config.clone().map_err(io::Error::other)?).connect(name, stream).await?))
}

#[cfg(test)]
mod tests {
    use tokio::net::{TcpListener, TcpSocket};

    use super::*;

    #[tokio::test]
    async fn a_dead_address_falls_through_to_the_next() {
        let dead = TcpSocket::new_v4().unwrap();
        let live = TcpListener::bind("127.0.0.1:0").await.unwrap();
        dead.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let addresses = [dead.local_addr().unwrap(), live.local_addr().unwrap()];
        assert_eq!(connect_to_any(&addresses).await.unwrap().peer_addr().unwrap(), addresses[1]);
        assert_eq!(connect_to_any(&addresses[..1]).await.unwrap_err().kind(), io::ErrorKind::ConnectionRefused);
    }

    #[test]
    fn the_families_take_turns() {
        let [a, b, c] = ["[::1]:1", "[::1]:2", "127.0.0.1:3"].map(|address| address.parse().unwrap());
        assert_eq!(alternating(&[a, b, c]), [a, c, b]);
    }
}
