//! What a harness knows of its sandbox, and the server's services that it can use.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use bytes::Bytes;
use towline_link::Link;
use towline_model::Picture;
use towline_relay::Relay;
use towline_wire::api::{NewPullRequest, PullRequest, Refusal};
use towline_wire::endpoint::Network;

use crate::{Meter, StepBarrier, ToolResult};

/// Where a sandbox has the user's own `AGENTS.md` and `skills`.
pub const PERSONAL_FOLDER: &str = "/towline/home/.config/towline";

/// How many refused hosts one result names.
const REFUSED_HOSTS_MAX: usize = 16;

pub struct SandboxInfo {
    pub network: Network,
    pub system_is_writable: bool,
    pub refused: Arc<RefusedHosts>,
    /// Leads to the caller's MCP servers.
    pub relay: Relay,
    pub publisher: Option<Arc<dyn Publisher>>,
    pub project: Arc<dyn Project>,
    /// Where the sandbox's programs find its port 80, as a URL.
    pub services: String,
    pub meter: Arc<Meter>,
    pub step_barrier: Arc<StepBarrier>,
    pub attachments: Arc<dyn Attachments>,
    /// Called once for each background job that ends by itself.
    pub on_job_end: Arc<dyn Fn(EndedJob) + Send + Sync>,
}

pub struct EndedJob {
    pub id: u64,
    pub command: String,
    pub result: ToolResult,
}

/// The stored files of a conversation. Errors are for the model or the user.
#[async_trait]
pub trait Attachments: Send + Sync {
    /// Scales a picture of any common format to the providers' limits, and stores it for as long as the agent is kept.
    async fn keep_picture(&self, name: &str, bytes: Bytes) -> Result<Picture, String>;

    /// The bytes of a [`Picture`].
    async fn read_scaled(&self, id: &str) -> Result<Bytes, String>;

    /// An attachment as it was uploaded.
    async fn read(&self, id: &str) -> Result<Bytes, String>;
}

/// Reads the project's files, also while a new sandbox is still being given them.
#[async_trait]
pub trait Project: Send + Sync {
    /// The beginning of the file at `path`, from `/workspace`. `None` if it cannot be read.
    async fn read_text(&self, path: &str, bytes_max: usize) -> Option<String>;

    /// False if nothing is at `path`. Otherwise the sandbox has all of its files once this returns.
    async fn may_have(&self, path: &str) -> bool;
}

/// Opens pull requests from the server, since the sandbox must not have the credentials.
#[async_trait]
pub trait Publisher: Send + Sync {
    /// Commits, pushes and opens a pull request. Also says whether that is a new one.
    async fn publish(&self, link: &Link, new: &NewPullRequest) -> Result<(PullRequest, bool), Refusal>;
}

/// What the network policy has refused since the last tool result.
#[derive(Default)]
pub struct RefusedHosts(Mutex<BTreeSet<String>>);

impl RefusedHosts {
    pub fn add(&self, host: &str) {
        let mut hosts = self.0.lock().expect("nothing panics while it holds the hosts");
        if hosts.len() < REFUSED_HOSTS_MAX {
            hosts.insert(host.into());
        }
    }

    pub(crate) fn take(&self) -> Option<String> {
        let hosts = std::mem::take(&mut *self.0.lock().expect("nothing panics while it holds the hosts"));
        hosts.into_iter().reduce(|list, host| format!("{list}, {host}"))
    }
}
