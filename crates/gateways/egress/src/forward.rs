//! Passes on a request that came with a whole URL, and its response.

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
pub(crate) struct Way {
    pub target: Target,
    pub purpose: Purpose,
    pub route: Route,
}

/// The connection that carries a client's latest response, and may carry its next.
pub(crate) struct Onward {
    way: Way,
    sender: SendRequest<Body>,
    _connection: AbortOnDropHandle<hyper::Result<()>>,
}

pub(crate) async fn forward(
    resolver: &Resolver,
    kept: &mut Option<Onward>,
    way: Way,
    request: Request<Incoming>,
) -> Result<Response<Body>, Failure> {
    let (mut head, body) = request.into_parts();
    readdress(&mut head, &way).ok_or(Failure::Malformed)?;
    // The origin may close a kept connection at any moment, so it gets only what can be sent again.
    if let Some(onward) = kept.as_mut().filter(|kept| kept.way == way && head.method.is_safe() && body.is_end_stream())
        && onward.sender.ready().await.is_ok()
        && let Ok(response) =
            onward.sender.send_request(Request::from_parts(head.clone(), Either::Right(Full::default()))).await
    {
        return passed_back(response, &way);
    }
    *kept = None;
    let target = way.target.clone();
    let broken = |error: hyper::Error| Failure::Unreachable(target.clone(), error.to_string());
    let stream = TokioIo::new(dial(resolver, &way.route, &target, way.purpose).await?);
    let mut builder = Builder::new();
    builder.preserve_header_case(true).title_case_headers(true).max_buf_size(BUFFER_BYTES_MAX);
    let (sender, connection) = builder.handshake(stream).await.map_err(broken)?;
    let onward = kept.insert(Onward { way, sender, _connection: AbortOnDropHandle::new(tokio::spawn(connection)) });
    let response = onward.sender.send_request(Request::from_parts(head, Either::Left(body))).await.map_err(broken)?;
    passed_back(response, &onward.way)
}

/// The next hop sees only the host that was judged, whatever else the client wrote.
fn readdress(head: &mut Parts, way: &Way) -> Option<()> {
    strip_hop_by_hop(&mut head.headers);
    head.headers.remove(EXPECT);
    head.version = Version::HTTP_11;
    let host = match (way.purpose, way.target.port) {
        (Purpose::Http, 80) | (Purpose::Https, 443) => way.target.host.to_string(),
        _ => way.target.to_string(),
    };
    head.headers.insert(HOST, HeaderValue::try_from(&host).ok()?);
    let mut address = head.uri.path().to_owned();
    address.extend(head.uri.query().into_iter().flat_map(|query| ["?", query]));
    if let (Route::Through(upstream), Purpose::Http) = (&way.route, way.purpose) {
        address = format!("http://{host}{address}");
        head.headers.extend(upstream.authorization.clone().map(|value| (PROXY_AUTHORIZATION, value)));
    }
    head.uri = address.parse().ok()?;
    Some(())
}

fn passed_back(mut response: Response<Incoming>, way: &Way) -> Result<Response<Body>, Failure> {
    let status = response.status();
    if let (Route::Through(upstream), Purpose::Http) = (&way.route, way.purpose) {
        if status == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
            return Err(Failure::Upstream(way.target.clone(), status));
        }
        // A proxy's own error page can quote the request that it was sent.
        let is_page =
            response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"));
        if upstream.authorization.is_some() && status.as_u16() >= 400 && is_page {
            return Err(Failure::Withheld(way.target.clone(), status));
        }
    }
    if status.is_informational() {
        return Err(Failure::Unreachable(way.target.clone(), "it switched protocols unasked".into()));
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
