//! A server of its own for each test, and the few things that most tests do to one.

mod read;
mod site;
mod user;
mod wire;

use std::fmt::Display;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;
use towline_client::wire::api::AgentId;
use towline_testkit::{Gate, Reply, ScriptedModel, Server};

pub use self::read::{Inside, failure, refusal};
pub use self::site::{Site, http_command};
pub use self::user::{HOLD, User, run_request};
pub use self::wire::Wire;

const PATIENCE: Duration = Duration::from_secs(60);

/// The server's default.
pub const MODEL: &str = "openai/scripted";

/// Acts as the owner.
pub struct Rig {
    pub server: Server,
    pub model: ScriptedModel,
    owner: User,
}

impl Rig {
    pub async fn new() -> Self {
        Self::with(Vec::<(&str, &str)>::new()).await
    }

    pub async fn with(variables: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self {
        Self::within(tempfile::tempdir().unwrap(), variables).await
    }

    pub async fn within(
        folder: TempDir,
        variables: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        let model = ScriptedModel::start().await;
        let mut all = model.env();
        all.push(("TOWLINE_MODEL".into(), MODEL.into()));
        // So that no test reaches the real GitHub by mistake.
        all.extend(["TOWLINE_GITHUB_URL", "TOWLINE_GITHUB_API_URL"].map(|name| (name.into(), model.url())));
        all.extend(variables.into_iter().map(|(name, value)| (name.into(), value.into())));
        let server = Server::start_in(folder, env!("CARGO_BIN_EXE_towline"), all).await;
        Self { owner: User::new(server.url(), Server::TOKEN), server, model }
    }

    /// After `server.kill()` or `server.stop()`. The port changes, so older [`User`]s are of no more use.
    pub async fn restart(&mut self) {
        self.server.restart().await;
        self.owner = User::new(self.server.url(), Server::TOKEN);
    }

    pub async fn account(&self, name: &str, grants: Value) -> User {
        let (status, made) = self.http("POST /api/accounts", json!({"name": name, "grants": grants})).await;
        assert_eq!(status, 201, "{made}");
        User::new(self.server.url(), made["token"].as_str().unwrap())
    }

    /// Scripts `reply`, which then stalls until the gate is opened.
    pub fn stall_after(&self, reply: Reply) -> Gate {
        let gate = Gate::new();
        self.model.script(reply.pause(&gate));
        gate
    }

    /// An agent with the task "task", whose model has said "Working" and goes on when the gate is opened.
    pub async fn busy_agent(&self) -> (AgentId, Gate) {
        let gate = self.stall_after(Reply::new().text("Working"));
        let id = self.begin(json!({"task": "task"})).await;
        self.says(id, "Working").await;
        (id, gate)
    }

    /// The last thing that the user had said, in each request to the model.
    pub fn heard(&self) -> Vec<String> {
        self.model.requests().iter().map(|request| request.last_user_text()).collect()
    }

    /// Whether a file of this name is anywhere in the data folder.
    pub fn keeps_file(&self, name: &str) -> bool {
        files(&self.server.data()).iter().any(|path| path.ends_with(name))
    }
}

impl Deref for Rig {
    type Target = User;

    fn deref(&self) -> &User {
        &self.owner
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        assert!(std::thread::panicking() || self.model.faults().is_empty(), "{:?}", self.model.faults());
    }
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let within = |entry: std::fs::DirEntry| match entry.file_type() {
        Ok(kind) if kind.is_dir() => files(&entry.path()),
        _ => vec![entry.path()],
    };
    entries.flat_map(within).collect()
}

/// Fails a test that would otherwise hang.
#[track_caller]
pub fn soon<T>(work: impl Future<Output = T>) -> impl Future<Output = T> {
    let caller = std::panic::Location::caller();
    async move { tokio::time::timeout(PATIENCE, work).await.unwrap_or_else(|_| panic!("gave up waiting at {caller}")) }
}

/// That `whole` holds each of `texts`, in this order.
#[track_caller]
pub fn assert_says(whole: impl Display, texts: &[&str]) {
    let whole = whole.to_string();
    let rest = texts.iter().try_fold(whole.as_str(), |rest, text| Some(rest.split_once(text)?.1));
    assert!(rest.is_some(), "expected {texts:?} in: {whole}");
}
