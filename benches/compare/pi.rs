//! pi in its RPC mode, on the scripted model.

use std::io;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Child;
use tokio::task::JoinHandle;
use towline_testkit::ScriptedModel;

use crate::lab::{self, Lab, NODE, Need};

pub const PI: Need = Need::Installed("node_modules/@earendil-works/pi-coding-agent/dist/bundle/cli.js");

pub struct Pi {
    /// Its events up to the end of the turn. They are parsed afterwards, so that parsing takes no time from it.
    events: JoinHandle<io::Result<Vec<String>>>,
    _process: Child,
    _home: TempDir,
}

impl Pi {
    /// Starts it, and begins a turn.
    pub async fn prompted(lab: &Lab, model: &ScriptedModel) -> Result<Self> {
        let home = lab.scratch()?;
        let provider = json!({
            "baseUrl": format!("{}/v1", model.url()),
            "api": "openai-completions",
            "apiKey": ScriptedModel::KEY,
            "models": [{"id": "m", "contextWindow": 200_000}],
        });
        lab::configure(&home.path().join(".pi/agent/models.json"), json!({"providers": {"mock": provider}}))?;

        let mut command = lab::peer(&lab.locate(&NODE)?, home.path());
        command.arg(lab.locate(&PI)?).args(["--mode", "rpc", "--provider", "mock", "--model", "m"]);
        command.envs([("PI_OFFLINE", "1"), ("PI_SKIP_VERSION_CHECK", "1"), ("PI_TELEMETRY", "0")]);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let prompt = format!("{}\n", json!({"id": "1", "type": "prompt", "message": "Begin."}));
        process.stdin.as_mut().context("stdin is a pipe")?.write_all(prompt.as_bytes()).await?;

        let mut lines = BufReader::new(process.stdout.take().context("stdout is a pipe")?).lines();
        let events = tokio::spawn(async move {
            let mut events = Vec::new();
            while let Some(line) = lines.next_line().await?.filter(|line| !line.contains(r#""agent_settled""#)) {
                events.push(line);
            }
            Ok(events)
        });
        Ok(Self { events, _process: process, _home: home })
    }

    /// Waits for the turn to end, and checks that this many commands succeeded.
    pub async fn check_commands(self, expected: usize) -> Result<()> {
        let events = self.events.await??;
        let events = events.iter().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let found = events.filter(|event| event["type"] == "tool_execution_end" && event["isError"] == false).count();
        ensure!(found == expected, "pi ran {found} commands that succeeded, not {expected}");
        Ok(())
    }
}
