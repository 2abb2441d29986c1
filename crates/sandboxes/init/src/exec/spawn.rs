//! One program that a person runs, from its start to its exit or to the hang-up.

use std::collections::BTreeSet;
use std::io;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use rustix::process::Signal;
use tokio::task::JoinSet;
use towline_wire::Failure;
use towline_wire::channel::{Control, Exec, ExecOutput};

use super::command::find_shell;
use super::input::Input;
use super::stdio::{Descriptor, Streams, Terminal};
use crate::call::Call;
use crate::process::{Breach, Exit, Role, family, kill_family, signal, table};
use crate::{Sandbox, limits, lock};
use towline_link::Result;
use towline_link::protocol::AT_PROCESS_LIMIT;
use towline_link::protocol::{End, Receiver, Sender, Shape};

/// One [`Control`], as JSON.
const CONTROL_BYTES_MAX: usize = 256;
/// What is still taken from each output after the exit. A pipe holds no more, and a background process may never stop.
const LAST_BYTES_MAX: usize = 1 << 20;
/// From the hang-up to the kill, and how often that wait looks for survivors.
const HANG_UP_WAIT_MAX: Duration = Duration::from_secs(2);
const HANG_UP_PAUSE: Duration = Duration::from_millis(25);
/// The container's own `TERM` is for commands that have no terminal.
const TERM: &str = "xterm-256color";

type Wrap = fn(Bytes) -> ExecOutput;

pub async fn spawn(sandbox: &Arc<Sandbox>, call: &mut Call, exec: &Exec) -> Result<()> {
    let oom_count = sandbox.oom.read();
    let (pid, input, streams) = start(sandbox, exec).map_err(|error| not_started(exec, &error))?;
    let exit = input.exit.clone();
    let id = sandbox.inputs.offer(input);
    lock(&sandbox.processes.commands).insert(pid, None);

    let end = match call.reply(&id) {
        Ok(()) => tokio::select! {
            end = pass_output(&mut call.output, &streams, exit) => end.ok(),
            () = obey(&mut call.input, pid, streams.terminal.as_ref()) => None,
        },
        Err(_) => None,
    };
    if end.is_none() {
        hang_up(pid).await;
    }
    sandbox.inputs.take(id);
    streams.discard_rest();

    // A quick program can overrun between two samples. Found later, that would end the next command instead.
    limits::check_disk(sandbox).await;
    let breach = lock(&sandbox.processes.commands).remove(&pid).flatten();
    let breach = breach.or_else(|| sandbox.oom.breach_since(oom_count));
    end.map_or(Ok(()), |end| call.output.queue(last_output(end, breach).encode()))
}

fn start(sandbox: &Sandbox, exec: &Exec) -> io::Result<(i32, Input, Streams)> {
    if let Some(name) = exec.env.keys().find(|name| name.is_empty() || name.contains('=')) {
        return Err(io::Error::other(format!("{name:?} cannot be the name of a variable")));
    }
    let (mut command, role) = match exec.command.first() {
        Some(program) => (Command::new(program), Role::Program),
        None => (Command::new(find_shell(sandbox.processes.variable("PATH").unwrap_or_default())?), Role::Shell),
    };
    sandbox.prepare(&mut command, role)?;
    command.args(exec.command.iter().skip(1)).envs(exec.terminal.map(|_| ("TERM", TERM))).envs(&exec.env);
    let (descriptor, streams) = Streams::attach(&mut command, exec.terminal)?;
    let (pid, exit) = sandbox.launch(command)?;
    Ok((pid, Input { descriptor, terminal: streams.terminal.clone(), exit }, streams))
}

fn not_started(exec: &Exec, error: &io::Error) -> Failure {
    let program = exec.command.first().map_or("the shell".into(), |program| format!("{program:?}"));
    let cause = match error.kind() {
        io::ErrorKind::NotFound => "it was not found in the container".into(),
        io::ErrorKind::WouldBlock => AT_PROCESS_LIMIT.into(),
        _ => error.to_string(),
    };
    Failure::new("command", format!("{program} could not be started: {cause}"))
}

/// Returns when the program has exited, and all that it wrote is on its way.
async fn pass_output(output: &mut Sender, streams: &Streams, mut exit: Exit) -> Result<End> {
    let mut stdout = Some(&streams.stdout);
    let mut stderr = streams.stderr.as_ref();
    let read = async |descriptor: Option<&Descriptor>| descriptor?.read().await;
    let end = loop {
        let (bytes, source, wrap): (_, _, Wrap) = tokio::select! {
            end = exit.wait() => break end,
            bytes = read(stdout), if stdout.is_some() => (bytes, &mut stdout, ExecOutput::Stdout as Wrap),
            bytes = read(stderr), if stderr.is_some() => (bytes, &mut stderr, ExecOutput::Stderr as Wrap),
        };
        match bytes {
            Some(bytes) => output.send(wrap(bytes).encode()).await?,
            None => *source = None,
        }
    };
    for (source, wrap) in [(stdout, ExecOutput::Stdout as Wrap), (stderr, ExecOutput::Stderr)] {
        let mut taken = 0;
        while taken < LAST_BYTES_MAX
            && let Some(bytes) = source.and_then(Descriptor::read_waiting)
        {
            taken += bytes.len();
            output.send(wrap(bytes).encode()).await?;
        }
    }
    Ok(end)
}

/// Returns when the call is cancelled.
async fn obey(controls: &mut Receiver, leader: i32, terminal: Option<&Terminal>) {
    while let Ok(Some(control)) = controls.next(Shape::Whole(CONTROL_BYTES_MAX)).await {
        match (serde_json::from_slice(&control), terminal) {
            (Ok(Control::Resize(size)), Some(terminal)) => terminal.resize(size),
            (Ok(Control::Signal(number)), _) => {
                // As a group, 1 would mean every process.
                let group = terminal.and_then(Terminal::foreground_group).filter(|&group| group > 1).unwrap_or(leader);
                // SAFETY: `kill` has no preconditions. Unlike rustix's, it takes the real-time signals too.
                unsafe { libc::kill(-group, number) };
            }
            _ => {}
        }
    }
}

async fn hang_up(leader: i32) {
    let members = family(&table(), leader);
    // Noted first, since a descendant in a session of its own cannot be traced once its parent has gone.
    let sessions: BTreeSet<i32> = members.iter().map(|member| member.session).filter(|&session| session > 1).collect();
    for member in members {
        signal(member.pid, Signal::HUP);
        signal(member.pid, Signal::CONT);
    }
    let deadline = Instant::now() + HANG_UP_WAIT_MAX;
    while Instant::now() < deadline && table().iter().any(|process| process.live && sessions.contains(&process.session))
    {
        tokio::time::sleep(HANG_UP_PAUSE).await;
    }
    sessions.into_iter().map(kill_family).collect::<JoinSet<()>>().join_all().await;
}

fn last_output(end: End, breach: Option<Breach>) -> ExecOutput {
    const KILLED: i32 = 128 + libc::SIGKILL;
    let code = match end {
        End::Exited(code) => code,
        End::Signalled(number) => 128 + number,
        _ => KILLED,
    };
    match breach.filter(|breach| breach.is_cause_of(end)) {
        Some(breach) => ExecOutput::Failed(Failure::new("limit", breach.cause())),
        None => ExecOutput::Exited(code.unsigned_abs()),
    }
}
