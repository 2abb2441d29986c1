//! A POST to `/mcp` in a revision that begins with `initialize`.

use axum::Json;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::Relay;
use crate::cancellation::RequestKey;
use crate::rpc::{self, HANDSHAKE_VERSIONS, Message, Params, Reply, raw};

/// Messages in one batch, which only revision 2025-03-26 has. Their answers are all held at once.
const BATCH_MESSAGES_MAX: usize = 8;
/// A session only says whose request a cancellation names. Nothing is kept for it, and no request needs one.
const SESSION_HEADER: &str = "mcp-session-id";

pub async fn one(relay: &Relay, headers: &HeaderMap, message: Message<'_>) -> Response {
    match (answer(relay, headers, &message).await, message.method.as_deref()) {
        (Some(reply), Some("initialize")) => {
            ([(SESSION_HEADER, Uuid::new_v4().to_string())], Json(reply)).into_response()
        }
        (Some(reply), _) => Json(reply).into_response(),
        // A cancelled request gets no response, which only an empty stream can say.
        (None, Some(_)) if message.id.is_some() => [(header::CONTENT_TYPE, "text/event-stream")].into_response(),
        (None, _) => StatusCode::ACCEPTED.into_response(),
    }
}

pub async fn batch(relay: &Relay, headers: &HeaderMap, messages: Vec<&RawValue>) -> Response {
    if !(1..=BATCH_MESSAGES_MAX).contains(&messages.len()) {
        return rpc::refuse((StatusCode::BAD_REQUEST, format!("a batch holds 1 to {BATCH_MESSAGES_MAX} messages")));
    }
    let mut replies = Vec::new();
    for message in messages {
        match Message::parse(message) {
            Ok(message) => replies.extend(answer(relay, headers, &message).await),
            Err(refusal) => replies.push(refusal),
        }
    }
    if replies.is_empty() { StatusCode::ACCEPTED.into_response() } else { Json(replies).into_response() }
}

/// `None` for a notification, a response, or a request that was cancelled.
async fn answer(relay: &Relay, headers: &HeaderMap, message: &Message<'_>) -> Option<Reply> {
    let key = |id| RequestKey { session: headers.get(SESSION_HEADER).map(|session| session.as_bytes().into()), id };
    let method = message.method.as_deref()?;
    let Some(id) = message.id else {
        if method == "notifications/cancelled" {
            relay.in_flight.cancel(&key(message.params().ok()?.remove("requestId")?));
        }
        return None;
    };
    let outcome = match (method, message.params()) {
        (_, Err(error)) => Err(error),
        ("initialize", Ok(params)) => Ok(raw(&initialize_result(&params))),
        ("ping", _) => Ok(raw(&json!({}))),
        (_, Ok(params)) => {
            let key = key(serde_json::from_str(id.get()).unwrap_or_default());
            relay.in_flight.run(key, rpc::call(relay, method, params)).await?
        }
    };
    Some(Reply::new(Some(id), outcome))
}

fn initialize_result(params: &Params) -> Value {
    let wanted = params.get("protocolVersion").and_then(Value::as_str);
    json!({
        "protocolVersion": wanted.filter(|wanted| HANDSHAKE_VERSIONS.contains(wanted)).unwrap_or(HANDSHAKE_VERSIONS[0]),
        "capabilities": rpc::capabilities(),
        "serverInfo": rpc::server_info(),
    })
}
