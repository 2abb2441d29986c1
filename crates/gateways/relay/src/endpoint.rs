//! `/mcp`: MCP's Streamable HTTP transport. Each request goes to the code for its revision.

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use serde_json::value::RawValue;

use crate::caller::RpcError;
use crate::rpc::{HANDSHAKE_VERSIONS, Message, Reply, refuse};
use crate::{Relay, handshake, notifications, stateless};

/// A client that hangs up drops this future, and so cancels its request.
pub async fn post(State(relay): State<Relay>, headers: HeaderMap, body: Body) -> Response {
    let malformed = |refusal: Reply| (StatusCode::BAD_REQUEST, Json(refusal)).into_response();
    let (_slot, body) = match relay.limiter.request(&headers, body).await {
        Ok(admitted) => admitted,
        Err(refusal) => return refuse(refusal),
    };
    let json: &RawValue = match serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body)) {
        Ok(json) => json,
        Err(error) => return malformed(Reply::refusal(RpcError::PARSE, format!("the body is not JSON: {error}"))),
    };
    match (serde_json::from_str::<Vec<&RawValue>>(json.get()), Message::parse(json)) {
        (Ok(_), _) if stateless::names_later_version(&headers) => {
            only_with_handshake(StatusCode::BAD_REQUEST, "a batch")
        }
        (Ok(messages), _) => handshake::batch(&relay, &headers, messages).await,
        (_, Ok(message)) if stateless::is_claimed(&headers, &message) => {
            stateless::post(&relay, &headers, message).await
        }
        (_, Ok(message)) => handshake::one(&relay, &headers, message).await,
        (_, Err(refusal)) => malformed(refusal),
    }
}

pub async fn get(State(relay): State<Relay>, headers: HeaderMap) -> Response {
    if stateless::names_later_version(&headers) {
        return only_with_handshake(StatusCode::METHOD_NOT_ALLOWED, "a GET");
    }
    notifications::all(&relay, &headers)
}

fn only_with_handshake(status: StatusCode, what: &str) -> Response {
    refuse((status, format!("{what} is served only in MCP {}", HANDSHAKE_VERSIONS.join(", "))))
}
