//! Podman with runc, on storage of its own, with the Debian image.

use anyhow::Result;
use tempfile::TempDir;
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use towline_testkit::until;

use crate::lab::{self, DEBIAN, Lab, Need};

pub const PODMAN: Need = Need::Program { name: "podman", package: "podman" };
pub const RUNC: Need = Need::Program { name: "runc", package: "runc" };
pub const NEEDS: &[Need] = &[PODMAN, RUNC, DEBIAN];

pub const IMAGE: &str = "localhost/debian";

/// The name of the container that [`Podman::with_container`] keeps.
pub const LIVE: &str = "live";

/// A relative parent puts the container's cgroups by the caller's own. No network and no log only save Podman time.
const RUN: [&str; 6] =
    ["run", "--pull=never", "--network=none", "--log-driver=none", "--cgroups=no-conmon", "--cgroup-parent=."];

pub struct Podman {
    program: std::path::PathBuf,
    storage: TempDir,
    /// In memory, as it is on any host.
    state: TempDir,
}

impl Podman {
    pub async fn new(lab: &Lab) -> Result<Self> {
        let podman =
            Self { program: lab.locate(&PODMAN)?, storage: lab.scratch()?, state: tempfile::tempdir_in("/run")? };
        lab::output(podman.command().arg("import").arg(lab.locate(&DEBIAN)?).arg(IMAGE)).await?;
        rustix::fs::sync();
        Ok(podman)
    }

    pub async fn with_container(lab: &Lab) -> Result<Self> {
        let podman = Self::new(lab).await?;
        lab::output(podman.command().args(RUN).args(["--detach", "--name", LIVE, IMAGE, "sleep", "infinity"])).await?;
        Ok(podman)
    }

    /// Its Docker API, for as long as the child is held.
    pub async fn serve(&self) -> Result<(String, Child)> {
        let socket = self.state.path().join("api");
        let host = format!("unix://{}", socket.display());
        let service = self.command().args(["system", "service", "--time=0", &host]).spawn()?;
        until("Podman to listen", async || UnixStream::connect(&socket).await.ok()).await;
        Ok((host, service))
    }

    pub async fn run_true(&self) -> Result<()> {
        lab::output(self.command().args(RUN).args(["--rm", IMAGE, "true"])).await.map(drop)
    }

    pub async fn call(&self, arguments: &[&str]) -> Result<String> {
        lab::output(self.command().args(arguments)).await
    }

    fn command(&self) -> Command {
        let storage = self.storage.path();
        let state = self.state.path();
        let mut command = lab::peer(&self.program, storage);
        command.env("TMPDIR", storage);
        command.arg("--root").arg(storage.join("root")).arg("--network-config-dir").arg(storage.join("networks"));
        command.arg("--runroot").arg(state.join("run")).arg("--tmpdir").arg(state.join("tmp"));
        command.args(["--runtime=runc", "--storage-driver=overlay", "--cgroup-manager=cgroupfs"]);
        command.arg("--events-backend=none");
        command
    }
}

impl Drop for Podman {
    /// The PID namespace would end the container, but leave its cgroups.
    fn drop(&mut self) {
        let _ = self.command().args(["rm", "--all", "--force", "--time=0"]).as_std_mut().output();
    }
}
