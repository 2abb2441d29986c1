//! Codex's app-server, on the scripted model.

use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Child;
use tokio::sync::mpsc;
use towline_testkit::{Reply, ScriptedModel};

use crate::lab::{self, Lab, Need};

#[cfg(not(target_arch = "aarch64"))]
pub const CODEX: Need =
    Need::Installed("node_modules/@openai/codex-linux-x64/vendor/x86_64-unknown-linux-musl/bin/codex");
#[cfg(target_arch = "aarch64")]
pub const CODEX: Need =
    Need::Installed("node_modules/@openai/codex-linux-arm64/vendor/aarch64-unknown-linux-musl/bin/codex");

const CONFIGURATION: &str = r#"
model = "m"
model_provider = "mock"
approval_policy = "never"
sandbox_mode = "danger-full-access"
check_for_update_on_startup = false
web_search = "disabled"
analytics.enabled = false
feedback.enabled = false
otel = { exporter = "none", trace_exporter = "none", metrics_exporter = "none" }
[features]
apps = false
plugins = false
remote_plugin = false
api_key_model_discovery = false
daemon_auto_start = false
daemon_updates = false
in_app_updates = false
[model_providers.mock]
name = "mock"
wire_api = "responses"
env_key = "MOCK_KEY"
"#;

pub struct Codex {
    process: Child,
    /// With the time at which each came. They are parsed when asked for, so that parsing takes no time from it.
    lines: mpsc::UnboundedReceiver<(Instant, String)>,
    thread: Value,
    turn: Value,
}

pub fn call_true(reply: Reply) -> Reply {
    reply.tool("exec_command", json!({"cmd": "true", "yield_time_ms": 30_000}))
}

fn input(text: &str) -> Value {
    json!([{"type": "text", "text": text, "text_elements": []}])
}

impl Codex {
    pub async fn home(lab: &Lab, model: &ScriptedModel) -> Result<TempDir> {
        let home = lab.scratch()?;
        fs::create_dir(home.path().join(".codex"))?;
        let configuration = format!("{CONFIGURATION}base_url = \"{}/v1\"", model.url());
        fs::write(home.path().join(".codex/config.toml"), configuration)?;
        // Without a repository of its own, it would take Towline's for its project.
        lab::output(lab::peer("git".as_ref(), home.path()).args(["init", "workspace"])).await?;
        Ok(home)
    }

    /// Starts it, and begins a conversation.
    pub async fn prompted(lab: &Lab, home: &Path) -> Result<Self> {
        let mut command = lab::peer(&lab.locate(&CODEX)?, home);
        command.args(["app-server", "--strict-config"]).env("MOCK_KEY", ScriptedModel::KEY);
        command.current_dir(home.join("workspace")).stderr(fs::File::create(home.join("log"))?);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let mut output = BufReader::new(process.stdout.take().context("stdout is a pipe")?).lines();
        let (heard, lines) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            while let Ok(Some(line)) = output.next_line().await
                && heard.send((Instant::now(), line)).is_ok()
            {}
        });
        let mut codex = Self { process, lines, thread: Value::Null, turn: Value::Null };
        codex.call("initialize", json!({"clientInfo": {"name": "bench", "version": "1"}})).await?;
        codex.write(json!({"method": "initialized"})).await?;
        codex.converse().await?;
        Ok(codex)
    }

    /// Begins the first turn of another conversation.
    pub async fn converse(&mut self) -> Result<()> {
        self.thread = self.call("thread/start", json!({})).await?["thread"]["id"].take();
        let turn = json!({"threadId": self.thread, "input": input("Begin.")});
        self.turn = self.call("turn/start", turn).await?["turn"]["id"].take();
        Ok(())
    }

    pub async fn steer(&mut self, text: &str) -> Result<()> {
        let steer = json!({"threadId": self.thread, "expectedTurnId": self.turn, "input": input(text)});
        self.call("turn/steer", steer).await.map(drop)
    }

    /// When this text came to the client.
    pub async fn token(&mut self, text: &str) -> Result<Instant> {
        Ok(self.next(|line| line["params"]["delta"] == text).await?.0)
    }

    /// Waits for the turn to end, and checks that this many commands succeeded.
    pub async fn check_commands(&mut self, expected: usize) -> Result<()> {
        let mut found = 0;
        let is_end = |line: &Value| {
            found += usize::from(line["method"] == "item/completed" && line["params"]["item"]["exitCode"] == 0);
            line["method"] == "turn/completed"
        };
        self.next(is_end).await?;
        ensure!(found == expected, "Codex ran {found} commands that succeeded, not {expected}");
        Ok(())
    }

    async fn call(&mut self, method: &str, params: Value) -> Result<Value> {
        self.write(json!({"id": method, "method": method, "params": params})).await?;
        let (_, mut answer) = self.next(|line| line["id"] == method).await?;
        ensure!(answer["error"].is_null(), "Codex answered {answer}");
        Ok(answer["result"].take())
    }

    async fn write(&mut self, line: Value) -> Result<()> {
        Ok(self.process.stdin.as_mut().context("stdin is a pipe")?.write_all(format!("{line}\n").as_bytes()).await?)
    }

    async fn next(&mut self, mut is_wanted: impl FnMut(&Value) -> bool) -> Result<(Instant, Value)> {
        loop {
            let (came, line) = self.lines.recv().await.context("Codex has exited")?;
            let line = serde_json::from_str(&line)?;
            if is_wanted(&line) {
                return Ok((came, line));
            }
        }
    }
}
