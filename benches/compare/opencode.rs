//! opencode's server, with one session on the scripted model.

use std::fs::File;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Child;
use towline_testkit::{ScriptedModel, until};

use crate::lab::{self, Lab, Need};

#[cfg(not(target_arch = "aarch64"))]
const OPENCODE: Need = Need::Installed("node_modules/@opencode/cli-linux-x64/bin/opencode");
#[cfg(target_arch = "aarch64")]
const OPENCODE: Need = Need::Installed("node_modules/@opencode/cli-linux-arm64/bin/opencode");
pub const NEEDS: &[Need] = &[OPENCODE];

const PASSWORD: &str = "bench";

pub struct Opencode {
    http: reqwest::Client,
    port: u16,
    session: String,
    _process: Child,
    _home: TempDir,
}

impl Opencode {
    pub async fn start(lab: &Lab, model: &ScriptedModel) -> Result<Self> {
        let home = lab.scratch()?;
        let workspace = home.path().join("workspace");
        // Without a repository of its own, it would take Towline's for its project.
        lab::output(lab::peer("git".as_ref(), home.path()).arg("init").arg(&workspace)).await?;
        Self::start_on(lab, model, home, &workspace).await
    }

    /// On a repository, which it changes in place.
    pub async fn start_on(lab: &Lab, model: &ScriptedModel, home: TempDir, workspace: &Path) -> Result<Self> {
        lab::configure(&home.path().join(".config/opencode/opencode.json"), configuration(model))?;
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        let mut command = lab::peer(&lab.locate(&OPENCODE)?, home.path());
        command.args(["serve", "--hostname", "127.0.0.1", "--port", &port.to_string()]).current_dir(workspace);
        command.envs(["AUTOUPDATE", "MODELS_FETCH", "FREE_MODELS"].map(|it| (format!("OPENCODE_DISABLE_{it}"), "1")));
        let process =
            command.env("OPENCODE_PASSWORD", PASSWORD).stdout(File::create(home.path().join("log"))?).spawn()?;

        let http = crate::towline::http()?;
        let mut opencode = Self { http, port, session: String::new(), _process: process, _home: home };
        until("opencode to listen", async || answer(opencode.request(Method::GET, "info")).await.ok()).await;
        let session = json!({
            "title": "bench",
            "location": {"directory": workspace},
            "model": {"providerID": "mock", "id": "m"},
        });
        let made = answer(opencode.request(Method::POST, "session").json(&session)).await?;
        let made: Value = serde_json::from_str(&made)?;
        opencode.session = made["data"]["id"].as_str().context("opencode's session has no id")?.into();
        Ok(opencode)
    }

    pub async fn steer(&self, text: &str) -> Result<()> {
        let request = self.request(Method::POST, &format!("session/{}/prompt", self.session));
        answer(request.json(&json!({"text": text, "delivery": "steer"}))).await.map(drop)
    }

    /// The waiting messages, as JSON text.
    pub async fn inbox(&self) -> Result<String> {
        answer(self.request(Method::GET, &format!("session/{}/inbox", self.session))).await
    }

    /// The session's messages, as JSON text.
    pub async fn messages(&self) -> Result<String> {
        answer(self.request(Method::GET, &format!("session/{}/message", self.session))).await
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let url = format!("http://127.0.0.1:{}/api/{path}", self.port);
        self.http.request(method, url).basic_auth("opencode", Some(PASSWORD))
    }
}

async fn answer(request: RequestBuilder) -> Result<String> {
    let response = request.send().await?;
    let status = response.status();
    let body = response.text().await?;
    ensure!(status.is_success(), "opencode answered {status}: {body}");
    Ok(body)
}

fn configuration(model: &ScriptedModel) -> Value {
    json!({
        "model": "mock/m",
        "update": "disable",
        "share": "disabled",
        "snapshots": true,
        "websearch": false,
        "permissions": [{"action": "*", "resource": "*", "effect": "allow"}],
        "providers": {"mock": {
            "package": "@opencode/ai/providers/openai-compatible",
            "settings": {"baseURL": format!("{}/v1", model.url()), "apiKey": ScriptedModel::KEY},
            "models": {"m": {
                "capabilities": {"tools": true, "input": ["text"], "output": ["text"]},
                "limit": {"context": 200_000, "output": 8_000},
            }},
        }},
    })
}
