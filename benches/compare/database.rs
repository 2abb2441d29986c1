//! `pgbench -S` through the tunnel, against as many `socat` relays.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::process::Command;
use towline_testkit::Postgres;

use crate::gateway::{SOCAT, relay};
use crate::lab::{self, Lab, Need};
use crate::sampling::Rounds;
use crate::table::{Figure, Line, Target};
use crate::towline::Towline;

pub const NEEDS: &[Need] = &[SOCAT, Need::Program { name: "pgbench", package: "postgresql" }];

const ROUNDS: Rounds = Rounds { warm: 0, kept: 5 };

pub async fn selects(lab: &Lab) -> Result<Vec<Line>> {
    let postgres = Postgres::start();
    let pgbench = postgres.program("pgbench");
    let url = format!("{}?sslmode=disable", postgres.url());
    lab::output(Command::new(&pgbench).args(["--initialize", "--quiet", &url])).await?;
    // One for the sandbox's proxy, one for the server and one for the command line.
    let origin = SocketAddr::from((Ipv4Addr::LOCALHOST, postgres.port()));
    let (far, _far) = relay(origin).await?;
    let (middle, _middle) = relay(far).await?;
    let (near, _near) = relay(middle).await?;
    let relayed = url.replace(&origin.to_string(), &near.to_string());

    let towline = Towline::start(lab, None, &[]).await?;
    let mut lines = Vec::new();
    let measures = [(1, "`pgbench -S` through the tunnel, 1 client", 0.9), (16, "the same, 16 clients", 0.8)];
    for (clients, measure, least) in measures {
        let script =
            format!(r#"{} -S -n -T 1 -c {clients} "$DATABASE_URL" | grep -E '^tps|failed'"#, pgbench.display());
        let round = async || {
            let mut ours = towline.command(&["run", "--empty", "--model", "shell", "--postgres", &url, &script]);
            let ours = reported(&lab::output(&mut ours).await?)?;
            let theirs = lab::output(Command::new("sh").args(["-c", &script]).env("DATABASE_URL", &relayed)).await?;
            Ok([ours, reported(&theirs)?])
        };
        let [ours, theirs] = ROUNDS.medians(round).await?.map(|time| Figure::PerSecond(1.0 / time.as_secs_f64()));
        lines.push(Line::ratio(measure, ours, ("three `socat` relays", theirs), Target::AtLeast(least)));
    }
    Ok(lines)
}

/// The time between two transactions, if none failed.
fn reported(output: &str) -> Result<Duration> {
    ensure!(output.contains("failed transactions: 0 "), "pgbench did not succeed: {output}");
    let rate = output.split_once("tps = ").and_then(|(_, rest)| rest.split(' ').next()?.parse::<f64>().ok());
    Ok(Duration::try_from_secs_f64(1.0 / rate.context("pgbench told no rate")?)?)
}
