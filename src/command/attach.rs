//! `attach`, which is also the second half of `run`.

use std::process::ExitCode;

use anyhow::Result;
use tokio::sync::{mpsc, watch};
use towline_client::wire::api::{Agent, AgentId, Status};

use super::lending::{self, Lending};
use crate::link::Link;
use crate::lookup::short;
use crate::place::Place;
use crate::print::{self, Line, Tone};
use crate::signals::{Signal, Signals};
use crate::target::Target;
use crate::view::{Format, Session, Stay};

/// Warnings about what is lent that may wait to be shown. More are dropped.
const WARNINGS_MAX: usize = 16;

/// It is not 0, so that a script does not take the work for done.
const WAITS_FOR_ANSWER: u8 = 3;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    id: Target,
    #[command(flatten)]
    view: ViewFlags,
}

#[derive(clap::Args)]
pub struct ViewFlags {
    #[command(flatten)]
    pub lent: lending::Flags,
    #[command(flatten)]
    pub format: Format,
}

pub async fn attach(args: Args, place: &Place, signals: &mut Signals) -> Result<ExitCode> {
    let lending = signals.unless(args.view.lent.prepare()).await?;
    let link = signals.unless(Link::for_work(place)).await?;
    let id = signals.unless(args.id.id(&link.client())).await?;
    let agent = args.view.show(&link, id, lending, Stay::AcrossTurns, signals).await?;
    if agent.status.is_active() {
        say_agent_works_on(id);
    }
    Ok(exit_code(&agent))
}

impl ViewFlags {
    /// Shows the agent until the view ends, and returns it as it then stands.
    pub async fn show(
        &self,
        link: &Link,
        id: AgentId,
        lending: Lending,
        stay: Stay,
        signals: &mut Signals,
    ) -> Result<Agent> {
        let (warn, warnings) = mpsc::channel(WARNINGS_MAX);
        let (activity, active) = watch::channel(false);
        let serving = lending.serve(link, id, active, warn);
        let shown = Session::open(link, id, self.format, stay, activity)?.run(signals, warnings).await;
        drop(serving);
        lending.close().await;
        shown
    }
}

pub fn exit_code(agent: &Agent) -> ExitCode {
    match agent.status {
        _ if agent.question.is_some() => ExitCode::from(WAITS_FOR_ANSWER),
        Status::Starting | Status::Running | Status::Completed => ExitCode::SUCCESS,
        Status::Failed => ExitCode::FAILURE,
        Status::Cancelled => Signal::INTERRUPT.exit_code(),
    }
}

pub fn say_agent_works_on(id: AgentId) {
    print::hint("The agent works on.");
    suggest("attach", id, "watch it again");
    suggest("stop", id, "stop it");
}

/// A command to copy, and what it is for.
pub fn suggest(command: &str, id: AgentId, purpose: &str) {
    suggest_with(command, id, "", purpose);
}

pub fn suggest_with(command: &str, id: AgentId, arguments: &str, purpose: &str) {
    let command = format!("  towline {command} {} {arguments}", short(id));
    print::note(&Line::of(Tone::Accent, format!("{command:<27} ")).and(Tone::Dim, format!("# {purpose}")));
}
