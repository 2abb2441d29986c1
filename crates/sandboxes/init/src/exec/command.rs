//! One shell command, from its start to its outcome.

use std::io::{self, PipeReader, Write};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use tempfile::TempPath;
use towline_wire::Failure;

use super::capture::Capture;
use crate::call::Call;
use crate::process::{Child, Role, kill_family};
use crate::{Sandbox, limits, lock, output_folder};
use towline_link::protocol::AT_PROCESS_LIMIT;
use towline_link::protocol::{self, Control, End, Outcome, Receiver, Report, Shape};
use towline_link::{LinkError, Result};

/// The kernel takes no argument over 128 KiB, so a command longer than this goes through a file.
const ARGUMENT_BYTES_MAX: usize = 120 << 10;
/// One [`Control`], as JSON.
const CONTROL_BYTES_MAX: usize = 64;
/// A trap keeps the shell from replacing itself with its last command, which would not expect to adopt orphans.
/// It shares the command's first line, so that the shell's messages number the lines rightly.
const PREFIX: &str = "trap : EXIT; ";
/// Waits for a line on the standard input, which is then as every command has it.
const GATE: &str = "read _ || exit; exec </dev/null; ";
/// With these bash would run a file before the gate, trace the gate, or give up waiting at it.
const VARIABLES_AGAINST_GATE: [&str; 3] = ["BASH_ENV", "SHELLOPTS", "TMOUT"];

/// The file is that of a long command.
type Shell = (Child, Option<TempPath>);

pub async fn run_command(
    sandbox: &Arc<Sandbox>,
    call: &mut Call,
    command: &str,
    timeout: Duration,
    text_bytes_max: usize,
    is_held: bool,
) -> Result<()> {
    let early = if is_held { hold(sandbox, call, command).await? } else { None };
    if command.contains('\0') {
        let error = "a command cannot hold a NUL character: have printf '\\0' make it";
        return Err(Failure::new("command", error).into());
    }
    let oom_count = sandbox.oom.read();
    let (mut child, _script) = early.map_or_else(|| start(sandbox, command, None), Ok).map_err(|error| {
        let cause = match error.kind() {
            io::ErrorKind::WouldBlock => AT_PROCESS_LIMIT.into(),
            _ => error.to_string(),
        };
        Failure::new("command", format!("the shell could not be started: {cause}"))
    })?;
    lock(&sandbox.processes.commands).insert(child.pid, None);

    let mut capture = Capture::new(text_bytes_max);
    let end = supervise(call, &mut child, &mut capture, timeout).await;
    if !matches!(end, End::Exited(_) | End::Signalled(_)) {
        kill_family(child.pid).await;
    }
    child.output.read_waiting(|bytes| capture.push(bytes));
    child.output.discard_rest();

    // A quick command can overrun between two samples. Found later, that would end the next command instead.
    limits::check_disk(sandbox).await;
    let breach = lock(&sandbox.processes.commands).remove(&child.pid).flatten();
    let breach = breach.or_else(|| sandbox.oom.breach_since(oom_count)).filter(|_| end != End::Killed);
    let (end, remark) = breach.map_or((end, None), |breach| breach.explain(end));
    if let Some(remark) = remark {
        capture.remark(remark);
    }
    let mut output = capture.text();
    if end == End::Exited(2) {
        // Bash quotes a line that it cannot parse.
        output = output.replacen(&format!("`{GATE}{PREFIX}"), "`", 1).replacen(&format!("`{PREFIX}"), "`", 1);
    }
    call.reply(&Report::Ended(Outcome { end, output }))
}

async fn next_control(input: &mut Receiver) -> Option<Control> {
    serde_json::from_slice(&input.next(Shape::Whole(CONTROL_BYTES_MAX)).await.ok()??).ok()
}

/// Returns when the command may run, with its shell if that could be started meanwhile and is now running it.
async fn hold(sandbox: &Sandbox, call: &mut Call, command: &str) -> Result<Option<Shell>> {
    let mut early = None;
    let start_early = async {
        if VARIABLES_AGAINST_GATE.iter().all(|name| sandbox.processes.variable(name).is_none()) {
            // Until it execs, a child hides its files from a capture, which would then have to walk the whole root.
            sandbox.snapshots.until_idle().await;
            early = io::pipe().and_then(|(gate, opener)| Ok((start(sandbox, command, Some(gate))?, opener))).ok();
        }
        std::future::pending().await
    };
    let control = tokio::select! {
        biased;
        control = next_control(&mut call.input) => control,
        never = start_early => never,
    };
    match control {
        Some(Control::Go) => Ok(early.and_then(|(shell, mut opener)| opener.write_all(b"\n").ok().map(|()| shell))),
        _ => Err(LinkError::lost("the call was cancelled")),
    }
}

/// Returns when the shell has exited, or with the reason to end it.
async fn supervise(call: &mut Call, child: &mut Child, capture: &mut Capture, timeout: Duration) -> End {
    let mut deadline = pin!(tokio::time::sleep(timeout));
    while !capture.is_over_limit() {
        tokio::select! {
            biased;
            end = child.exit.wait() => return end,
            () = &mut deadline => return End::TimedOut,
            control = next_control(&mut call.input) => {
                // A cancelled call is a kill too.
                let Some(control @ (Control::Output | Control::Tail)) = control else { break };
                child.output.read_waiting(|bytes| capture.push(bytes));
                let text = if matches!(control, Control::Tail) { capture.tail() } else { capture.text() };
                // The server has only a few of these requests open at once, which bounds what is queued.
                let _ = call.output.queue(protocol::json(&Report::Output(text)));
            }
            () = child.output.read(|bytes| capture.push(bytes)), if child.output.open => {}
        }
    }
    End::Killed
}

fn start(sandbox: &Sandbox, command: &str, gate: Option<PipeReader>) -> io::Result<Shell> {
    let wait = if gate.is_some() { GATE } else { "" };
    let mut shell = Command::new(find_shell(sandbox.processes.variable("PATH").unwrap_or_default())?);
    let mut script = None;
    if command.len() <= ARGUMENT_BYTES_MAX {
        shell.args(["-c", &format!("{wait}{PREFIX}{command}")]);
    } else {
        std::fs::create_dir_all(output_folder::FOLDER)?;
        let mut file = tempfile::Builder::new().prefix("").suffix(".sh").tempfile_in(output_folder::FOLDER)?;
        file.write_all(command.as_bytes())?;
        shell.args(["-c", &format!("{wait}{PREFIX}. {}", file.path().display())]);
        script = Some(file.into_temp_path());
    }
    shell.stdin(gate.map_or_else(Stdio::null, Stdio::from));
    Ok((sandbox.spawn(shell, Role::Shell)?, script))
}

/// Looked up each time, since a command may install bash.
pub fn find_shell(search_path: &str) -> io::Result<PathBuf> {
    let folders = || ["/bin", "/usr/bin"].into_iter().chain(search_path.split(':').filter(|f| f.starts_with('/')));
    let mut shells = ["bash", "sh"].into_iter().flat_map(|name| folders().map(move |f| Path::new(f).join(name)));
    shells.find(|shell| shell.is_file()).ok_or_else(|| io::Error::other("the image has neither bash nor sh"))
}
