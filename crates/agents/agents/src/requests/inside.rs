//! One command, or one file, in an agent's sandbox, for clients that speak only HTTP.

use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, timeout, timeout_at};
use towline_accounts::Caller;
use towline_link::{Link, LinkError};
use towline_refusal::{Result, invalid, unavailable};
use towline_runtime::WORKSPACE;
use towline_wire::ContainerPath;
use towline_wire::api::{Agent, CommandLine, EXEC_SECONDS_MAX, ExecRequest, ExecResult, Refusal, Slug};
use towline_wire::channel::{Exec, ExecOutput};
use towline_workspaces::Use;

use super::Work;
use super::uploads::without_stalls;

const DEFAULT_EXEC_SECONDS: u64 = 600;
/// Of each of a command's two outputs.
const OUTPUT_BYTES_MAX: usize = 8 << 20;
const DESTINATION_WAIT_MAX: Duration = Duration::from_secs(20);
/// As from `timeout`.
const TIMED_OUT: u32 = 124;

fn refusal(error: LinkError) -> Refusal {
    // The link's failures have one kind for all that can go wrong with a file, and end in the system's own words.
    let absent = std::io::Error::from(rustix::io::Errno::NOENT).to_string();
    match error {
        LinkError::Refused(failure) if failure.to_string().ends_with(&absent) => Slug::NotFound.because(failure),
        LinkError::Refused(failure) => invalid(failure),
        LinkError::Lost(_) => unavailable(error),
    }
}

fn container_path(path: &str) -> Result<ContainerPath> {
    if path.is_empty() || path.ends_with('/') {
        return Err(invalid("`path` must name a file, such as src/main.rs or /tmp/report.xml"));
    }
    if path.starts_with("~/") || path.split('/').any(|name| name == "..") {
        return Err(invalid("`path` has no `~` or `..`: give it from /workspace, or as an absolute path"));
    }
    let path = if path.starts_with('/') { path.into() } else { ContainerPath::from(&*format!("{WORKSPACE}/{path}")) };
    path.checked().map(|_| path).map_err(invalid)
}

fn program(command: CommandLine) -> Result<Exec> {
    match command {
        CommandLine::Script(script) if !script.trim().is_empty() => {
            Ok(Exec::new(["/bin/sh", "-c", r#"exec "$(command -v bash || echo sh)" -c -- "$0""#, &script]))
        }
        CommandLine::Words(words) if !words.is_empty() => Ok(Exec::new(words)),
        _ => Err(invalid("`command` is empty")),
    }
}

/// Where a write must go, as the shell's `>` would: through symlinks. It also makes the folder. If it cannot, the write
/// that follows says why.
async fn destination(link: &Link, path: ContainerPath) -> ContainerPath {
    let script = r#"mkdir -p "${0%/*}/" && readlink -f "$0""#;
    let found = async {
        let mut process = link.spawn(&Exec::new(["/bin/sh", "-c", script, &path.to_string()])).await.ok()?;
        let mut printed = Output::default();
        loop {
            match process.output.next().await? {
                ExecOutput::Stdout(piece) => printed.add(&piece),
                ExecOutput::Exited(0) => return Some(str::from_utf8(&printed.kept).ok()?.strip_suffix('\n')?.into()),
                _ => {}
            }
        }
    };
    timeout(DESTINATION_WAIT_MAX, found).await.ok().flatten().unwrap_or(path)
}

#[derive(Default)]
struct Output {
    kept: Vec<u8>,
    left_out_bytes: u64,
}

impl Output {
    fn add(&mut self, piece: &[u8]) {
        let (kept, left_out) = piece.split_at(piece.len().min(OUTPUT_BYTES_MAX - self.kept.len()));
        self.kept.extend_from_slice(kept);
        self.left_out_bytes += left_out.len() as u64;
    }
}

impl Work {
    /// If this future is dropped, the command is killed.
    pub async fn exec(&self, caller: &Caller, agent: &Agent, request: ExecRequest) -> Result<ExecResult> {
        let seconds = request.timeout_seconds.unwrap_or(DEFAULT_EXEC_SECONDS);
        if !(1..=EXEC_SECONDS_MAX).contains(&seconds) {
            return Err(invalid(format!("timeoutSeconds must be 1 to {EXEC_SECONDS_MAX}")));
        }
        let program = program(request.command)?;
        let guard = self.enter(caller, agent, Use::Work).await?;
        let deadline = Instant::now() + Duration::from_secs(seconds);
        // Here `not-found` would pass for an agent that is gone.
        let mut process = guard.link().spawn(&program).await.map_err(|error| match error {
            LinkError::Refused(failure) => invalid(failure),
            lost => unavailable(lost),
        })?;
        process.input.close();
        let mut stdout = Output::default();
        let mut stderr = Output::default();
        let exit_code = loop {
            match timeout_at(deadline, process.output.next()).await {
                Ok(Some(ExecOutput::Exited(code))) => break Some(code),
                // Output that is always ready would never let the timer run out.
                _ if Instant::now() >= deadline => break None,
                Ok(Some(ExecOutput::Stdout(piece))) => stdout.add(&piece),
                Ok(Some(ExecOutput::Stderr(piece))) => stderr.add(&piece),
                Ok(Some(ExecOutput::Failed(_)) | None) | Err(_) => {
                    self.agents.check_ready(agent.id).await?;
                    return Err(unavailable("the sandbox ended while the command ran"));
                }
            }
        };
        Ok(ExecResult {
            exit_code: exit_code.unwrap_or(TIMED_OUT),
            stdout: String::from_utf8_lossy(&stdout.kept).into(),
            stderr: String::from_utf8_lossy(&stderr.kept).into(),
            timed_out: exit_code.is_none().then_some(true),
            left_out_bytes: Some(stdout.left_out_bytes + stderr.left_out_bytes).filter(|bytes| *bytes > 0),
        })
    }

    /// A failure part-way ends the stream with an error.
    pub async fn read_file(
        &self,
        caller: &Caller,
        agent: &Agent,
        path: &str,
    ) -> Result<impl Stream<Item = Result<Bytes>> + use<>> {
        let path = container_path(path)?;
        let guard = self.enter(caller, agent, Use::Work).await?;
        let mut pieces = guard.link().read(&path).await.map_err(refusal)?;
        // A file that cannot be read is refused before any answer has begun.
        let first = pieces.next().await.transpose().map_err(refusal)?;
        let rest =
            stream::unfold((pieces, guard), async |(mut pieces, guard)| Some((pieces.next().await?, (pieces, guard))));
        Ok(stream::iter(first.map(Ok)).chain(rest.map_err(refusal)))
    }

    /// Makes its folder if that is missing. If it fails, the old file stays whole.
    pub async fn write_file(
        &self,
        caller: &Caller,
        agent: &Agent,
        path: &str,
        content: impl Stream<Item = Result<Bytes>>,
    ) -> Result<()> {
        let path = container_path(path)?;
        self.reserve.check_disk()?;
        let guard = self.enter(caller, agent, Use::Work).await?;
        let mut upload = guard.link().write(&destination(guard.link(), path).await).await.map_err(refusal)?;
        let mut content = pin!(without_stalls(content));
        while let Some(piece) = content.next().await {
            match piece {
                Ok(piece) => upload.send(piece).await.map_err(refusal)?,
                Err(broken) => {
                    upload.abort().await;
                    return Err(broken);
                }
            }
        }
        upload.finish().await.map_err(refusal)
    }
}
