//! Passes a request on to the replica that owns its agent.

use std::sync::LazyLock;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::http::header::{AUTHORIZATION, CONNECTION, CONTENT_LENGTH, HOST, TRANSFER_ENCODING};
use axum::http::{HeaderMap, Method};
use axum::response::Response;
use futures_util::{StreamExt, stream};
use towline_cluster::Peer;
use towline_wire::api::{Refusal, Slug};

const CONNECT_WAIT_MAX: Duration = Duration::from_secs(5);

/// Below the time for which a server keeps an idle connection.
const IDLE_MAX: Duration = Duration::from_secs(60);

/// Replicas speak plain HTTP, on a network of their own.
pub(crate) static HTTP: LazyLock<reqwest::Client> = LazyLock::new(|| {
    let http = towline_http::client().no_proxy().http1_only().tls_certs_only([]);
    let http = http.connect_timeout(CONNECT_WAIT_MAX).pool_idle_timeout(IDLE_MAX);
    http.redirect(reqwest::redirect::Policy::none()).build().expect("nothing is loaded that could fail")
});

pub(crate) fn unreachable() -> Refusal {
    Slug::Unavailable.because("the replica that has this agent does not answer: try again")
}

fn end_to_end(mut headers: HeaderMap) -> HeaderMap {
    for name in [AUTHORIZATION, CONNECTION, CONTENT_LENGTH, HOST, TRANSFER_ENCODING] {
        headers.remove(name);
    }
    headers
}

/// Waits for an unresponsive replica until its lease expires.
pub(crate) async fn forward(peer: Peer, request: Request) -> Result<Response, Refusal> {
    let (head, body) = request.into_parts();
    let url = format!("{}{}", peer.url, head.uri.path_and_query().map_or("", |path| path.as_str()));
    let mut upstream =
        HTTP.request(head.method.clone(), url).headers(end_to_end(head.headers)).bearer_auth(&peer.token);
    if head.method != Method::GET {
        upstream = upstream.body(reqwest::Body::wrap_stream(body.into_data_stream()));
    }
    let answer = tokio::select! {
        answer = upstream.send() => answer.inspect_err(|error| tracing::warn!(url = peer.url, "a replica failed: {error}")).ok(),
        () = peer.clone().gone() => None,
    };
    // A 401 means that the replica has restarted and no longer knows this token. The client's own token is not at
    // fault.
    let answer = answer.filter(|answer| answer.status() != 401).ok_or_else(unreachable)?;
    let status = answer.status();
    let headers = end_to_end(answer.headers().clone());
    // An answer that is cut short must not look whole.
    let pieces = stream::unfold((answer, Box::pin(peer.gone())), async |(mut answer, mut gone)| {
        let piece = tokio::select! {
            biased;
            piece = answer.chunk() => piece.map_err(|_| unreachable()).transpose()?,
            () = &mut gone => Err(unreachable()),
        };
        Some((piece, (answer, gone)))
    });
    let mut response = Response::new(Body::from_stream(pieces.boxed()));
    *response.status_mut() = status;
    *response.headers_mut() = headers;
    Ok(response)
}
