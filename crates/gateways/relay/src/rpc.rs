//! One JSON-RPC message to the MCP server. Its own methods are answered here, and the rest by the caller.

use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};
use towline_wire::channel::Mcp;

use crate::Relay;
use crate::caller::{RpcError, page};

/// The revisions of MCP that are spoken, newest first.
pub const VERSIONS: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];

#[derive(Deserialize)]
struct Message<'a> {
    jsonrpc: String,
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    method: Option<String>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
}

#[derive(Serialize)]
pub struct Reply {
    jsonrpc: &'static str,
    /// None if the message was not a request.
    pub id: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<RpcError>,
}

impl Reply {
    pub fn refusal(code: i64, message: impl Into<String>) -> Self {
        Self { jsonrpc: "2.0", id: None, result: None, error: Some(RpcError::new(code, message)) }
    }
}

/// `None` for a notification or a response, neither of which is acted on.
pub async fn answer(relay: &Relay, message: &RawValue) -> Option<Reply> {
    let is_id = |id: &RawValue| id.get().starts_with(|first| matches!(first, '"' | '-' | '0'..='9'));
    // Serde would also fill a struct from an array.
    let parsed = serde_json::from_str::<Message>(message.get()).ok().filter(|_| message.get().starts_with('{'));
    let is_valid = |message: &Message| message.jsonrpc == "2.0" && message.id.map_or(message.method.is_some(), is_id);
    let Some(Message { id, method, params, .. }) = parsed.filter(is_valid) else {
        return Some(Reply::refusal(RpcError::INVALID_REQUEST, "this is not a JSON-RPC 2.0 message"));
    };
    let id = id?;
    let method = method?;
    let (result, error) = match call(relay, &method, params).await {
        Ok(result) => (Some(result), None),
        Err(error) => (None, Some(error)),
    };
    Some(Reply { jsonrpc: "2.0", id: Some(id.to_owned()), result, error })
}

async fn call(relay: &Relay, method: &str, params: Option<&RawValue>) -> Result<Box<RawValue>, RpcError> {
    let invalid = |message: String| RpcError::new(RpcError::INVALID_PARAMS, message);
    let own = |result: Value| Ok(to_raw_value(&result).expect("a JSON value serializes"));
    // Parsed params are many times their text's size, so they end with this block, before the wait.
    let request = {
        let params: Map<String, Value> = serde_json::from_str(params.map_or("{}", RawValue::get))
            .map_err(|_| invalid("params must be an object".into()))?;
        let text = |name: &str| params.get(name).and_then(Value::as_str);
        match method {
            "initialize" => return own(initialize_result(text("protocolVersion"))),
            "ping" => return own(json!({})),
            // Clients ask this of every server that has resources, and no channel carries it.
            "resources/templates/list" => return own(json!({ "resourceTemplates": [] })),
            "tools/list" => Mcp::ListTools(page(text("cursor"))),
            "resources/list" => Mcp::ListResources(page(text("cursor"))),
            "tools/call" if text("name").is_none() => return Err(invalid("tools/call needs a name".into())),
            "tools/call" => Mcp::CallTool(params.into()),
            "resources/read" if text("uri").is_none() => return Err(invalid("resources/read needs a uri".into())),
            "resources/read" => Mcp::ReadResource(params.into()),
            _ => return Err(RpcError::new(RpcError::NO_METHOD, "only tools and resources are served")),
        }
    };
    relay.ask_mcp(request).await
}

fn initialize_result(wanted: Option<&str>) -> Value {
    json!({
        "protocolVersion": wanted.filter(|wanted| VERSIONS.contains(wanted)).unwrap_or(VERSIONS[0]),
        "capabilities": { "tools": { "listChanged": true }, "resources": { "listChanged": true } },
        "serverInfo": { "name": "towline", "version": env!("CARGO_PKG_VERSION") },
    })
}
