//! `exec` and `shell`.

use std::convert::Infallible;
use std::io::{self, IsTerminal};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use futures_util::TryStreamExt;
use tokio::signal::unix::{SignalKind, signal};
use towline_client::wire::channel::{Control, Exec, ExecOutput, TerminalSize};
use towline_client::{Controller, Error, Process, Streamed};

use super::copy::join_at;
use super::stdio::{self, Outlet, RawMode};
use crate::lookup::short;
use crate::place::Place;
use crate::print;
use crate::signals::{Signal, Signals};
use crate::target::{self, Misuse, Target};
use crate::typed;

/// The exit codes that `env` and `timeout` use, so that they are not mistaken for the program's own.
const OWN_FAILURE: u8 = 125;
const NOT_STARTED: u8 = 127;

#[derive(clap::Args)]
pub struct Args {
    #[arg(help = target::HELP)]
    id: Option<String>,
    /// Run in a copy of this checkpoint's files, which is then thrown away
    #[arg(long, value_name = "N", value_parser = typed::checkpoint, allow_negative_numbers = true)]
    at: Option<u64>,
    /// Set a variable. NAME alone passes on this shell's value
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = typed::variable)]
    env: Vec<(String, String)>,
}

#[derive(clap::Args)]
#[command(override_usage = "towline exec [OPTIONS] [ID] -- <COMMAND>...")]
pub struct ExecArgs {
    #[command(flatten)]
    args: Args,
    /// The program and its arguments, which no shell reads
    #[arg(trailing_var_arg = true)]
    command: Vec<String>,
}

#[derive(clap::Args)]
pub struct ShellArgs {
    #[command(flatten)]
    args: Args,
    /// A program and its arguments, in place of the shell
    #[arg(trailing_var_arg = true)]
    command: Vec<String>,
}

pub async fn exec(ExecArgs { args, command }: ExecArgs, place: &Place, signals: &mut Signals) -> Result<ExitCode> {
    let (target, command) = Target::before_command(args.id.clone(), command)?;
    ensure!(!command.is_empty(), Misuse("the command is missing: write it after --".into()));
    run_inside(&target, args, Exec::new(command), place, signals).await.or_else(report)
}

pub async fn shell(ShellArgs { args, command }: ShellArgs, place: &Place, signals: &mut Signals) -> Result<ExitCode> {
    let (target, command) = Target::before_command(args.id.clone(), command)?;
    let mut exec = Exec::new(command);
    exec.terminal = (io::stdin().is_terminal() && io::stdout().is_terminal()).then(terminal_size);
    run_inside(&target, args, exec, place, signals).await.or_else(report)
}

fn report(error: anyhow::Error) -> Result<ExitCode> {
    let code = match error.downcast_ref() {
        _ if error.is::<Signal>() || error.is::<print::Closed>() => return Err(error),
        Some(Error::Failed(failure)) if failure.kind().as_deref() == Some("command") => NOT_STARTED,
        _ => OWN_FAILURE,
    };
    print::error(&error);
    Ok(code.into())
}

/// However this ends, leaving the scope hangs up on the program.
async fn run_inside(
    target: &Target,
    args: Args,
    mut exec: Exec,
    place: &Place,
    signals: &mut Signals,
) -> Result<ExitCode> {
    exec.env = args.env.into_iter().collect();
    let container = signals.unless(join_at(target, args.at, place)).await?;
    let Process { input, output, control, .. } = signals.unless(async { Ok(container.exec(&exec).await?) }).await?;
    let on_terminal = exec.terminal.is_some();
    if on_terminal && exec.command.is_empty() {
        let copy = args.at.map(|number| format!("a copy of checkpoint {number} of ")).unwrap_or_default();
        print::hint(format!("In /workspace of {copy}{}. Ctrl-D leaves.", short(container.id())));
    }
    let _raw = on_terminal.then(RawMode::enter).transpose()?;
    tokio::select! {
        code = show(output, on_terminal) => code,
        failed = stdio::pass_stdin(input) => failed.map(|never| match never {}),
        failed = follow_size(&control), if on_terminal => failed.map(|never| match never {}),
        signal = pass_signal(signals, &control, on_terminal) => Err(signal.into()),
    }
}

async fn show(mut output: Streamed<ExecOutput>, on_terminal: bool) -> Result<ExitCode> {
    let mut stdout = Outlet::new(tokio::io::stdout(), !on_terminal && io::stdout().is_terminal());
    let mut stderr = Outlet::new(tokio::io::stderr(), io::stderr().is_terminal());
    while let Some(piece) = output.try_next().await? {
        match piece {
            ExecOutput::Stdout(bytes) => stdout.write(&bytes).await?,
            ExecOutput::Stderr(bytes) => stderr.write(&bytes).await?,
            ExecOutput::Exited(code) => return Ok(u8::try_from(code).unwrap_or(u8::MAX).into()),
            ExecOutput::Failed(failure) => bail!(failure),
        }
    }
    bail!("the program's output ended with no exit status")
}

/// Forwards the first signal to the program, and returns the second. On a raw terminal Ctrl-C is a byte, not a signal,
/// so there the first is returned.
async fn pass_signal(signals: &mut Signals, control: &Controller, on_terminal: bool) -> Signal {
    if !on_terminal {
        drop(control.send(Control::Signal(signals.next().await.number())));
    }
    signals.next().await
}

async fn follow_size(control: &Controller) -> Result<Infallible> {
    let mut resizes = signal(SignalKind::window_change()).context("cannot listen for signals")?;
    loop {
        // At once too, since the size may have changed while the sandbox woke.
        drop(control.send(Control::Resize(terminal_size())));
        resizes.recv().await;
    }
}

fn terminal_size() -> TerminalSize {
    let (columns, rows) = print::size(io::stdout());
    TerminalSize { rows: rows as u16, columns: columns as u16 }
}
