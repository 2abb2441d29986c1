//! What an idle sandbox and a parked agent cost.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use towline_client::wire::api::Start;

use crate::lab::Lab;
use crate::processes;
use crate::table::Line;
use crate::towline::{Towline, shell, shell_run};

const IDLE_SANDBOXES: usize = 20;
const IDLE_BYTES_MAX: u64 = 2 << 20;

/// The first agents fill the server's pools and caches. The rest are measured.
const FIRST_AGENTS: usize = 200;
const MORE_AGENTS: usize = 1_000;
const AGENTS_AT_ONCE: usize = 4;

/// Less than this is SQLite's page cache, which is bounded, and the allocator's slack.
const PARKED_BYTES_MAX: u64 = 4 << 10;

/// How long all is left alone before memory is read.
const REST: Duration = Duration::from_secs(3);

pub async fn idle(lab: &Lab) -> Result<Vec<Line>> {
    let towline = Towline::start(lab, None, &[]).await?;
    let connection = towline.client.connect().await?;
    let mut containers = Vec::new();
    let mut add = async |count| {
        for _ in 0..count {
            let container = connection.run(&shell_run()).await?;
            shell(&container, "true").await?;
            containers.push(container);
        }
        tokio::time::sleep(REST).await;
        let pids = towline.processes();
        ensure!(pids.len() > containers.len(), "{} processes for {} sandboxes", pids.len(), containers.len());
        processes::total(&pids, "smaps_rollup", "Pss")
    };
    let (before, after) = (add(1).await?, add(IDLE_SANDBOXES).await?);
    let each = after.saturating_sub(before) / IDLE_SANDBOXES as u64;
    Ok(vec![Line::memory("one more idle sandbox (PSS)", each, IDLE_BYTES_MAX)])
}

pub async fn parked(lab: &Lab) -> Result<Vec<Line>> {
    let towline = Towline::start(lab, None, &[("TOWLINE_IDLE_PARK", "50ms")]).await?;
    let mut start = Start::new("true");
    start.model = Some("shell".into());
    let add = async |count| {
        let one = async |_| towline.check_commands(towline.client.start(&start).await?.id, 1).await;
        stream::iter(0..count).map(one).buffer_unordered(AGENTS_AT_ONCE).try_collect::<()>().await?;
        let left = towline.parked().await;
        tokio::time::sleep(REST).await;
        anyhow::Ok((left, processes::bytes(towline.server.pid(), "smaps_rollup", "Anonymous")?))
    };
    let ((_, before), (left, after)) = (add(FIRST_AGENTS).await?, add(MORE_AGENTS).await?);
    let each = after.saturating_sub(before) / MORE_AGENTS as u64;
    Ok(vec![
        Line::none("processes of 1,200 parked agents", left),
        Line::memory("the server's anonymous memory per parked agent", each, PARKED_BYTES_MAX),
    ])
}
