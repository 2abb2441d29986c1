//! Several servers as one: their lists merged, and each request sent to the server that it is for.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::future::join_all;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, InputRequiredResult, ReadResourceRequestParams, ReadResourceResponse, Tool,
};
use rmcp::{ErrorData, ServiceError};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use towline_wire::channel::Mcp;
use towline_wire::{Answer, Failure};

use crate::older;
use crate::server::{Server, with_timeout};

/// The longest tool name that model APIs accept, and how much of the server's name is kept when a name must be
/// shortened.
const NAME_BYTES_MAX: usize = 64;
const PREFIX_BYTES_MAX: usize = 16;
/// Tells apart the names that cutting or replacing characters has made alike.
const DIGEST_BYTES: usize = 8;
/// Requests that are unanswered at once.
const REQUESTS_MAX: usize = 128;
/// For a tool or a resource.
const CALL_WAIT_MAX: Duration = Duration::from_secs(600);
/// Before a request is sent again, when its server has asked for that.
const RETRY_PAUSE: Duration = Duration::from_millis(250);

pub struct Catalog {
    pub servers: Vec<Server>,
    requests: Semaphore,
}

impl Catalog {
    pub fn new(servers: Vec<Server>) -> Self {
        Self { servers, requests: Semaphore::new(REQUESTS_MAX) }
    }

    pub async fn answer(&self, request: Mcp) -> Answer {
        let result = self.result(request).await;
        Answer(result.map(|result| result.to_string().into()).map_err(|error| Failure::from_value(&json!(error))))
    }

    async fn result(&self, request: Mcp) -> Result<Value, ErrorData> {
        let full = |_| internal(format!("{REQUESTS_MAX} MCP requests are open already: let some of them end"));
        let _slot = self.requests.try_acquire().map_err(full)?;
        match request {
            Mcp::ListTools(params) | Mcp::ListResources(params) if !params["cursor"].is_null() => {
                Err(ErrorData::invalid_params("the list has only one page", None))
            }
            Mcp::ListTools(_) => Ok(self.list_tools().await),
            Mcp::ListResources(_) => Ok(self.list_resources().await),
            Mcp::CallTool(params) => self.call(params).await,
            Mcp::ReadResource(params) => self.read(&params).await,
            _ => Err(internal("this request is not served".into())),
        }
    }

    /// Each tool with its merged name.
    fn tools(&self) -> Vec<(String, &Server, Tool)> {
        let mut taken = HashSet::new();
        let mut tools = Vec::new();
        for server in &self.servers {
            for tool in server.tools().iter() {
                let free = merged_names(&server.name, &tool.name).find(|name| taken.insert(name.clone()));
                tools.extend(free.map(|name| (name, server, tool.clone())));
            }
        }
        tools
    }

    /// A server that fails keeps its last list. The others stay usable, and a call to it says what is wrong.
    async fn list_tools(&self) -> Value {
        join_all(self.servers.iter().map(Server::refresh_tools)).await;
        let renamed = self.tools().into_iter().map(|(name, _, mut tool)| {
            tool.name = name.into();
            tool
        });
        json!({ "tools": renamed.collect::<Vec<_>>() })
    }

    async fn list_resources(&self) -> Value {
        let lists = join_all(self.servers.iter().filter(|server| server.has_resources()).map(Server::resources)).await;
        json!({ "resources": lists.into_iter().flatten().flatten().collect::<Vec<_>>() })
    }

    async fn call(&self, mut params: Value) -> Result<Value, ErrorData> {
        let found = self.tools().into_iter().find(|(name, ..)| params["name"] == *name);
        let (_, server, tool) = found.ok_or_else(|| ErrorData::invalid_params("there is no such MCP tool", None))?;
        let arguments = match params["arguments"].take() {
            Value::Object(arguments) => arguments,
            Value::Null => Default::default(),
            _ => return Err(ErrorData::invalid_params("a tool's arguments must be an object", None)),
        };
        let params = CallToolRequestParams::new(tool.name).with_arguments(arguments);
        with_timeout(CALL_WAIT_MAX, call_tool(server, params)).await.map_err(|error| describe_failure(server, error))
    }

    /// A link in a tool's result need not be in any list, so then each server is asked in turn.
    async fn read(&self, params: &Value) -> Result<Value, ErrorData> {
        let uri = params["uri"].as_str().ok_or_else(|| ErrorData::invalid_params("a resource needs a uri", None))?;
        let is_listed = self.servers.iter().any(|server| server.has_listed(uri));
        let may_have = |server: &&Server| if is_listed { server.has_listed(uri) } else { server.has_resources() };
        let mut last = ErrorData::resource_not_found("no MCP server has resources", None);
        for server in self.servers.iter().filter(may_have).collect::<Vec<_>>() {
            match with_timeout(CALL_WAIT_MAX, read_resource(server, ReadResourceRequestParams::new(uri))).await {
                Ok(result) => return Ok(result),
                Err(error) => last = describe_failure(server, error),
            }
        }
        Err(last)
    }
}

/// The library sends the server a cancellation when this future is dropped.
async fn call_tool(server: &Server, mut params: CallToolRequestParams) -> Result<Value, ServiceError> {
    loop {
        params.request_state = match server.peer.call_tool_once(params.clone()).await? {
            CallToolResponse::Complete(result) => return Ok(older::result(json!(result))),
            CallToolResponse::InputRequired(interim) => state_for_retry(server, interim).await?,
            _ => return Err(ServiceError::UnexpectedResponse),
        };
    }
}

async fn read_resource(server: &Server, mut params: ReadResourceRequestParams) -> Result<Value, ServiceError> {
    loop {
        params.request_state = match server.peer.read_resource_once(params.clone()).await? {
            ReadResourceResponse::Complete(result) => return Ok(older::result(json!(result))),
            ReadResourceResponse::InputRequired(interim) => state_for_retry(server, interim).await?,
            _ => return Err(ServiceError::UnexpectedResponse),
        };
    }
}

/// Since 2026-07-28 a server may answer with a state, to be sent back with the same request, and with questions.
async fn state_for_retry(server: &Server, interim: InputRequiredResult) -> Result<Option<String>, ServiceError> {
    if interim.input_requests.is_some_and(|questions| !questions.is_empty()) {
        let message =
            format!("the MCP server {:?} asks its user or a model for input, which is not relayed", server.name);
        return Err(ServiceError::McpError(internal(message)));
    }
    tokio::time::sleep(RETRY_PAUSE).await;
    Ok(interim.request_state)
}

/// The plain name if it fits, and then one with a digest. No built-in tool has two underscores in a row.
fn merged_names(server: &str, tool: &str) -> impl Iterator<Item = String> {
    let plain = |name: &str| name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    let prefix = plain(server);
    let rest = plain(tool);
    let whole = Some(format!("{prefix}__{rest}")).filter(|name| name.len() <= NAME_BYTES_MAX);
    let marked = std::iter::once_with(move || {
        let digest = sha1_smol::Sha1::from(format!("{server}\0{tool}")).digest().to_string();
        let start = format!("{prefix:.PREFIX_BYTES_MAX$}__{rest}");
        format!("{start:.0$}_{digest:.DIGEST_BYTES$}", NAME_BYTES_MAX - DIGEST_BYTES - 1)
    });
    whole.into_iter().chain(marked)
}

fn internal(message: String) -> ErrorData {
    ErrorData::internal_error(message, None)
}

/// The error goes to the sandbox, so it leaves out the transport's message, which may quote a URL with a key.
fn describe_failure(server: &Server, error: ServiceError) -> ErrorData {
    let what = match error {
        ServiceError::McpError(error) => return error,
        _ if error.auth_challenge().is_some() => "refused the caller's login".into(),
        ServiceError::TransportClosed => "has ended: the caller must attach again".into(),
        ServiceError::TransportSend(_) => "could not be reached".into(),
        ServiceError::Timeout { timeout } => format!("did not answer within {} s", timeout.as_secs()),
        ServiceError::ResponseTooLarge { .. } => "gave an answer that is too large".into(),
        _ => "gave an answer that is not understood".into(),
    };
    internal(format!("the MCP server {:?} {what}", server.name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merged_names_suit_model_apis() {
        assert_eq!(merged_names("my files", "read.é").next().unwrap(), "my_files__read__");
        let long = "x".repeat(80);
        let names = [("", ""), (&*long, "a"), (&long, "b"), ("a", &long), ("a", &long[1..])];
        let names: HashSet<_> = names.into_iter().flat_map(|(server, tool)| merged_names(server, tool)).collect();
        assert_eq!(names.len(), 6);
        assert!(names.iter().all(|name| name.len() <= 64 && name.contains("__")), "{names:?}");
    }
}
