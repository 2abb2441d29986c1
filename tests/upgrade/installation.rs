//! A data folder, its store, and the stand-ins that its server uses.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use tempfile::TempDir;
use tokio::process::Command;
use towline_testkit::{GitHub, ScriptedModel, Server};

use crate::archive;
use crate::database::{Backend, Database};
use crate::manifest::Manifest;
use crate::rig::{User, soon};

pub const CURRENT: &str = env!("CARGO_BIN_EXE_towline");

/// Members of an archive, beside `data`.
pub const MANIFEST: &str = "manifest.json";
pub const CHECKOUT: &str = "checkout";
pub const GITHUB_BUNDLE: &str = "github.bundle";
pub const DUMP: &str = "dump.sql";

/// The server is first, so that it stops while its database is still there.
pub struct Installation {
    server: Option<Server>,
    pub database: Database,
    pub model: ScriptedModel,
    pub github: GitHub,
    /// Passes to the server when that starts.
    folder: Option<TempDir>,
    root: PathBuf,
}

impl Installation {
    pub async fn empty(backend: Backend) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().to_owned();
        let github = GitHub::start().await;
        github.install_app(&[("contents", "write"), ("pull_requests", "write")]);
        let database = backend.start(&root.join("data"));
        Self { server: None, database, model: ScriptedModel::start().await, github, folder: Some(folder), root }
    }

    /// As the released server left it.
    pub async fn restore(backend: Backend) -> Self {
        let installation = Self::empty(backend).await;
        archive::unpack(&backend.archive(), &installation.root);
        let bundle = installation.path(GITHUB_BUNDLE);
        installation.github.git(&["fetch", bundle.to_str().unwrap(), "+refs/*:refs/*"]).await;
        if let Database::Postgres(postgres) = &installation.database {
            let mut psql = Command::new(postgres.program("psql"));
            succeed(psql.args(["-Xq", "-vON_ERROR_STOP=1", &postgres.url(), "-f"]).arg(installation.path(DUMP))).await;
        }
        installation
    }

    pub fn path(&self, member: &str) -> PathBuf {
        self.root.join(member)
    }

    pub fn manifest(&self) -> Manifest {
        serde_json::from_slice(&std::fs::read(self.path(MANIFEST)).unwrap()).unwrap()
    }

    /// With no toolchain on `PATH` and no home, none is lent, so none leaves its mount points in an archive.
    fn variables(&self) -> Vec<(String, String)> {
        let mut variables = [self.model.env(), self.github.env(), self.github.app_env()].concat();
        variables.push(("PATH".into(), "/usr/bin:/bin".into()));
        variables.extend(["HOME", "CARGO_HOME", "RUSTUP_HOME"].map(|name| (name.into(), "/nonexistent".into())));
        if let Database::Postgres(postgres) = &self.database {
            variables.push(("TOWLINE_DATABASE_URL".into(), postgres.url()));
        }
        variables
    }

    /// `executable`, set up as the server is.
    pub fn command(&self, executable: impl AsRef<Path>) -> Command {
        let mut command = Command::new(executable.as_ref());
        command.env_clear().envs(self.variables()).env("TOWLINE_TOKEN", Server::TOKEN);
        command.env("TOWLINE_DATA", self.path("data")).stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    /// For a start that is not expected to get as far as listening.
    pub fn serve(&self, executable: impl AsRef<Path>) -> Command {
        let mut command = self.command(executable);
        command.args(["serve", "--listen", "127.0.0.1:0"]);
        command
    }

    /// What a server says as it refuses to start.
    pub async fn refusal_of(&self, executable: impl AsRef<Path>) -> String {
        let output = soon(self.serve(executable).output()).await.unwrap();
        assert!(!output.status.success());
        String::from_utf8(output.stderr).unwrap()
    }

    pub async fn start(&mut self, executable: impl AsRef<Path>) {
        let folder = self.folder.take().expect("a server that has run is started again by `restart`");
        self.server = Some(Server::start_in(folder, executable, self.variables()).await);
    }

    pub fn server(&mut self) -> &mut Server {
        self.server.as_mut().expect("the server has been started")
    }

    pub fn user(&self, token: &str) -> User {
        User::new(self.server.as_ref().expect("the server has been started").url(), token)
    }

    pub fn owner(&self) -> User {
        self.user(Server::TOKEN)
    }
}

/// Returns the standard output.
pub async fn succeed(command: &mut Command) -> String {
    let output = soon(command.output()).await.unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
