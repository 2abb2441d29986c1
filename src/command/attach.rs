//! `attach`, which is also the second half of `run`.

use std::process::ExitCode;

use anyhow::{Context, Result};
use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;
use towline_client::wire::api::{Agent, AgentId, Status};
use towline_database::Database;

use super::tunnel::Tunnel;
use crate::link::Link;
use crate::lookup::{Prefix, short};
use crate::place::Place;
use crate::print::{self, Line, Progress, Tone};
use crate::signals::{Signal, Signals};
use crate::view::{Format, Session, Stay};

/// Complaints of the tunnel that may wait to be shown. More are dropped.
const COMPLAINTS_MAX: usize = 16;

#[derive(clap::Args)]
pub struct Args {
    /// The agent
    id: Prefix,
    #[command(flatten)]
    viewing: Viewing,
}

#[derive(clap::Args)]
pub struct Viewing {
    /// Let programs in the sandbox reach this database, at DATABASE_URL. The password stays here
    // A string, since clap would repeat a bad value with its password.
    #[arg(long, value_name = "URL")]
    postgres: Option<String>,
    #[command(flatten)]
    format: Format,
}

pub async fn attach(args: Args, place: &Place, signals: &mut Signals) -> Result<ExitCode> {
    let database = signals.unless(args.viewing.database()).await?;
    let link = signals.unless(Link::to_work(place)).await?;
    let id = signals.unless(args.id.id(&link.client())).await?;
    let agent = args.viewing.show(&link, id, database, Stay::AcrossTurns, signals).await?;
    if agent.status.is_active() {
        farewell(id);
    }
    Ok(exit_code(agent.status))
}

impl Viewing {
    /// The database of `--postgres`, once a login to it has worked.
    pub async fn database(&self) -> Result<Option<Database>> {
        let Some(url) = &self.postgres else { return Ok(None) };
        let database: Database = url.trim().parse().context("--postgres")?;
        Progress::new("logging in to the database", None).during(database.check()).await.context("--postgres")?;
        Ok(Some(database))
    }

    /// Shows the agent until the view ends, and returns it as it then stands.
    pub async fn show(
        &self,
        link: &Link,
        id: AgentId,
        database: Option<Database>,
        stay: Stay,
        signals: &mut Signals,
    ) -> Result<Agent> {
        let ((complain, complaints), (activity, active)) = (mpsc::channel(COMPLAINTS_MAX), watch::channel(false));
        let tunnel = database.map(|database| Tunnel { link: link.clone(), id, database, active, complain });
        let _tunnel = tunnel.map(|tunnel| AbortOnDropHandle::new(tokio::spawn(tunnel.serve())));
        Session::open(link, id, self.format, stay, activity)?.run(signals, complaints).await
    }
}

pub fn exit_code(status: Status) -> ExitCode {
    match status {
        Status::Starting | Status::Running | Status::Completed => ExitCode::SUCCESS,
        Status::Failed => ExitCode::FAILURE,
        Status::Cancelled => Signal::INTERRUPT.exit_code(),
    }
}

pub fn farewell(id: AgentId) {
    print::hint("The agent works on.");
    suggest("attach", id, "watch it again");
    suggest("stop", id, "stop it");
}

/// A command to copy, and what it is for.
pub fn suggest(command: &str, id: AgentId, purpose: &str) {
    let command = format!("  towline {command} {}", short(id));
    print::note(&Line::of(Tone::Accent, format!("{command:<28}")).and(Tone::Dim, format!("# {purpose}")));
}
