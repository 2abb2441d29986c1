//! A repository, and a server whose agents work on copies of it. Git, the baseline, works in the repository itself.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use reqwest::Method;
use serde_json::Value;
use tempfile::TempDir;
use towline_client::wire::api::AgentId;
use towline_testkit::ScriptedModel;

use crate::lab::{self, Lab};
use crate::repository;
use crate::sampling::{settle, timed};
use crate::towline::Towline;

/// Prints, into `folders` folders of 30 files, lines such as the repository's own files have.
const INSTALL: &str = r#"BEGIN {
    srand(seed)
    for (folder = 0; folder < folders; folder++) for (file = 0; file < 30; file++) {
        path = "deps/" folder "/file-" file ".js"
        for (line = 0; line < 60; line++) printf "export const V_%d = %d;\n", line, rand() * 1e9 > path
        close(path)
    }
}"#;

pub struct Project {
    pub towline: Towline,
    pub model: ScriptedModel,
    source: PathBuf,
    folders: usize,
    home: TempDir,
}

impl Project {
    /// Each folder has 50 tracked files. An install adds 30 ignored ones for each.
    pub async fn new(lab: &Lab, folders: usize) -> Result<Self> {
        let home = lab.scratch()?;
        let source = repository::make(home.path(), folders).await?;
        let model = ScriptedModel::start().await;
        model.forget_requests();
        let towline = Towline::start(lab, Some(&model), &[]).await?;
        let project = Self { towline, model, source, folders, home };
        project.park_after("1h")?;
        Ok(project)
    }

    /// A command that fills the ignored folder. Each seed gives other contents.
    pub fn install(&self, seed: usize) -> String {
        let folders = self.folders;
        let last = folders - 1;
        format!("mkdir -p $(seq -f deps/%g 0 {last}) && awk -v seed={seed} -v folders={folders} '{INSTALL}'")
    }

    /// An agent on the repository, whose first turn has ended. Its turns are never summarised or cut short.
    pub async fn agent(&self) -> Result<AgentId> {
        let mut start = self.towline.command(&["start", "--model", "openai/m", "Begin."]);
        start.args(["--context-tokens", "10000000", "--max-steps", "10000", "--max-tokens", "1000000000000"]);
        let id = lab::output(start.current_dir(&self.source)).await?.trim().parse()?;
        self.towline.completed(id).await?;
        Ok(id)
    }

    /// Runs a script in the repository, and gives its time.
    pub async fn shell(&self, script: &str) -> Result<Duration> {
        settle().await;
        Ok(timed(self.output_in(&self.source, script)).await?.0)
    }

    async fn output_in(&self, folder: &Path, script: &str) -> Result<String> {
        lab::output(lab::peer("sh".as_ref(), self.home.path()).args(["-ec", script]).current_dir(folder)).await
    }

    /// Runs a script in the agent's sandbox, which must succeed.
    pub async fn exec(&self, id: AgentId, script: &str) -> Result<()> {
        lab::output(&mut self.towline.command(&["exec", &id.to_string(), "--", "sh", "-ec", script])).await.map(drop)
    }

    pub async fn wake(&self, id: AgentId) -> Result<()> {
        self.exec(id, "true").await
    }

    pub fn park_after(&self, time: &str) -> Result<()> {
        Ok(fs::write(self.towline.server.data().join("settings.toml"), format!("idle_park = '{time}'"))?)
    }

    /// A live sandbox may take a minute to notice a new `idle_park`, which is several of [`Towline::parked`]'s waits.
    pub async fn parked(&self) -> Result<()> {
        for _ in 0..4 {
            if self.towline.parked().await == 0 {
                return Ok(());
            }
        }
        bail!("an agent was not parked")
    }

    pub async fn get(&self, path: &str) -> Result<String> {
        answer(self.towline.request(Method::GET, path)?).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Result<Value> {
        Ok(serde_json::from_str(&answer(self.towline.request(Method::POST, path)?.json(&body)).await?)?)
    }

    /// The blocks of the server's whole data folder.
    pub async fn data_bytes(&self) -> Result<u64> {
        self.disk_bytes(&self.towline.server.data(), ".").await
    }

    pub async fn source_bytes(&self, paths: &str) -> Result<u64> {
        self.disk_bytes(&self.source, paths).await
    }

    async fn disk_bytes(&self, folder: &Path, paths: &str) -> Result<u64> {
        let listed = self.output_in(folder, &format!("sync; du --summarize --total --block-size=1 {paths}")).await?;
        Ok(listed.split_whitespace().nth_back(1).context("du gave no total")?.parse()?)
    }
}

async fn answer(request: reqwest::RequestBuilder) -> Result<String> {
    let response = request.send().await?;
    let status = response.status();
    let text = response.text().await?;
    ensure!(status.is_success(), "the server answered {status}: {text}");
    Ok(text)
}
