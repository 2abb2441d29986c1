//! JSON-RPC's messages, and the methods that every revision of MCP has. The caller answers most of them.

use axum::Json;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};
use towline_wire::channel::Mcp;

use crate::Relay;
use crate::caller::{RpcError, page};
use crate::limiter::Refusal;

/// The revision in which each request stands alone.
pub const STATELESS_VERSION: &str = "2026-07-28";
/// The revisions that begin with `initialize`, newest first.
pub const HANDSHAKE_VERSIONS: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];

pub type Params = Map<String, Value>;

/// A request has an id and a method, a notification only a method, and a response only an id.
#[derive(Deserialize)]
pub struct Message<'a> {
    jsonrpc: String,
    #[serde(borrow)]
    pub id: Option<&'a RawValue>,
    pub method: Option<String>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
}

impl<'a> Message<'a> {
    pub fn parse(json: &'a RawValue) -> Result<Self, Reply> {
        let is_id = |id: &RawValue| id.get().starts_with(|first| matches!(first, '"' | '-' | '0'..='9'));
        // Serde would also fill a struct from an array.
        let parsed = serde_json::from_str::<Message>(json.get()).ok().filter(|_| json.get().starts_with('{'));
        let is_valid = |message: &Self| message.jsonrpc == "2.0" && message.id.map_or(message.method.is_some(), is_id);
        parsed
            .filter(is_valid)
            .ok_or_else(|| Reply::refusal(RpcError::INVALID_REQUEST, "this is not a JSON-RPC 2.0 message"))
    }

    pub fn params(&self) -> Result<Params, RpcError> {
        serde_json::from_str(self.params.map_or("{}", RawValue::get))
            .map_err(|_| RpcError::new(RpcError::INVALID_PARAMS, "params must be an object"))
    }
}

#[derive(Serialize)]
pub struct Reply {
    jsonrpc: &'static str,
    /// None if the message was not a request.
    id: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<RpcError>,
}

impl Reply {
    pub fn new(id: Option<&RawValue>, outcome: Result<Box<RawValue>, RpcError>) -> Self {
        let (result, error) = match outcome {
            Ok(result) => (Some(result), None),
            Err(error) => (None, Some(error)),
        };
        Self { jsonrpc: "2.0", id: id.map(RawValue::to_owned), result, error }
    }

    pub fn refusal(code: i64, message: impl Into<String>) -> Self {
        Self::new(None, Err(RpcError::new(code, message)))
    }
}

pub fn refuse((status, message): Refusal) -> Response {
    (status, Json(Reply::refusal(RpcError::INVALID_REQUEST, message))).into_response()
}

pub async fn call(relay: &Relay, method: &str, params: Params) -> Result<Box<RawValue>, RpcError> {
    let invalid = |message: &str| Err(RpcError::new(RpcError::INVALID_PARAMS, message));
    // Parsed params are many times their text's size, so those that are not sent on end with this block.
    let request = {
        let params = params;
        let text = |name: &str| params.get(name).and_then(Value::as_str);
        match method {
            // Clients ask this of every server that has resources, and no channel carries it.
            "resources/templates/list" => return Ok(raw(&json!({ "resourceTemplates": [] }))),
            "tools/list" => Mcp::ListTools(page(text("cursor"))),
            "resources/list" => Mcp::ListResources(page(text("cursor"))),
            "tools/call" if text("name").is_none() => return invalid("tools/call needs a name"),
            "tools/call" => Mcp::CallTool(params.into()),
            "resources/read" if text("uri").is_none() => return invalid("resources/read needs a uri"),
            "resources/read" => Mcp::ReadResource(params.into()),
            _ => return Err(RpcError::new(RpcError::NO_METHOD, "only tools and resources are served")),
        }
    };
    relay.ask_mcp(request).await
}

pub fn capabilities() -> Value {
    json!({ "tools": { "listChanged": true }, "resources": { "listChanged": true } })
}

pub fn server_info() -> Value {
    json!({ "name": "towline", "version": env!("CARGO_PKG_VERSION") })
}

pub fn raw(value: &impl Serialize) -> Box<RawValue> {
    to_raw_value(value).expect("JSON serializes")
}
