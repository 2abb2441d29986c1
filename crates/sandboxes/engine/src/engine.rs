//! What Docker and Kubernetes each have to do.

use std::time::Duration;

use async_trait::async_trait;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::Instant;
use towline_runtime::{EngineImages, Error, ImageReference, Spec};

use crate::labels::Labels;

pub type Result<T> = std::result::Result<T, Error>;

/// The folders that a park keeps, each with its name among a sandbox's files: the work, the home, and the proxy's own.
pub const KEPT: [(&str, &str); 3] = [("workspace", "/workspace"), ("home", "/towline"), ("state", "/.towline")];
/// Enough to own the sandbox's files, processes and ports, as on the embedded runtime.
pub const CAPABILITIES: [&str; 8] =
    ["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "SETGID", "SETUID", "NET_BIND_SERVICE"];
/// Between the memory limit, which the proxy samples, and the engine's. Past that, Kubernetes and gVisor end a whole
/// sandbox and not one process.
pub const MEMORY_MARGIN_BYTES: u64 = 128 << 20;
/// A limit above this is as good as none, and would overflow an engine's numbers.
pub const BYTES_MAX: u64 = 1 << 50;

/// How long a proxy that is told to stop has to save its root, before the engine kills it. Docker's client gives up on
/// a request after 120 s.
pub const STOP_GRACE_SECONDS: u32 = 100;
/// How long the removal of a container or a volume may take.
const GONE_WAIT: Duration = Duration::from_secs(STOP_GRACE_SECONDS as u64 + 60);
/// Bounds on the polling interval.
const PAUSE_MIN: Duration = Duration::from_millis(20);
const PAUSE_MAX: Duration = Duration::from_secs(1);
/// The interval is this fraction of the time waited so far.
const PAUSE_DIVISOR: u32 = 8;

/// A container, a pod, or a sandbox's files.
#[derive(Clone, Debug)]
pub struct Resource {
    /// Never used again by the engine. Docker's volumes have none.
    pub id: String,
    pub labels: Labels,
}

pub trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}
impl<S: AsyncRead + AsyncWrite + Unpin + Send> Duplex for S {}

/// Each method sees only one deployment. `None` means that the engine confirmed the absence; no answer is an error.
#[async_trait]
pub trait Engine: EngineImages {
    async fn containers(&self) -> Result<Vec<Resource>>;
    async fn container(&self, sandbox: &str) -> Result<Option<Resource>>;
    /// `None` if the name is taken. `key` is a secret of this instance's.
    async fn create(&self, spec: &Spec, image: &ImageReference, labels: &Labels, key: &str)
    -> Result<Option<Resource>>;
    /// Starts it, and gives a stream to its proxy and to nobody else.
    async fn connect(&self, container: &Resource, key: &str) -> Result<Box<dyn Duplex>>;
    /// Starts to remove the container with this id, and gives its proxy time to save.
    async fn remove(&self, container: &Resource) -> Result<()>;

    async fn all_files(&self) -> Result<Vec<Resource>>;
    /// `None` if any of the sandbox's volumes is missing.
    async fn files(&self, sandbox: &str) -> Result<Option<Resource>>;
    async fn create_files(&self, spec: &Spec, labels: &Labels) -> Result<()>;
    /// Starts to remove them, and says whether they are gone.
    async fn remove_files(&self, sandbox: &str) -> Result<bool>;

    /// The servers (by incarnation) whose copy of the proxy the engine stores.
    async fn bundles(&self) -> Result<Vec<String>>;
    async fn remove_bundle(&self, incarnation: &str) -> Result<()>;
}

pub async fn pause(began: Instant) {
    tokio::time::sleep((began.elapsed() / PAUSE_DIVISOR).clamp(PAUSE_MIN, PAUSE_MAX)).await;
}

/// Repeats `is_gone` until it says so.
pub async fn until_gone<F: Future<Output = Result<bool>>>(what: &str, is_gone: impl Fn() -> F) -> Result<()> {
    let began = Instant::now();
    while !is_gone().await? {
        if began.elapsed() > GONE_WAIT {
            let cause = format!("{what} did not go within {GONE_WAIT:?}: check the engine, and the node that it is on");
            return Err(Error::Engine(cause));
        }
        pause(began).await;
    }
    Ok(())
}
