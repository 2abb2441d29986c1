//! The commands by name, and how each is run.

#[cfg(test)]
mod reference;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser, Subcommand};

use crate::command::{
    account, apply, attach, bisect, checkpoint, completions, console, copy, disk, erase, exec, fetch, forward, image,
    init, list, log, login, message, model, organize, orphans, patch, project, pull_request, run, sync, turn, wait,
    watch,
};
use crate::place::{OLDER_SERVER, Place};
use crate::signals::Signals;
use crate::{acp, doctor, serve};

/// They keep sockets and what is lent to a sandbox going while the main thread waits for a slow reader of stdout.
const WORKER_THREADS: usize = 2;
/// For an interrupted upload to remove its temporary files.
const CLEAN_UP_WAIT_MAX: Duration = Duration::from_millis(500);

const EXAMPLES: &str = "\
Examples:
  towline run \"make the failing test pass\"       in a git repository, with a model's API key set
  towline run --model shell 'git log -3; ls'     the same with commands, and no key

An ID is any start of an agent's id that no other agent shares. With none, a command takes this repository's newest
agent, unless it erases.";

/// Runs coding agents in containers, and lets you talk to them while they work
#[derive(Parser)]
#[command(name = "towline", version, after_help = EXAMPLES, max_term_width = 120)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    place: Place,
}

#[derive(Subcommand)]
enum Command {
    /// Start an agent on a copy of this repository, watch it work, and get its changes as a patch
    Run(run::RunArgs),
    /// Start an agent, print its id and leave it working
    Start(run::StartArgs),
    /// List and search agents. On a terminal, those who need you come first
    Ls(list::Args),
    /// Watch an agent and talk to it
    Attach(attach::Args),
    /// Open the console in a browser, signed in
    Console(console::Args),
    /// Send an agent a message, and print the message's id
    Send(message::SendArgs),
    /// Take back a message that still waits
    Withdraw(message::WithdrawArgs),
    /// Stop an agent's turn, or end the processes that an idle agent has left running
    Stop(turn::One),
    /// Send the messages that a stopped or failed turn missed, or carry that turn on
    Resume(turn::ResumeArgs),
    /// Wait until an agent is idle, print its answer, and exit as `run` does
    Wait(wait::Args),
    /// Print an agent's model and effort, or change them between turns
    Model(model::Args),
    /// Print an agent's conversation
    Log(log::Args),
    /// Print an agent's changes, or those between two checkpoints, as a patch
    Diff(patch::Args),
    /// List an agent's checkpoints, oldest first
    Steps(checkpoint::StepsArgs),
    /// Take an agent's files and conversation back to a checkpoint. Later checkpoints are kept
    Rewind(checkpoint::RewindArgs),
    /// Rewind an agent to before its last turn's message, and print that message
    Undo(turn::One),
    /// Start another agent from an agent's files and conversation, and print its id
    Fork(checkpoint::ForkArgs),
    /// Find the first checkpoint at which a command fails, and print its number
    Bisect(bisect::Args),
    /// Merge an agent's changes into this working tree, all or nothing
    Apply(apply::Args),
    /// Bring an agent's commits and its uncommitted work into this repository as a branch, and print its name
    Fetch(turn::One),
    /// Merge this working tree, or the base branch of an agent's repository, into the agent's work
    Sync(sync::Args),
    /// Push an agent's work and open a pull request, or update the open one, and print its URL
    Pr(pull_request::Args),
    /// Run a program in an agent's sandbox
    Exec(exec::ExecArgs),
    /// Open a terminal in an agent's sandbox
    Shell(exec::ShellArgs),
    /// Reach a port in an agent's sandbox from this machine, and print the URL
    Forward(forward::Args),
    /// Copy a file or a folder into or out of an agent's sandbox
    Cp(copy::Args),
    /// List the files in an agent's sandbox, then each change to them
    Watch(watch::Args),
    /// Give an agent another title
    Rename(organize::RenameArgs),
    /// Take idle agents out of the usual lists. Nothing is deleted
    Archive(organize::ArchiveArgs),
    /// Put archived agents back in the lists
    Unarchive(organize::UnarchiveArgs),
    /// Erase agents, with their files and conversations
    Rm(erase::Args),
    /// Write a first .towline.toml, from this repository's lock files and devcontainer.json
    Init,
    /// Show what this repository's .towline.toml reaches outside the sandbox, and allow that
    Trust(project::TrustArgs),
    /// Show what agents, checkpoints, dependencies, prepared environments and images take of the disk
    Df(disk::DfArgs),
    /// Free what no agent uses
    Prune(disk::PruneArgs),
    /// Manage the images that sandboxes start from
    #[command(subcommand)]
    Image(image::Command),
    /// Get back, or delete, workspaces whose agents the store does not have, as after a restore
    #[command(subcommand)]
    Orphans(orphans::Command),
    /// Manage accounts, and this account's GitHub token
    #[command(subcommand)]
    Account(account::Command),
    /// Sign in with ChatGPT, so that your plan pays for models in place of an API key
    Login(login::Args),
    /// Sign out of ChatGPT, and have the server's tokens revoked
    Logout(login::Provider),
    /// Be an editor's agent, over the Agent Client Protocol on standard input and output
    Acp(acp::Args),
    /// Run the server. The other commands start one when none runs
    Serve(serve::Args),
    /// Say what this machine allows a sandbox, and how to mend what it lacks
    Doctor {
        /// Try this model instead, with a few cheap real calls: a tool, reasoning, a picture and a cache hit
        #[arg(long, value_name = "NAME")]
        model: Option<String>,
    },
    /// Print the completion script for a shell
    Completions(completions::Args),
}

impl Cli {
    pub fn run(self) -> Result<ExitCode> {
        let place = &self.place;
        match self.command {
            Command::Run(args) => with_signals(async |signals| run::run(args, place, signals).await),
            Command::Start(args) => with_signals(async |signals| run::start(args, place, signals).await),
            Command::Attach(args) => with_signals(async |signals| attach::attach(args, place, signals).await),
            Command::Exec(args) => with_signals(async |signals| exec::exec(args, place, signals).await),
            Command::Shell(args) => with_signals(async |signals| exec::shell(args, place, signals).await),
            Command::Wait(args) => with_signals(async |signals| signals.unless(wait::wait(args, place)).await),
            Command::Ls(args) => until_signal(list::list(args, place)),
            Command::Console(args) => until_signal(console::open(args, place)),
            Command::Send(args) => until_signal(message::send(args, place)),
            Command::Withdraw(args) => until_signal(message::withdraw(args, place)),
            Command::Stop(args) => until_signal(turn::stop(args, place)),
            Command::Resume(args) => until_signal(turn::resume(args, place)),
            Command::Model(args) => until_signal(model::model(args, place)),
            Command::Log(args) => until_signal(log::log(args, place)),
            Command::Diff(args) => until_signal(patch::diff(args, place)),
            Command::Steps(args) => until_signal(checkpoint::steps(args, place)),
            Command::Rewind(args) => until_signal(checkpoint::rewind(args, place)),
            Command::Undo(args) => until_signal(checkpoint::undo(&args.id, place)),
            Command::Fork(args) => until_signal(checkpoint::fork(args, place)),
            Command::Bisect(args) => until_signal(bisect::bisect(args, place)),
            Command::Apply(args) => until_signal(apply::apply(args, place)),
            Command::Fetch(args) => until_signal(fetch::fetch(args, place)),
            Command::Sync(args) => until_signal(sync::sync(args, place)),
            Command::Pr(args) => until_signal(pull_request::pull_request(args, place)),
            Command::Forward(args) => until_signal(forward::forward(args, place)),
            Command::Cp(args) => until_signal(copy::copy(args, place)),
            Command::Watch(args) => until_signal(watch::watch(args, place)),
            Command::Rename(args) => until_signal(organize::rename(args, place)),
            Command::Archive(args) => until_signal(organize::archive(args, place)),
            Command::Unarchive(args) => until_signal(organize::unarchive(args, place)),
            Command::Rm(args) => until_signal(erase::erase(args, place)),
            Command::Init => init::init().map(|()| ExitCode::SUCCESS),
            Command::Trust(args) => until_signal(project::trust(args, place)),
            Command::Df(args) => until_signal(disk::df(args, place)),
            Command::Prune(args) => until_signal(disk::prune(args, place)),
            Command::Image(command) => until_signal(image::run(command, place)),
            Command::Orphans(command) => until_signal(orphans::run(command, place)),
            Command::Account(command) => until_signal(account::run(command, place)),
            Command::Login(args) => until_signal(login::login(args, place)),
            Command::Logout(provider) => until_signal(login::logout(provider, place)),
            Command::Acp(args) => until_signal(acp::serve(args, place)),
            Command::Serve(args) => serve::run(args, place),
            Command::Doctor { model: None } => doctor::run(place),
            Command::Doctor { model: Some(name) } => {
                with_signals(async |signals| signals.unless(doctor::model::run(place, &name)).await)
            }
            Command::Completions(args) => until_signal(completions::completions(args, Self::command())),
        }
    }
}

/// A signal drops the command, which removes its temporary files.
fn until_signal(command: impl Future<Output = Result<()>>) -> Result<ExitCode> {
    with_signals(async |signals| signals.unless(command).await.map(|()| ExitCode::SUCCESS))
}

fn with_signals(command: impl AsyncFnOnce(&mut Signals) -> Result<ExitCode>) -> Result<ExitCode> {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.worker_threads(WORKER_THREADS).enable_all().build().context("cannot start threads")?;
    let ended = runtime.block_on(async { command(&mut Signals::listen()?).await });
    runtime.shutdown_timeout(CLEAN_UP_WAIT_MAX);
    ended.or_else(|error| error.downcast().map(crate::signals::Signal::exit_code)).map_err(blame_older_server)
}

/// A server that does not know a route or a member that this command sends is from an earlier release.
fn blame_older_server(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref() {
        Some(towline_client::Error::Refused(refusal))
            if refusal.message.contains("no such route")
                || [
                    "uploadWithin",
                    "check",
                    "attempts",
                    "author",
                    "prepare",
                    "fresh",
                    "projectFile",
                    "personalFiles",
                    "attended",
                    "unattended",
                    "max_cost",
                    "uploadedFrom",
                    "title",
                    "archived",
                    "seen",
                    "status",
                    "repository",
                    "q",
                    "attention",
                ]
                .iter()
                .any(|name| refusal.message.contains(&format!("unknown field `{name}`"))) =>
        {
            anyhow::anyhow!(OLDER_SERVER)
        }
        _ => error,
    }
}

#[test]
fn the_flags_do_not_clash() {
    Cli::command().debug_assert();
}
