//! A fresh server for one measure, driven through the client library.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::TryStreamExt;
use serde_json::json;
use towline_client::wire::api::{AgentId, Part, Start, Status};
use towline_client::wire::endpoint::Run;
use towline_client::wire::{Chunk, Content};
use towline_client::{Client, Container};
use towline_testkit::{ScriptedModel, Server, until};

use crate::lab::Lab;
use crate::processes;

pub struct Towline {
    pub client: Client,
    pub server: Server,
    older: BTreeSet<u32>,
}

impl Towline {
    pub async fn start(lab: &Lab, model: Option<&ScriptedModel>, settings: &[(&str, &str)]) -> Result<Self> {
        let mut variables = model.map(ScriptedModel::env).unwrap_or_default();
        variables.extend(settings.iter().map(|(name, value)| (name.to_string(), value.to_string())));
        let older = processes::all();
        let server = Server::start_in(lab.scratch()?, &lab.executable, variables).await;
        Ok(Self { client: Client::new(server.url(), Server::TOKEN)?, server, older })
    }

    /// Kills the server, and starts another on its data.
    pub async fn crash(&mut self) -> Result<()> {
        self.server.kill();
        self.server.restart().await;
        self.client = Client::new(self.server.url(), Server::TOKEN)?;
        Ok(())
    }

    /// The server, and every process that was started after it, whoever its parent is.
    pub fn processes(&self) -> Vec<u32> {
        processes::all().difference(&self.older).copied().collect()
    }

    /// An agent of the scripted model, whose turns are never summarised or cut short.
    pub async fn scripted_agent(&self) -> Result<AgentId> {
        let mut start = Start::new("Begin.");
        start.model = Some("openai/m".into());
        start.agent = Some(json!({"context_tokens": 10_000_000, "max_steps": 10_000, "max_tokens": 1u64 << 40}));
        Ok(self.client.start(&start).await?.id)
    }

    pub async fn completed(&self, id: AgentId) -> Result<()> {
        let agent = until("the turn to end", async || match self.client.agent(id).await {
            Ok(agent) if agent.status.is_active() => None,
            answer => Some(answer),
        });
        let agent = agent.await?;
        ensure!(agent.status == Status::Completed, "the turn is {}: {:?}", agent.status, agent.failure);
        Ok(())
    }

    /// Waits for the turn to end, and checks that the store has this many commands that succeeded.
    pub async fn check_commands(&self, id: AgentId, expected: usize) -> Result<()> {
        self.completed(id).await?;
        let rows = self.client.rows(id).await?;
        let succeeded = |part: &&Part| match part {
            Part::Tool(call) => call.output.as_ref().is_some_and(|output| output.exit_code == Some(0)),
            _ => false,
        };
        let found = rows.iter().flat_map(|row| &row.parts).filter(succeeded).count();
        ensure!(found == expected, "Towline stored {found} commands that succeeded, not {expected}");
        Ok(())
    }

    /// How many there are besides the server and the template of its launchers.
    pub fn sandbox_processes(&self) -> usize {
        self.processes().len().saturating_sub(2)
    }

    /// Waits for the last sandbox to go. Gives the number of their processes that stayed.
    pub async fn parked(&self) -> usize {
        const WAIT_MAX: Duration = Duration::from_secs(20);
        let gone = until("agents to park", async || (self.sandbox_processes() == 0).then_some(()));
        let _ = tokio::time::timeout(WAIT_MAX, gone).await;
        self.sandbox_processes()
    }

    /// The command line, on this server's data folder.
    pub fn command(&self, arguments: &[&str]) -> tokio::process::Command {
        let mut command = tokio::process::Command::from(self.server.command());
        command.args(arguments).kill_on_drop(true);
        command
    }

    /// For what the client library would parse or buffer.
    pub fn request(&self, method: reqwest::Method, path: &str) -> Result<reqwest::RequestBuilder> {
        Ok(http()?.request(method, format!("{}{path}", self.server.url())).bearer_auth(Server::TOKEN))
    }
}

/// Call it after a [`Client`] has been made, which installs the TLS provider that reqwest insists on.
pub fn http() -> Result<reqwest::Client> {
    Ok(reqwest::Client::builder().no_proxy().tls_certs_only([]).tcp_nodelay(true).build()?)
}

/// A container whose loop runs its prompt as a command.
pub fn shell_run() -> Run {
    Run::new(&json!({"model": "shell"}))
}

/// What a command prints, if it succeeds. It returns when the loop has ended.
pub async fn shell(container: &Container, command: &str) -> Result<String> {
    let chunks: Vec<_> = container.run_loop(command).try_collect().await?;
    for chunk in &chunks {
        if let Chunk::ToolResponse { content, structured_content: Some(result), .. } = chunk
            && result["exitCode"] == 0
            && let Content::Text { text } = content.first().context("a result with no content")?
        {
            return Ok(text.clone());
        }
    }
    bail!("`{command}` did not succeed: {chunks:?}")
}
