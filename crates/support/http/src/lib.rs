//! What all of Towline's outgoing HTTP clients have in common.

use reqwest::{Client, ClientBuilder};
use url::{Host, Url};

/// Chooses the process's TLS provider. Call it before a library that uses rustls makes a client.
pub fn install_tls() {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds much faster than aws-lc")]
    let provider = rustls::crypto::ring::default_provider();
    // This fails only when a provider is installed already.
    let _ = provider.install_default();
}

/// Building it reads the system's CA store.
pub fn client() -> ClientBuilder {
    install_tls();
    Client::builder().user_agent(concat!("towline/", env!("CARGO_PKG_VERSION"))).tcp_nodelay(true)
}

/// A client for addresses like `url`. It bypasses `HTTP_PROXY` and its like for this machine's own, which to a proxy
/// would mean the proxy's machine.
pub fn client_for(url: &Url) -> ClientBuilder {
    if is_loopback(url) { client().no_proxy() } else { client() }
}

/// Whether the URL leads to this machine.
pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost" || name.ends_with(".localhost"),
        Some(Host::Ipv4(address)) => address.is_loopback() || address.is_unspecified(),
        Some(Host::Ipv6(address)) => address.to_canonical().is_loopback() || address.is_unspecified(),
        None => false,
    }
}

/// An HTTP error's own text says only that the request failed.
pub fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
