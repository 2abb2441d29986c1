//! Starts the editor's MCP servers and the project's, on this machine.

use std::io::Write;
use std::path::Path;

use agent_client_protocol_schema::v1::McpServer;
use anyhow::{Context, Result};
use serde_json::{Map, Value, json};
use towline_mcp::{Error, Servers};

use super::chat::Chat;

/// `None` if there are none. One that fails is reported and left out, since the user may not need it for this task.
pub async fn start(given: &[McpServer], project: Option<&Path>, cwd: &Path, chat: &Chat) -> Option<Servers> {
    let from_project = project.map(read).transpose().inspect_err(|error| chat.remark(&format!("{error:#}")));
    let mut entries = from_project.ok().flatten().unwrap_or_default();
    for server in given {
        match server {
            McpServer::Stdio(it) => {
                let command = literal(&it.command.to_string_lossy());
                let args = Value::from_iter(it.args.iter().map(|argument| literal(argument)));
                let env = Map::from_iter(it.env.iter().map(|it| (it.name.clone(), literal(&it.value))));
                entries.insert(it.name.clone(), json!({"command": command, "args": args, "env": env}));
            }
            McpServer::Http(it) => {
                let headers = Map::from_iter(it.headers.iter().map(|it| (it.name.clone(), literal(&it.value))));
                entries.insert(it.name.clone(), json!({"url": literal(&it.url), "headers": headers}));
            }
            other => {
                let name = &json!(other)["name"];
                chat.remark(&format!("The agent goes without the MCP server {name}: reach it by stdio or HTTP."));
            }
        }
    }
    for entry in entries.values_mut().filter_map(Value::as_object_mut) {
        entry.entry("cwd").or_insert_with(|| literal(&cwd.to_string_lossy()));
    }
    while !entries.is_empty() {
        let error = match start_all(&entries).await {
            Ok(servers) => return Some(servers),
            Err(error) => error,
        };
        let count = entries.len();
        match error.downcast_ref() {
            Some(Error::Server { name, .. }) => entries.retain(|other, _| other.trim() != name),
            Some(Error::File { cause, .. }) => {
                chat.remark(&format!("The agent goes without MCP tools, as their settings are wrong: {cause}"));
                return None;
            }
            None => {}
        }
        if entries.len() == count {
            entries.clear();
        }
        chat.remark(&format!("The agent goes without some MCP tools: {error:#}"));
    }
    None
}

async fn start_all(entries: &Map<String, Value>) -> Result<Servers> {
    // Only this user can read it, and it is gone once they have started.
    let mut file = tempfile::NamedTempFile::new().context("cannot make a temporary file")?;
    file.write_all(json!({"mcpServers": entries}).to_string().as_bytes()).context("cannot write a temporary file")?;
    Ok(Servers::start(file.path()).await?)
}

fn read(path: &Path) -> Result<Map<String, Value>> {
    let failed = || format!("The agent goes without the MCP servers of {}", path.display());
    let text = std::fs::read_to_string(path).with_context(failed)?;
    let file: Value = jsonc_parser::parse_to_serde_value(text.trim_start_matches('\u{feff}'), &Default::default())
        .with_context(failed)?;
    let servers = ["mcpServers", "servers"].into_iter().find_map(|key| file[key].as_object().cloned());
    servers.context("it has no mcpServers").with_context(failed)
}

/// A file's `${NAME}` is expanded, and the editor's values must arrive as they are. `${:-$}` expands to a dollar sign.
fn literal(text: &str) -> Value {
    text.replace("${", "${:-$}{").into()
}
