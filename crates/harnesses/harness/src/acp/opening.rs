//! Starts an ACP agent, and takes up the conversation that it had in the sandbox's last life.

use std::time::Duration;

use serde_json::{Value, json};
use towline_wire::Failure;
use towline_wire::endpoint::Network;

use super::peer::{Peer, failure};
use super::{AcpLaunch, Memory, Preset};
use crate::ToolContext;

const PROTOCOL_VERSION: u64 = 1;

/// For the start and the loading of a conversation together.
const START_TIME_MAX: Duration = Duration::from_secs(120);

/// Beside the agent's own files, so that the two are kept or lost together.
const SESSION_FILE: &str = "/towline/home/.towline-acp-session";
const SESSION_BYTES_MAX: usize = 4096;

/// Past this, a replay is not read, and the agent is taken to have everything.
const REPLAYED_BYTES_MAX: usize = 32 << 20;

pub(super) struct Opened {
    pub peer: Peer,
    pub session: String,
    pub steers: bool,
}

/// With `replay`, the agent is asked what it remembers, if it can say.
pub(super) async fn open(
    tool_context: &ToolContext,
    launch: &AcpLaunch,
    replay: bool,
) -> Result<(Opened, Memory), Failure> {
    let spawned = Peer::spawn(tool_context.link(), &launch.exec(&tool_context.sandbox_info.services)).await;
    let mut peer = spawned.map_err(|cause| match launch.settings.preset {
        Some(preset) => failure(format!("cannot be started ({cause}): {}", preset.how_to_install())),
        None => failure(format!("cannot be started: {cause}")),
    })?;
    let Ok(introduced) = tokio::time::timeout(START_TIME_MAX, introduce(&mut peer, tool_context, launch, replay)).await
    else {
        let seconds = START_TIME_MAX.as_secs();
        return Err(peer.failure(format!("did not open a session within {seconds} s: check that it speaks ACP")));
    };
    let (session, steers, memory) = introduced?;
    Ok((Opened { peer, session, steers }, memory))
}

async fn introduce(
    peer: &mut Peer,
    tool_context: &ToolContext,
    launch: &AcpLaunch,
    replay: bool,
) -> Result<(String, bool, Memory), Failure> {
    let client = json!({ "name": "towline", "version": env!("CARGO_PKG_VERSION") });
    let hello = json!({ "protocolVersion": PROTOCOL_VERSION, "clientCapabilities": {}, "clientInfo": client });
    let agent = required(peer, "initialize", hello).await?;
    if agent["protocolVersion"] != PROTOCOL_VERSION {
        return Err(failure(format!("does not speak version {PROTOCOL_VERSION} of ACP: use a release that does")));
    }
    let can = &agent["agentCapabilities"];
    let mut place = json!({ "cwd": "/workspace", "mcpServers": [] });
    if launch.settings.mcp == Some(true) {
        if can["mcpCapabilities"]["http"] != true {
            return Err(failure("takes no MCP server over HTTP: leave `mcp` out"));
        }
        let url = format!("{}/mcp", tool_context.sandbox_info.services);
        place["mcpServers"] = json!([{ "type": "http", "name": "caller", "url": url, "headers": [] }]);
    }
    if let Some(preset) = launch.settings.preset
        && tool_context.sandbox_info.network != Network::Public
        && let Some(meta) = preset.session_without_web_tools()
    {
        place["_meta"] = meta;
    }
    let earlier = tool_context.link().read_text(SESSION_FILE, SESSION_BYTES_MAX).await?;
    let earlier = earlier.filter(|session| !session.is_empty());
    let taken_up = match &earlier {
        Some(session) => take_up(peer, can, place.clone(), session, replay).await?,
        None => None,
    };
    let (session, memory) = match earlier.zip(taken_up) {
        Some(taken_up) => taken_up,
        None => {
            let made = required(peer, "session/new", place).await?;
            let session = made["sessionId"].as_str().filter(|session| session.len() <= SESSION_BYTES_MAX);
            let session = session.ok_or_else(|| failure("answered session/new with no sessionId"))?;
            tool_context.link().write_file(SESSION_FILE, session).await?;
            (session.to_owned(), Memory::Blank)
        }
    };
    if let Some(mode) = launch.settings.preset.and_then(Preset::mode) {
        // One that refuses asks for each permission instead.
        peer.ask("session/set_mode", json!({ "sessionId": session, "modeId": mode }), |_| {}).await?.ok();
    }
    Ok((session, agent["_meta"]["steering"]["supported"] == true, memory))
}

/// The agent's next start opens a new session.
pub(crate) async fn forget_session(tool_context: &ToolContext) -> Result<(), Failure> {
    tool_context.link().write_file(SESSION_FILE, "").await?;
    Ok(())
}

async fn required(peer: &mut Peer, method: &str, params: Value) -> Result<Value, Failure> {
    peer.ask(method, params, |_| {}).await?.map_err(|cause| peer.failure(format!("refused {method}: {cause}")))
}

/// `None` if the agent cannot go on with that session.
async fn take_up(
    peer: &mut Peer,
    can: &Value,
    mut place: Value,
    session: &str,
    replay: bool,
) -> Result<Option<Memory>, Failure> {
    place["sessionId"] = session.into();
    let loads = can["loadSession"] == true;
    if can["sessionCapabilities"]["resume"].is_object() && !(replay && loads) {
        return Ok(peer.ask("session/resume", place, |_| {}).await?.ok().map(|_| Memory::Whole));
    }
    if !loads {
        return Ok(None);
    }
    let mut said = String::new();
    let mut message = Value::Null;
    let hear = |update: &Value| {
        let id = &update["messageId"];
        if update["sessionUpdate"] == "user_message_chunk" && said.len() <= REPLAYED_BYTES_MAX {
            if id.is_null() || *id != message {
                said.push('\n');
                message = id.clone();
            }
            said += update["content"]["text"].as_str().unwrap_or_default();
        }
    };
    let loaded = peer.ask("session/load", place, hear).await?.is_ok();
    let is_read = replay && said.len() <= REPLAYED_BYTES_MAX;
    Ok(loaded.then_some(if is_read { Memory::Replayed(said) } else { Memory::Whole }))
}
