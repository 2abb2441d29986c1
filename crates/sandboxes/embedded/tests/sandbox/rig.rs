//! A runtime in a temporary data folder, and ways to look at its sandboxes from the host.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use tempfile::TempDir;
use towline_embedded::EmbeddedRuntime;
use towline_runtime::{Files, HostView, Image, Runtime, Sandbox, Spec};

/// Only a broken test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

pub struct Rig {
    pub runtime: EmbeddedRuntime,
    /// The one sandbox that most tests need. No other test uses the name.
    pub name: String,
    /// Holds the data folder, and whatever else a test wants on the host.
    pub host: TempDir,
}

impl Rig {
    pub fn new() -> Rig {
        Rig::in_folder(tempfile::tempdir().unwrap())
    }

    pub fn in_folder(host: TempDir) -> Rig {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("test-{}-{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
        fs::set_permissions(host.path(), fs::Permissions::from_mode(0o755)).unwrap();
        Rig { runtime: EmbeddedRuntime::open(&host.path().join("data/sandboxes")).unwrap(), name, host }
    }

    pub fn spec(&self, files: Files) -> Spec {
        spec(&self.name, files)
    }

    pub async fn start(&self, files: Files) -> Sandbox {
        self.runtime.start(self.spec(files)).await.unwrap()
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.host.path().join(relative)
    }

    /// Writes an executable file on the host.
    pub fn write(&self, relative: &str, text: &str) -> PathBuf {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        path
    }

    /// The entries of `roots`, `running` or `trash`.
    pub fn list(&self, part: &str) -> Vec<String> {
        names(&self.path("data/sandboxes").join(part))
    }

    pub fn init(&self) -> u32 {
        only_init(self.host.path())
    }
}

pub fn spec(name: &str, files: Files) -> Spec {
    Spec {
        name: name.into(),
        files,
        fence: 0,
        memory_bytes: 1 << 30,
        disk_bytes: 2 << 30,
        env: vec![],
        image: Image::Host(HostView::default()),
        mounts: Vec::new(),
    }
}

/// What a command printed.
pub async fn sh(sandbox: &Sandbox, command: &str) -> String {
    sandbox.link().exec(command, PATIENCE).await.unwrap().wait().await.unwrap().output.trim().to_owned()
}

/// Compiles a C program in the sandbox, runs it, and returns what it printed.
pub async fn run_c(sandbox: &Sandbox, source: &str) -> String {
    sh(sandbox, &format!("cc -pthread -o program -x c - <<'END' && ./program\n{source}\nEND")).await
}

pub fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// The host's id for PID 1 of the one sandbox that runs from this folder.
pub fn only_init(host: &Path) -> u32 {
    let [record] = names(&host.join("data/sandboxes/running")).try_into().unwrap();
    record.split('.').next().unwrap().parse().unwrap()
}

/// The folders of the cgroups that the runtime made for a process. An ordinary user may have none.
pub fn cgroups_of(pid: u32) -> Vec<PathBuf> {
    let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap();
    let cgroups = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
    let mut folders = Vec::new();
    for path in cgroups.lines().filter(|line| line.contains("/sandbox-")).filter_map(|line| line.rsplit(':').next()) {
        for mount in mounts.lines().filter(|line| line.contains(" - cgroup")) {
            let fields: Vec<_> = mount.split(' ').collect();
            folders.extend(Path::new(path).strip_prefix(fields[3]).map(|below| Path::new(fields[4]).join(below)));
        }
    }
    folders.retain(|folder| folder.exists());
    folders
}

/// Runs one ignored test in a process of its own.
pub fn in_own_process(test: &str) -> std::process::Command {
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    command.args(["--ignored", "--exact", "--nocapture", test]);
    command
}
