//! Starts an ACP agent, and reopens the session that it had before the sandbox was last stopped.

use std::time::Duration;

use serde_json::{Value, json};
use towline_link::Link;
use towline_wire::Failure;
use towline_wire::endpoint::Network;

use super::connection::{Connection, failure};
use super::{AcpLaunch, Preset};
use crate::SandboxInfo;
use crate::guest_prompt::GuestMemory;

const PROTOCOL_VERSION: u64 = 1;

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
    let (session, supports_steering, memory) = handshake?;
    Ok((Session { connection, id: session, supports_steering }, memory))
}

async fn handshake(
    connection: &mut Connection,
    link: &Link,
    sandbox_info: &SandboxInfo,
    launch: &AcpLaunch,
    replay: bool,
) -> Result<(String, bool, GuestMemory), Failure> {
    let client = json!({ "name": "towline", "version": env!("CARGO_PKG_VERSION") });
    let hello = json!({ "protocolVersion": PROTOCOL_VERSION, "clientCapabilities": {}, "clientInfo": client });
    let agent = required(connection, "initialize", hello).await?;
    if agent["protocolVersion"] != PROTOCOL_VERSION {
        return Err(failure(format!("does not speak version {PROTOCOL_VERSION} of ACP: use a release that does")));
    }
    let capabilities = &agent["agentCapabilities"];
    let mut params = json!({ "cwd": "/workspace", "mcpServers": [] });
    if launch.settings.mcp == Some(true) {
        if capabilities["mcpCapabilities"]["http"] != true {
            return Err(failure("takes no MCP server over HTTP: leave `mcp` out"));
        }
        let url = format!("{}/mcp", sandbox_info.services);
        params["mcpServers"] = json!([{ "type": "http", "name": "caller", "url": url, "headers": [] }]);
    }
    if let Some(preset) = launch.settings.preset
        && sandbox_info.network != Network::Public
        && let Some(meta) = preset.session_without_web_tools()
    {
        params["_meta"] = meta;
    }
    let earlier = link.read_text(SESSION_FILE, SESSION_BYTES_MAX).await?;
    let earlier = earlier.filter(|session| !session.is_empty());
    let reopened = match &earlier {
        Some(session) => reopen(connection, capabilities, params.clone(), session, replay).await?,
        None => None,
    };
    let (session, memory) = match earlier.zip(reopened) {
        Some(reopened) => reopened,
        None => {
            let made = required(connection, "session/new", params).await?;
            let session = made["sessionId"].as_str().filter(|session| session.len() <= SESSION_BYTES_MAX);
            let session = session.ok_or_else(|| failure("answered session/new with no sessionId"))?;
            link.write_file(SESSION_FILE, session).await?;
            (session.to_owned(), GuestMemory::Blank)
        }
    };
    if let Some(mode) = launch.settings.preset.and_then(Preset::mode) {
        // One that refuses asks for each permission instead.
        connection.call("session/set_mode", json!({ "sessionId": session, "modeId": mode }), |_| {}).await?.ok();
    }
    Ok((session, agent["_meta"]["steering"]["supported"] == true, memory))
}

/// The agent's next start opens a new session.
pub(crate) async fn forget_session(link: &Link) -> Result<(), Failure> {
    link.write_file(SESSION_FILE, "").await?;
    Ok(())
}

async fn required(connection: &mut Connection, method: &str, params: Value) -> Result<Value, Failure> {
    connection
        .call(method, params, |_| {})
        .await?
        .map_err(|cause| connection.failure(format!("refused {method}: {cause}")))
}

/// `None` if the agent cannot go on with that session.
async fn reopen(
    connection: &mut Connection,
    capabilities: &Value,
    mut params: Value,
    session: &str,
    replay: bool,
) -> Result<Option<GuestMemory>, Failure> {
    params["sessionId"] = session.into();
    let loads = capabilities["loadSession"] == true;
    if capabilities["sessionCapabilities"]["resume"].is_object() && !(replay && loads) {
        return Ok(connection.call("session/resume", params, |_| {}).await?.ok().map(|_| GuestMemory::Whole));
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
    let loaded = connection.call("session/load", params, on_update).await?.is_ok();
    let is_read = replay && replayed.len() <= REPLAYED_BYTES_MAX;
    Ok(loaded.then_some(if is_read { GuestMemory::Replayed(replayed) } else { GuestMemory::Whole }))
}
