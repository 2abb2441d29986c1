//! Forwards a plain proxy request (one with an absolute URL, not a CONNECT) and its response.

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, EXPECT, HOST, PROXY_AUTHORIZATION, TRANSFER_ENCODING};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode, Version};
use http_body_util::{Either, Full};
use hyper::body::{Body as _, Incoming};
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::rt::TokioIo;
use tokio_util::task::AbortOnDropHandle;

use crate::dial::{Purpose, dial};
use crate::failure::Failure;
use crate::relay::BUFFER_BYTES_MAX;
use crate::route::{Resolver, Route};
use crate::target::Target;

const HOP_BY_HOP: [&str; 9] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authentication-info",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

pub(crate) type Body = Either<Incoming, Full<Bytes>>;

/// Where a request goes.
#[derive(PartialEq)]
pub(crate) struct Destination {
    pub target: Target,
    pub purpose: Purpose,
    pub route: Route,
}

/// The connection that carries a client's latest response, and may carry its next.
pub(crate) struct OriginConnection {
    destination: Destination,
    sender: SendRequest<Body>,
    _connection: AbortOnDropHandle<hyper::Result<()>>,
}

pub(crate) async fn forward(
    resolver: &Resolver,
    kept: &mut Option<OriginConnection>,
    destination: Destination,
    request: Request<Incoming>,
) -> Result<Response<Body>, Failure> {
    let (mut head, body) = request.into_parts();
    rewrite_request(&mut head, &destination).ok_or(Failure::Malformed)?;
    // The origin may close a kept-alive connection at any moment, so it is reused only for requests that can be
    // retried.
    if let Some(origin_connection) =
        kept.as_mut().filter(|kept| kept.destination == destination && head.method.is_safe() && body.is_end_stream())
        && origin_connection.sender.ready().await.is_ok()
        && let Ok(response) = origin_connection
            .sender
            .send_request(Request::from_parts(head.clone(), Either::Right(Full::default())))
            .await
    {
        return rewrite_response(response, &destination);
    }
    *kept = None;
    let target = destination.target.clone();
    let broken = |error: hyper::Error| Failure::Unreachable(target.clone(), error.to_string());
    let stream = TokioIo::new(dial(resolver, &destination.route, &target, destination.purpose).await?);
    let mut builder = Builder::new();
    builder.preserve_header_case(true).title_case_headers(true).max_buf_size(BUFFER_BYTES_MAX);
    let (sender, connection) = builder.handshake(stream).await.map_err(broken)?;
    let origin_connection = kept.insert(OriginConnection {
        destination,
        sender,
        _connection: AbortOnDropHandle::new(tokio::spawn(connection)),
    });
    let response =
        origin_connection.sender.send_request(Request::from_parts(head, Either::Left(body))).await.map_err(broken)?;
    rewrite_response(response, &origin_connection.destination)
}

/// Rewrites the request so that the next hop sees only the host that was checked, whatever else the client wrote.
fn rewrite_request(head: &mut Parts, destination: &Destination) -> Option<()> {
    strip_hop_by_hop(&mut head.headers);
    head.headers.remove(EXPECT);
    head.version = Version::HTTP_11;
    let host = match (destination.purpose, destination.target.port) {
        (Purpose::Http, 80) | (Purpose::Https, 443) => destination.target.host.to_string(),
        _ => destination.target.to_string(),
    };
    head.headers.insert(HOST, HeaderValue::try_from(&host).ok()?);
    let mut address = head.uri.path().to_owned();
    address.extend(head.uri.query().into_iter().flat_map(|query| ["?", query]));
    if let (Route::Proxied(upstream), Purpose::Http) = (&destination.route, destination.purpose) {
        address = format!("http://{host}{address}");
        head.headers.extend(upstream.authorization.clone().map(|value| (PROXY_AUTHORIZATION, value)));
    }
    head.uri = address.parse().ok()?;
    Some(())
}

fn rewrite_response(mut response: Response<Incoming>, destination: &Destination) -> Result<Response<Body>, Failure> {
    let status = response.status();
    if let (Route::Proxied(upstream), Purpose::Http) = (&destination.route, destination.purpose) {
        if status == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
            return Err(Failure::Upstream(destination.target.clone(), status));
        }
        // A proxy's own error page can quote the request that it was sent.
        let is_page =
            response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"));
        if upstream.authorization.is_some() && status.as_u16() >= 400 && is_page {
            return Err(Failure::Withheld(destination.target.clone(), status));
        }
    }
    if status.is_informational() {
        return Err(Failure::Unreachable(destination.target.clone(), "it switched protocols unasked".into()));
    }
    strip_hop_by_hop(response.headers_mut());
    *response.version_mut() = Version::HTTP_11;
    Ok(response.map(Either::Left))
}

fn strip_hop_by_hop(headers: &mut HeaderMap) {
    if headers.contains_key(TRANSFER_ENCODING) {
        headers.remove(CONTENT_LENGTH);
    }
    let lists = headers.get_all(CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let named: Vec<String> = lists.flat_map(|list| list.split(',')).map(|name| name.trim().into()).collect();
    for name in named.iter().map(String::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
}

#[cfg(test)]
mod tests;
