//! Where the benchmark runs: its folders, the programs that it needs, and namespaces with only loopback.

use std::path::{Path, PathBuf, absolute};
use std::process::Stdio;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use tokio::process::Command;

const ENTERED: &str = "TOWLINE_BENCH_ENTERED";

/// The shell stays as PID 1, to reap Podman's orphans. The mounts keep Podman's locks and caches off the host.
const INIT: &str = r#"set -e
ip link set lo up
for folder in /run /dev/shm /var/lib/containers; do [ ! -d $folder ] || mount -t tmpfs none $folder; done
"$@"
exit"#;

pub const DEBIAN: Need = Need::Installed("debian.tar");
pub const NODE: Need = Need::Installed("node/bin/node");
pub const CURL: Need = Need::Program { name: "curl", package: "curl" };

pub enum Need {
    /// On `PATH`, from the Debian package of this name.
    Program { name: &'static str, package: &'static str },
    /// A file that `benches/setup` makes.
    Installed(&'static str),
}

pub struct Lab {
    pub executable: PathBuf,
    folder: PathBuf,
}

impl Lab {
    pub fn find() -> Result<Self> {
        let path = |name, default: &str| absolute(env::var_os(name).unwrap_or_else(|| default.into()));
        let executable = path("TOWLINE_BIN", env!("CARGO_BIN_EXE_towline"))?;
        ensure!(executable.is_file(), "{} is not a file: check TOWLINE_BIN", executable.display());
        Ok(Self { executable, folder: path("TOWLINE_BENCH", concat!(env!("CARGO_MANIFEST_DIR"), "/target/bench"))? })
    }

    /// Where the need is met.
    pub fn locate(&self, need: &Need) -> Result<PathBuf> {
        match need {
            Need::Program { name, package } => env::split_paths(&env::var_os("PATH").unwrap_or_default())
                .map(|folder| folder.join(name))
                .find(|path| path.is_file())
                .with_context(|| format!("{name} is not on PATH: apt-get install {package}")),
            Need::Installed(name) => {
                let path = self.folder.join(name);
                ensure!(path.is_file(), "{} is missing: run benches/setup", path.display());
                Ok(path)
            }
        }
    }

    pub fn check(&self, need: &Need) -> Result<()> {
        self.locate(need).map(drop)
    }

    pub fn is_entered() -> bool {
        env::var_os(ENTERED).is_some()
    }

    /// Runs this program again where nothing that it starts can reach a network or outlive it. Gives its exit code.
    pub fn enter(&self) -> Result<i32> {
        ensure!(rustix::process::geteuid().is_root(), "the benchmark makes namespaces and runs Podman: run it as root");
        self.check(&Need::Program { name: "ip", package: "iproute2" })?;
        let unshare = self.locate(&Need::Program { name: "unshare", package: "util-linux" })?;

        fs::create_dir_all(&self.folder)?;
        let lock = fs::File::create(self.folder.join("lock"))?;
        lock.try_lock().context("another run is under way: wait for it")?;
        // An interrupted run leaves gigabytes here.
        let _ = fs::remove_dir_all(self.scratch_root());
        fs::create_dir(self.scratch_root())?;

        let mut inside = std::process::Command::new(unshare);
        inside.args(["--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child", "sh", "-c", INIT, "sh"]);
        let status = inside.arg(env::current_exe()?).args(env::args_os().skip(1)).env(ENTERED, "1").status()?;
        fs::remove_dir_all(self.scratch_root())?;
        Ok(status.code().unwrap_or(1))
    }

    /// On the same disk for Towline and for its peers.
    pub fn scratch(&self) -> Result<TempDir> {
        Ok(tempfile::tempdir_in(self.scratch_root())?)
    }

    fn scratch_root(&self) -> PathBuf {
        self.folder.join("scratch")
    }
}

/// A peer, with nothing of the caller's environment.
pub fn peer(program: &Path, home: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("HOME", home).current_dir(home).stdin(Stdio::null()).kill_on_drop(true);
    command.env("PATH", "/usr/bin:/bin:/usr/sbin:/sbin");
    command.envs([("SHELL", "/bin/bash"), ("LANG", "C.UTF-8"), ("DO_NOT_TRACK", "1")]);
    command
}

/// Writes a peer's configuration.
pub fn configure(file: &Path, value: serde_json::Value) -> Result<()> {
    fs::create_dir_all(file.parent().context("a file has a folder")?)?;
    Ok(fs::write(file, value.to_string())?)
}

/// What a command prints, if it succeeds.
pub async fn output(command: &mut Command) -> Result<String> {
    let ended = command.output().await.with_context(|| format!("cannot run {:?}", command.as_std()))?;
    ensure!(ended.status.success(), "{:?} failed: {}", command.as_std(), String::from_utf8_lossy(&ended.stderr));
    Ok(String::from_utf8(ended.stdout)?)
}
