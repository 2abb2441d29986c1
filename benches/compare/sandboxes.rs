//! Starting a sandbox, and running a command in a live one, against Podman and bubblewrap.

use std::time::Duration;

use anyhow::Result;
use tokio::process::Command;
use towline_client::Connection;
use towline_client::wire::endpoint::Run;

use crate::lab::{self, Lab, Need};
use crate::podman::{LIVE, PODMAN, Podman, RUNC};
use crate::sampling::{Rounds, settle, timed};
use crate::table::{Line, Target};
use crate::towline::{Towline, shell, shell_run};

pub const START_NEEDS: &[Need] = &[PODMAN, RUNC, lab::DEBIAN, Need::Program { name: "bwrap", package: "bubblewrap" }];

const BUBBLEWRAP: &str = "--unshare-all --die-with-parent --ro-bind / / --proc /proc --dev /dev --tmpfs /tmp true";

const ROUNDS: Rounds = Rounds { warm: 2, kept: 25 };

/// From the request to the id. The sandbox must then pass `check`.
pub async fn time_to_id(connection: &Connection, run: &Run, check: &str) -> Result<Duration> {
    settle().await;
    let (time, container) = timed(connection.run(run)).await?;
    shell(&container, check).await?;
    container.stop().await;
    Ok(time)
}

pub async fn start(lab: &Lab) -> Result<Vec<Line>> {
    let podman = Podman::new(lab).await?;
    let towline = Towline::start(lab, None, &[]).await?;
    let connection = towline.client.connect().await?;
    let round = async || {
        let ours = time_to_id(&connection, &shell_run(), "true").await?;
        settle().await;
        let by_podman = timed(podman.run_true()).await?.0;
        settle().await;
        Ok([ours, by_podman, timed(lab::output(Command::new("bwrap").args(BUBBLEWRAP.split(' ')))).await?.0])
    };
    let [ours, by_podman, by_bubblewrap] = ROUNDS.medians(round).await?;
    Ok(vec![
        Line::times("run request to id", ours, ("`podman run --rm`", by_podman), Target::OneIn(10)),
        Line::times("the same request", ours, ("bubblewrap", by_bubblewrap), Target::AtMost(2.0)),
    ])
}

pub async fn command(lab: &Lab) -> Result<Vec<Line>> {
    let podman = Podman::with_container(lab).await?;
    let towline = Towline::start(lab, None, &[]).await?;
    let container = towline.client.connect().await?.run(&shell_run()).await?;
    let round = async || {
        settle().await;
        let ours = timed(shell(&container, "true")).await?.0;
        settle().await;
        Ok([ours, timed(podman.call(&["exec", LIVE, "true"])).await?.0])
    };
    let [ours, theirs] = ROUNDS.medians(round).await?;
    Ok(vec![Line::times("a command in a live sandbox", ours, ("`podman exec`", theirs), Target::OneIn(20))])
}
