//! Sends one request to the caller (the client that is attached to the container), and waits for its response.

use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use towline_wire::Answer;
use towline_wire::channel::{Mcp, ServerChannel};

use crate::Relay;

/// For a list, or a vault request other than a lock.
pub const QUICK_WAIT_MAX: Duration = Duration::from_secs(60);
/// For a tool, a resource or a lock.
pub const SLOW_WAIT_MAX: Duration = Duration::from_secs(600);

pub enum NoResponse {
    NotServed,
    TimedOut(Duration),
}

impl NoResponse {
    pub fn explain(&self) -> String {
        match self {
            Self::NotServed => "no caller serves this: one that does must be attached".into(),
            Self::TimedOut(wait) => format!("the caller did not answer within {} s", wait.as_secs()),
        }
    }
}

/// JSON-RPC's error object.
#[derive(Serialize, Deserialize)]
pub struct RpcError {
    pub code: i64,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<Box<RawValue>>,
}

impl RpcError {
    pub const PARSE: i64 = -32700;
    pub const INVALID_REQUEST: i64 = -32600;
    pub const NO_METHOD: i64 = -32601;
    pub const INVALID_PARAMS: i64 = -32602;
    pub const INTERNAL: i64 = -32603;

    pub fn new(code: i64, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), data: None }
    }
}

impl Relay {
    pub(crate) async fn exchange(&self, channel: ServerChannel, wait: Duration) -> Result<Bytes, NoResponse> {
        match tokio::time::timeout(wait, (self.ask)(channel).next()).await {
            Ok(response) => response.ok_or(NoResponse::NotServed),
            Err(_) => Err(NoResponse::TimedOut(wait)),
        }
    }

    /// The result is a JSON object, as the caller wrote it.
    pub(crate) async fn ask_mcp(&self, request: Mcp) -> Result<Box<RawValue>, RpcError> {
        let internal = |message: String| RpcError::new(RpcError::INTERNAL, message);
        let is_list = matches!(request, Mcp::ListTools(_) | Mcp::ListResources(_));
        let response = self.exchange(ServerChannel::Mcp(request), if is_list { QUICK_WAIT_MAX } else { SLOW_WAIT_MAX });
        let response = response.await.map_err(|failure| match failure {
            NoResponse::NotServed => internal("no MCP servers are attached: use `towline attach --mcp FILE`".into()),
            other => internal(other.explain()),
        })?;
        let result = match Answer::decode(response) {
            Ok(Answer(Ok(result))) => serde_json::from_slice::<Box<RawValue>>(&result).ok(),
            Ok(Answer(Err(error))) => {
                return Err(serde_json::from_str(error.as_json()).unwrap_or_else(|_| internal(error.to_string())));
            }
            Err(_) => None,
        };
        let result = result.filter(|result| result.get().starts_with('{'));
        result.ok_or_else(|| internal("the caller's answer is not an MCP result".into()))
    }
}

/// The parameters that ask for one page of a list.
pub fn page(cursor: Option<&str>) -> Value {
    cursor.map_or(Value::Null, |cursor| serde_json::json!({ "cursor": cursor }))
}
