//! A real `towline serve` on loopback, with a scratch data folder that a restart keeps.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::until;

pub struct Server {
    executable: PathBuf,
    variables: Vec<(String, String)>,
    folder: TempDir,
    process: Option<Child>,
    url: String,
}

impl Server {
    /// The owner's token.
    pub const TOKEN: &str = "token-of-the-owner";

    /// The server gets `variables`, and of the test's own only those that find its toolchains.
    pub async fn start(executable: impl AsRef<Path>, variables: Vec<(String, String)>) -> Self {
        Self::start_in(tempfile::tempdir().expect("a scratch folder is made"), executable, variables).await
    }

    pub async fn start_in(folder: TempDir, executable: impl AsRef<Path>, variables: Vec<(String, String)>) -> Self {
        let mut server =
            Self { executable: executable.as_ref().into(), variables, folder, process: None, url: String::new() };
        server.restart().await;
        server
    }

    /// `towline`, set up as the server is and on its data folder.
    pub fn command(&self) -> Command {
        let inherited = ["PATH", "HOME", "RUSTUP_HOME", "CARGO_HOME"].map(|name| Some((name, std::env::var_os(name)?)));
        let mut command = Command::new(&self.executable);
        command.env_clear().envs(inherited.into_iter().flatten()).envs(self.variables.clone());
        command.env("TOWLINE_TOKEN", Self::TOKEN).env("TOWLINE_DATA", self.data()).stdin(Stdio::null());
        command
    }

    /// After [`Self::kill`] or [`Self::stop`]. The port changes.
    pub async fn restart(&mut self) {
        assert!(self.process.is_none(), "the server is running");
        let log = std::fs::File::options().create(true).append(true).open(self.folder.path().join("log"));
        let mut command = self.command();
        command.args(["serve", "--listen", "127.0.0.1:0"]).stderr(log.expect("the log opens"));
        self.process = Some(command.spawn().expect("the server starts"));
        self.url = until("the server to listen", async || {
            let exited = self.process.as_mut()?.try_wait().expect("the server is our child");
            assert!(exited.is_none(), "the server exited: {}", self.log());
            let posted: serde_json::Value =
                serde_json::from_slice(&std::fs::read(self.data().join("server.json")).ok()?).ok()?;
            (posted["pid"] == self.pid()).then(|| posted["url"].as_str().map(str::to_owned))?
        })
        .await;
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn data(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().expect("the server is running").id()
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }

    /// The most memory that it has had resident.
    pub fn peak_memory_bytes(&self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid())).expect("the server is running");
        let kibibytes = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse::<u64>().ok());
        kibibytes.expect("the kernel tells the peak") << 10
    }

    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
    }

    /// Stops it with SIGTERM, and returns whether it exited cleanly.
    pub fn stop(&mut self) -> bool {
        self.signal(Signal::TERM)
    }

    fn signal(&mut self, signal: Signal) -> bool {
        self.process.take().is_some_and(|mut process| {
            // A test may have failed while the server was frozen.
            for signal in [signal, Signal::CONT] {
                kill_process(Pid::from_child(&process), signal).expect("the server is our child");
            }
            process.wait().expect("the server is our child").success()
        })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
        if std::thread::panicking() {
            eprintln!("the server's log:\n{}", self.log());
        } else {
            assert!(!self.log().contains("panicked"), "{}", self.log());
        }
    }
}
