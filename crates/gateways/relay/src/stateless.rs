//! A POST to `/mcp` in revision 2026-07-28, where each request names its version and a hang-up cancels it.
//!
//! The channels carry params and results in the shape of the older revisions, so this translates both.

use std::collections::BTreeMap;

use axum::Json;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::caller::RpcError;
use crate::rpc::{self, HANDSHAKE_VERSIONS, Message, Params, Reply, STATELESS_VERSION, raw};
use crate::{Relay, notifications};

const VERSION_HEADER: &str = "mcp-protocol-version";
const META_PREFIX: &str = "io.modelcontextprotocol/";
const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
const CAPABILITIES_KEY: &str = "io.modelcontextprotocol/clientCapabilities";
const SERVER_INFO_KEY: &str = "io.modelcontextprotocol/serverInfo";

const HEADER_MISMATCH: i64 = -32020;
const UNSUPPORTED_VERSION: i64 = -32022;
/// The older revisions' code, which this one forbids.
const RESOURCE_NOT_FOUND: i64 = -32002;

/// Whether the header or the body names a revision that has no handshake, known here or not.
pub fn is_claimed(headers: &HeaderMap, message: &Message) -> bool {
    let in_body = message.params().ok().and_then(|params| Some(params.get("_meta")?.get(VERSION_KEY)?.clone()));
    names_later_version(headers) || in_body.is_some_and(|named| !HANDSHAKE_VERSIONS.iter().any(|known| named == *known))
}

pub fn names_later_version(headers: &HeaderMap) -> bool {
    headers.get(VERSION_HEADER).is_some_and(|named| !HANDSHAKE_VERSIONS.iter().any(|known| named == known))
}

pub async fn post(relay: &Relay, headers: &HeaderMap, message: Message<'_>) -> Response {
    let (Some(id), Some(method)) = (message.id, message.method.as_deref()) else {
        return StatusCode::ACCEPTED.into_response();
    };
    let reply = |status: StatusCode, outcome| (status, Json(Reply::new(Some(id), outcome))).into_response();
    let params = match message.params().and_then(|params| check(headers, method, params)) {
        Ok(params) => params,
        Err(error) => return reply(StatusCode::BAD_REQUEST, Err(error)),
    };
    let outcome = match method {
        "subscriptions/listen" => return notifications::listen(relay, headers, id, &params),
        "server/discover" => Ok(raw(&json!({ "supportedVersions": versions(), "capabilities": rpc::capabilities() }))),
        _ => rpc::call(relay, method, params).await,
    };
    match outcome {
        Ok(result) => reply(StatusCode::OK, complete(method, &result)),
        Err(error) if error.code == RpcError::NO_METHOD => reply(StatusCode::NOT_FOUND, Err(error)),
        Err(mut error) => {
            error.code = match error.code {
                RESOURCE_NOT_FOUND => RpcError::INVALID_PARAMS,
                // MCP's own codes speak of the caller's request to its server, and a client would take them for its own.
                -32099..=HEADER_MISMATCH => RpcError::INTERNAL,
                code => code,
            };
            reply(StatusCode::OK, Err(error))
        }
    }
}

fn versions() -> Vec<&'static str> {
    [STATELESS_VERSION].into_iter().chain(HANDSHAKE_VERSIONS).collect()
}

/// Checks the headers against the body. Gives the params without what speaks only of this client.
fn check(headers: &HeaderMap, method: &str, mut params: Params) -> Result<Params, RpcError> {
    let expect = |name: &str, value: &str| match header(headers, name) {
        Some(sent) if sent == value => Ok(()),
        _ => Err(RpcError::new(HEADER_MISMATCH, format!("the header {name} must be there, and match the body"))),
    };
    let missing = |key| RpcError::new(RpcError::INVALID_PARAMS, format!("params._meta needs {key}"));
    let meta = params.get("_meta").unwrap_or(&Value::Null);
    let named = meta[VERSION_KEY].as_str();
    if let Some(named) = named {
        expect(VERSION_HEADER, named)?;
    }
    let requested = header(headers, VERSION_HEADER).unwrap_or_default();
    if requested != STATELESS_VERSION {
        let mut error =
            RpcError::new(UNSUPPORTED_VERSION, format!("this server speaks only MCP {}", versions().join(", ")));
        error.data = Some(raw(&json!({ "supported": versions(), "requested": requested })));
        return Err(error);
    }
    named.ok_or_else(|| missing(VERSION_KEY))?;
    meta[CAPABILITIES_KEY].as_object().ok_or_else(|| missing(CAPABILITIES_KEY))?;
    expect("mcp-method", method)?;
    let subject = match method {
        "tools/call" => params.get("name"),
        "resources/read" => params.get("uri"),
        _ => None,
    };
    if let Some(subject) = subject.and_then(Value::as_str) {
        expect("mcp-name", subject)?;
    }
    if let Some(Value::Object(meta)) = params.get_mut("_meta") {
        meta.retain(|key, _| !key.starts_with(META_PREFIX));
        if meta.is_empty() {
            params.shift_remove("_meta");
        }
    }
    Ok(params)
}

/// A value that a header cannot hold comes as `=?base64?…?=`.
fn header(headers: &HeaderMap, name: &str) -> Option<String> {
    let value = headers.get(name)?.to_str().ok()?;
    match value.strip_prefix("=?base64?").and_then(|rest| rest.strip_suffix("?=")) {
        Some(encoded) => String::from_utf8(STANDARD.decode(encoded).ok()?).ok(),
        None => Some(value.into()),
    }
}

/// Adds what this revision requires of a result. Its content stays as the caller wrote it.
fn complete(method: &str, result: &RawValue) -> Result<Box<RawValue>, RpcError> {
    let malformed = |error| RpcError::new(RpcError::INTERNAL, format!("the caller's MCP result is malformed: {error}"));
    let mut members: BTreeMap<String, Box<RawValue>> = serde_json::from_str(result.get()).map_err(malformed)?;
    let mut meta: Params =
        members.get("_meta").and_then(|meta| serde_json::from_str(meta.get()).ok()).unwrap_or_default();
    meta.insert(SERVER_INFO_KEY.into(), rpc::server_info());
    members.insert("_meta".into(), raw(&meta));
    members.insert("resultType".into(), raw(&"complete"));
    if method != "tools/call" {
        // Another caller, with other servers, may attach at any time.
        members.insert("ttlMs".into(), raw(&0));
        members.insert("cacheScope".into(), raw(&"private"));
    }
    if let Some(tools) = members.get_mut("tools").filter(|_| method == "tools/list") {
        let mut parsed = serde_json::from_str(tools.get()).map_err(malformed)?;
        remove_header_annotations(&mut parsed);
        *tools = raw(&parsed);
    }
    Ok(raw(&members))
}

/// `x-mcp-header` asks a client to copy an argument into a header. The caller does that for the tool's own server.
fn remove_header_annotations(value: &mut Value) {
    match value {
        Value::Object(members) => {
            members.retain(|key, member| key != "x-mcp-header" || !member.is_string());
            members.values_mut().for_each(remove_header_annotations);
        }
        Value::Array(items) => items.iter_mut().for_each(remove_header_annotations),
        _ => {}
    }
}
