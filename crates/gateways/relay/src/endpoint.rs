//! `/mcp`: MCP's Streamable HTTP transport, with no sessions.

use std::convert::Infallible;
use std::future::ready;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use towline_wire::Answer;
use towline_wire::channel::{Mcp, ServerChannel};

use crate::Relay;
use crate::caller::RpcError;
use crate::limiter::Refusal;
use crate::rpc::{self, Reply, VERSIONS};

/// Messages in one batch, which only revision 2025-03-26 has. Their answers are all held at once.
const BATCH_MESSAGES_MAX: usize = 8;
/// How long a client should wait to open a stream again. One ends at once while no caller is attached.
const RECONNECT_WAIT: Duration = Duration::from_secs(10);

pub async fn post(State(relay): State<Relay>, headers: HeaderMap, body: Body) -> Response {
    let (_slot, body) = match relay.limiter.request(&headers, body).await {
        Ok(admitted) => admitted,
        Err(refusal) => return refuse(refusal),
    };
    if let Err(refusal) = check_version(&headers) {
        return refuse(refusal);
    }
    let message: &RawValue = match serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body)) {
        Ok(message) => message,
        Err(error) => return reply(Reply::refusal(RpcError::PARSE, format!("the body is not JSON: {error}"))),
    };
    let answered = match serde_json::from_str::<Vec<&RawValue>>(message.get()) {
        Ok(messages) => batch(&relay, messages).await,
        Err(_) => rpc::answer(&relay, message).await.map(reply),
    };
    answered.unwrap_or_else(|| StatusCode::ACCEPTED.into_response())
}

async fn batch(relay: &Relay, messages: Vec<&RawValue>) -> Option<Response> {
    if !(1..=BATCH_MESSAGES_MAX).contains(&messages.len()) {
        return Some(refuse((StatusCode::BAD_REQUEST, format!("a batch holds 1 to {BATCH_MESSAGES_MAX} messages"))));
    }
    let mut replies = Vec::new();
    for message in messages {
        replies.extend(rpc::answer(relay, message).await);
    }
    (!replies.is_empty()).then(|| Json(replies).into_response())
}

pub async fn get(State(relay): State<Relay>, headers: HeaderMap) -> Response {
    let slot = match check_version(&headers).and_then(|()| relay.limiter.stream(&headers)) {
        Ok(slot) => slot,
        Err(refusal) => return refuse(refusal),
    };
    let notifications = (relay.ask)(ServerChannel::Mcp(Mcp::Notifications))
        .map(|response| Answer::decode(response).ok()?.0.ok())
        .take_while(|body| ready(body.is_some()))
        .filter_map(move |body| {
            let _held = &slot;
            ready(body.and_then(event))
        });
    let events = stream::once(ready(Event::default().retry(RECONNECT_WAIT))).chain(notifications);
    Sse::new(events.map(Ok::<_, Infallible>)).keep_alive(KeepAlive::new()).into_response()
}

/// A notification as an event. It is parsed and serialized again, so that it is one line and can only be a
/// notification.
fn event(body: Bytes) -> Option<Event> {
    #[derive(Serialize, Deserialize)]
    struct Notification {
        #[serde(skip_deserializing)]
        jsonrpc: &'static str,
        method: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        params: Option<Value>,
    }
    Event::default().json_data(Notification { jsonrpc: "2.0", ..serde_json::from_slice(&body).ok()? }).ok()
}

/// A client of a later revision takes this refusal as the sign to fall back to `initialize`.
fn check_version(headers: &HeaderMap) -> Result<(), Refusal> {
    match headers.get("mcp-protocol-version") {
        Some(version) if !VERSIONS.iter().any(|known| version == known) => {
            Err((StatusCode::BAD_REQUEST, format!("this server speaks only MCP {}", VERSIONS.join(", "))))
        }
        _ => Ok(()),
    }
}

fn reply(reply: Reply) -> Response {
    (if reply.id.is_some() { StatusCode::OK } else { StatusCode::BAD_REQUEST }, Json(reply)).into_response()
}

fn refuse((status, message): Refusal) -> Response {
    (status, Json(Reply::refusal(RpcError::INVALID_REQUEST, message))).into_response()
}
