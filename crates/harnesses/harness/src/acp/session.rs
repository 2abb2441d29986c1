//! Starts an ACP agent, and reopens the session that it had before the sandbox was last stopped.

use std::time::Duration;

use agent_client_protocol_schema::ProtocolVersion;
use agent_client_protocol_schema::v1::{
    AGENT_METHOD_NAMES, AgentCapabilities, Implementation, InitializeRequest, InitializeResponse, LoadSessionRequest,
    McpServer, McpServerHttp, NewSessionRequest, NewSessionResponse, ResumeSessionRequest, SetSessionModeRequest,
};
use serde::Serialize;
use serde_json::Value;
use towline_link::Link;
use towline_wire::Failure;
use towline_wire::endpoint::Network;

use super::connection::{Connection, failure};
use super::pictures::Pictures;
use super::{AcpLaunch, Preset};
use crate::SandboxInfo;
use crate::guest_prompt::GuestMemory;

/// For the start and the loading of a conversation together.
const START_TIME_MAX: Duration = Duration::from_secs(120);

/// Beside the agent's own files, so that the two are kept or lost together.
const SESSION_FILE: &str = "/towline/home/.towline-acp-session";
const SESSION_BYTES_MAX: usize = 4096;

/// Past this, a replay is not read, and the agent is taken to have everything.
const REPLAYED_BYTES_MAX: usize = 32 << 20;

pub(super) struct Session {
    pub connection: Connection,
    pub id: String,
    pub supports_steering: bool,
    pub takes_pictures: bool,
    pub pictures: Pictures,
}

/// With `replay`, the agent is asked what it remembers, if it can say.
pub(super) async fn open(
    link: &Link,
    sandbox_info: &SandboxInfo,
    launch: &AcpLaunch,
    replay: bool,
) -> Result<(Session, GuestMemory), Failure> {
    let spawned = Connection::spawn(link, &launch.exec(&sandbox_info.services)).await;
    let mut connection = spawned.map_err(|cause| match launch.settings.preset {
        Some(preset) => failure(format!("cannot be started ({cause}): {}", preset.how_to_install())),
        None => failure(format!("cannot be started: {cause}")),
    })?;
    let Ok(handshake) =
        tokio::time::timeout(START_TIME_MAX, handshake(&mut connection, link, sandbox_info, launch, replay)).await
    else {
        let seconds = START_TIME_MAX.as_secs();
        return Err(connection.failure(format!("did not open a session within {seconds} s: check that it speaks ACP")));
    };
    let (id, agent, memory) = handshake?;
    let takes_pictures = agent.agent_capabilities.prompt_capabilities.image;
    let supports_steering = Value::from(agent.meta)["steering"]["supported"] == true;
    Ok((Session { connection, id, supports_steering, takes_pictures, pictures: Pictures::default() }, memory))
}

async fn handshake(
    connection: &mut Connection,
    link: &Link,
    sandbox_info: &SandboxInfo,
    launch: &AcpLaunch,
    replay: bool,
) -> Result<(String, InitializeResponse, GuestMemory), Failure> {
    let client = Implementation::new("towline", env!("CARGO_PKG_VERSION"));
    let hello = InitializeRequest::new(ProtocolVersion::V1).client_info(client);
    let agent = serde_json::from_value(required(connection, AGENT_METHOD_NAMES.initialize, hello).await?).ok();
    let agent = agent
        .filter(|agent: &InitializeResponse| agent.protocol_version == ProtocolVersion::V1)
        .ok_or_else(|| failure("does not speak version 1 of ACP: use a release that does"))?;
    let capabilities = &agent.agent_capabilities;
    let mut request = NewSessionRequest::new("/workspace");
    if launch.settings.mcp == Some(true) {
        if !capabilities.mcp_capabilities.http {
            return Err(failure("takes no MCP server over HTTP: leave `mcp` out"));
        }
        let url = format!("{}/mcp", sandbox_info.services);
        request.mcp_servers.push(McpServer::Http(McpServerHttp::new("caller", url)));
    }
    if sandbox_info.network != Network::Public {
        request.meta = launch.settings.preset.and_then(Preset::session_without_web_tools);
    }
    let earlier = link.read_text(SESSION_FILE, SESSION_BYTES_MAX).await?;
    let earlier = earlier.filter(|session| !session.is_empty());
    let reopened = match &earlier {
        Some(session) => reopen(connection, capabilities, request.clone(), session, replay).await?,
        None => None,
    };
    let (session, memory) = match earlier.zip(reopened) {
        Some(reopened) => reopened,
        None => {
            let made = required(connection, AGENT_METHOD_NAMES.session_new, request).await?;
            let session = serde_json::from_value(made).ok().map(|made: NewSessionResponse| made.session_id.to_string());
            let session = session.filter(|session| session.len() <= SESSION_BYTES_MAX);
            let session = session.ok_or_else(|| failure("answered session/new with no sessionId"))?;
            link.write_file(SESSION_FILE, &session).await?;
            (session, GuestMemory::Blank)
        }
    };
    if let Some(mode) = launch.settings.preset.and_then(Preset::mode) {
        // One that refuses asks for each permission instead.
        let request = SetSessionModeRequest::new(session.clone(), mode);
        connection.call(AGENT_METHOD_NAMES.session_set_mode, request, |_| {}).await?.ok();
    }
    Ok((session, agent, memory))
}

/// The agent's next start opens a new session.
pub(crate) async fn forget_session(link: &Link) -> Result<(), Failure> {
    link.write_file(SESSION_FILE, "").await?;
    Ok(())
}

async fn required(connection: &mut Connection, method: &str, params: impl Serialize) -> Result<Value, Failure> {
    connection
        .call(method, params, |_| {})
        .await?
        .map_err(|cause| connection.failure(format!("refused {method}: {cause}")))
}

/// `None` if the agent cannot go on with that session.
async fn reopen(
    connection: &mut Connection,
    capabilities: &AgentCapabilities,
    NewSessionRequest { cwd, mcp_servers, meta, .. }: NewSessionRequest,
    session: &str,
    replay: bool,
) -> Result<Option<GuestMemory>, Failure> {
    let loads = capabilities.load_session;
    if capabilities.session_capabilities.resume.is_some() && !(replay && loads) {
        let request = ResumeSessionRequest::new(session.to_owned(), cwd).mcp_servers(mcp_servers).meta(meta);
        let resumed = connection.call(AGENT_METHOD_NAMES.session_resume, request, |_| {}).await?;
        return Ok(resumed.ok().map(|_| GuestMemory::Whole));
    }
    if !loads {
        return Ok(None);
    }
    let mut replayed = String::new();
    let mut message = Value::Null;
    let on_update = |update: &Value| {
        let id = &update["messageId"];
        if update["sessionUpdate"] == "user_message_chunk" && replayed.len() <= REPLAYED_BYTES_MAX {
            if id.is_null() || *id != message {
                replayed.push('\n');
                message = id.clone();
            }
            replayed += update["content"]["text"].as_str().unwrap_or_default();
        }
    };
    let request = LoadSessionRequest::new(session.to_owned(), cwd).mcp_servers(mcp_servers).meta(meta);
    let loaded = connection.call(AGENT_METHOD_NAMES.session_load, request, on_update).await?.is_ok();
    let is_read = replay && replayed.len() <= REPLAYED_BYTES_MAX;
    Ok(loaded.then_some(if is_read { GuestMemory::Replayed(replayed) } else { GuestMemory::Whole }))
}
