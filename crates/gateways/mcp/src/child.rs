//! An MCP server that runs as a child process. It has its own process group, since launchers such as `npx` leave the
//! work to a child.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Pid, Signal};
use tokio::io::AsyncReadExt;
use tokio::process::{ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::config::Program;

/// What a server inherits, in any letter case. The rest is withheld, since a tool could show it to the sandbox.
const INHERITED: [&str; 19] = [
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "TERM",
    "TMPDIR",
    "TZ",
    "LANG",
    "DISPLAY",
    "WAYLAND_DISPLAY",
    "XAUTHORITY",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
];
const INHERITED_PREFIXES: [&str; 2] = ["LC_", "XDG_"];
/// How much of the end of its standard error is kept.
const STDERR_BYTES_MAX: usize = 4 << 10;
/// How long it has to exit after its input has closed, and again after SIGTERM.
const EXIT_WAIT_MAX: Duration = Duration::from_secs(1);

/// Dropping it kills the group.
pub struct Child {
    process: tokio::process::Child,
    group: Option<Pid>,
    stderr: watch::Receiver<Arc<[u8]>>,
}

impl Child {
    pub fn start(program: &Program) -> Result<(Self, (ChildStdout, ChildStdin)), String> {
        let inherited = std::env::vars_os().filter(|(name, _)| {
            let name = name.to_string_lossy().to_ascii_uppercase();
            INHERITED.contains(&&*name) || INHERITED_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        });
        let mut command = Command::new(&program.command);
        command.args(&program.args).env_clear().envs(inherited).envs(program.env.iter().cloned());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        if let Some(cwd) = &program.cwd {
            // Otherwise the error would seem to be about the command.
            if !std::path::Path::new(cwd).is_dir() {
                return Err(format!("its cwd {cwd:?} is not a folder"));
            }
            command.current_dir(cwd);
        }
        let mut process = command.spawn().map_err(|error| format!("cannot run {:?}: {error}", program.command))?;
        let piped = process.stdout.take().zip(process.stdin.take()).zip(process.stderr.take());
        let (pipes, stderr) = piped.expect("all three are piped");
        let (kept, tail) = watch::channel(Arc::default());
        tokio::spawn(keep_tail(stderr, kept));
        let group = process.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        Ok((Self { process, group, stderr: tail }, pipes))
    }

    /// Ends it, and gives its exit status if it exited by itself, and its last standard error.
    pub async fn kill_and_describe(mut self) -> String {
        let status = timeout(EXIT_WAIT_MAX, self.process.wait()).await.ok().and_then(Result::ok);
        let mut stderr = self.stderr.clone();
        drop(self);
        let _ = timeout(EXIT_WAIT_MAX, stderr.wait_for(|_| false)).await;
        let mut description = status.map(|status| format!(" ({status})")).unwrap_or_default();
        let stderr = stderr.borrow();
        if !stderr.trim_ascii().is_empty() {
            description += &format!("\nIts last messages:\n{}", String::from_utf8_lossy(stderr.trim_ascii()));
        }
        description
    }

    /// Its input must be closed already.
    pub async fn close(mut self) {
        for signal in [Signal::TERM, Signal::KILL] {
            if timeout(EXIT_WAIT_MAX, self.process.wait()).await.is_ok() {
                return;
            }
            self.signal(signal);
        }
        let _ = timeout(EXIT_WAIT_MAX, self.process.wait()).await;
    }

    fn signal(&self, signal: Signal) {
        if let Some(group) = self.group {
            let _ = rustix::process::kill_process_group(group, signal);
        }
    }
}

/// The group's leader is reaped only just before this, so its id cannot have been reused by another process.
impl Drop for Child {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}

async fn keep_tail(mut stderr: ChildStderr, kept: watch::Sender<Arc<[u8]>>) {
    let mut tail = Vec::with_capacity(2 * STDERR_BYTES_MAX);
    while let Ok(1..) = stderr.read_buf(&mut tail).await {
        if let Some(excess @ 1..) = tail.len().checked_sub(STDERR_BYTES_MAX) {
            // Cut at a line's end where possible: half of a secret would not be recognized and hidden.
            let line_end =
                tail[excess..].iter().position(|&byte| byte == b'\n').filter(|at| excess + at + 1 < tail.len());
            tail.drain(..excess + line_end.unwrap_or(0));
        }
        kept.send_replace(tail[..].into());
    }
}
