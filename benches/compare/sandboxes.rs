//! Starting a sandbox, and running a command in a live one, against Podman.

use std::time::Duration;

use anyhow::Result;
use towline_client::Connection;
use towline_client::wire::endpoint::Run;

use crate::lab::Lab;
use crate::podman::{LIVE, Podman};
use crate::sampling::{Rounds, settle, timed};
use crate::table::{Line, Target};
use crate::towline::{Towline, shell, shell_run};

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
        Ok([ours, timed(podman.run_true()).await?.0])
    };
    let [ours, theirs] = ROUNDS.medians(round).await?;
    Ok(vec![Line::times("run request to id", ours, ("`podman run --rm`", theirs), Target::AtMostOneIn(6))])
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
    Ok(vec![Line::times("a command in a live sandbox", ours, ("`podman exec`", theirs), Target::AtMostOneIn(20))])
}
