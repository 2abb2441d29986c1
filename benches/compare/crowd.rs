//! What parked agents cost, and a send among them and 2,000 live ones.

use std::fs;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use towline_client::Listing;
use towline_client::wire::api::{AgentId, Delivery, Fork, Message, Start};
use towline_testkit::{Gate, ScriptedModel};

use crate::lab::Lab;
use crate::memory::REST;
use crate::processes;
use crate::sampling::{Rounds, p99, timed};
use crate::table::{Line, Target};
use crate::towline::Towline;
use crate::turns::speaking;

/// The first agents fill the server's pools and caches. The rest are measured.
const FIRST_AGENTS: usize = 200;
/// These have each run a command. The other parked ones are forks, which are quicker to make.
const STARTED_AGENTS: usize = 2_000;
const PARKED_AGENTS: usize = 100_000;
const LIVE_AGENTS: usize = 2_000;
const AGENTS_AT_ONCE: usize = 8;

/// Less than this is SQLite's page cache, which is bounded, and the allocator's slack.
const PARKED_BYTES_MAX: u64 = 4 << 10;

const RESTART_TIME_MAX: Duration = Duration::from_secs(10);

const SEND_ROUNDS: Rounds = Rounds { warm: 20, kept: 900 };

pub async fn parked_and_live(lab: &Lab) -> Result<Vec<Line>> {
    let model = ScriptedModel::start().await;
    let speaker = async |towline: &Towline| {
        let gate = Gate::new();
        model.script(speaking(&gate));
        let id = towline.scripted_agent().await?;
        gate.reached().await;
        anyhow::Ok(id)
    };
    let mut lonely = Towline::start(lab, Some(&model), &[]).await?;
    let alone = speaker(&lonely).await?;

    let mut crowded = Towline::start(lab, Some(&model), &[("TOWLINE_MAX_SANDBOXES", &LIVE_AGENTS.to_string())]).await?;
    let park_after = |time| fs::write(crowded.server.data().join("settings.toml"), format!("idle_park = '{time}'"));
    let mut start = Start::new("true");
    start.model = Some("shell".into());
    let add = async |count| {
        let one = async |_| crowded.check_commands(crowded.client.start(&start).await?.id, 1).await;
        stream::iter(0..count).map(one).buffer_unordered(AGENTS_AT_ONCE).try_collect::<()>().await
    };
    let at_rest = async || {
        let left = crowded.parked().await;
        tokio::time::sleep(REST).await;
        anyhow::Ok((left, processes::bytes(crowded.server.pid(), "smaps_rollup", "Anonymous")?))
    };
    park_after("50ms")?;
    add(FIRST_AGENTS).await?;
    let (_, before) = at_rest().await?;
    add(STARTED_AGENTS - FIRST_AGENTS).await?;
    let parents = crowded.client.agents(&Listing::default().limit(AGENTS_AT_ONCE)).await?.agents;
    let forks = stream::iter(parents.iter().cycle().take(PARKED_AGENTS - STARTED_AGENTS)).map(async |parent| {
        crowded.client.fork(parent.id, &Fork::default().at(parent.checkpoint.unwrap_or_default())).await.map(drop)
    });
    forks.buffer_unordered(AGENTS_AT_ONCE).try_collect::<()>().await?;
    // A search first indexes what is new, which would otherwise go on beside the sends.
    crowded.client.agents(&Listing::default().search("true")).await?;
    let (left, after) = at_rest().await?;
    let each = after.saturating_sub(before) / (PARKED_AGENTS - FIRST_AGENTS) as u64;

    park_after("1h")?;
    add(LIVE_AGENTS - 1).await?;
    let among = speaker(&crowded).await?;
    rustix::fs::sync();
    let send = async |towline: &Towline, id: AgentId| {
        anyhow::Ok(timed(towline.client.send(id, &Message::new("More.", Delivery::Steer))).await?.0)
    };
    let round = async || Ok([send(&crowded, among).await?, send(&lonely, alone).await?]);
    let [ours, theirs] = SEND_ROUNDS.samples(round).await?.map(p99);
    let live = crowded.sandbox_processes();
    ensure!(live >= LIVE_AGENTS, "only {live} sandboxes are live");
    let stored = crowded.client.rows(among).await?.iter().filter(|row| row.text() == "More.").count();
    ensure!(stored == SEND_ROUNDS.total(), "Towline stored {stored} of the messages");
    let (restart, ()) = timed(crowded.crash()).await?;
    let (lonely_restart, ()) = timed(lonely.crash()).await?;
    Ok(vec![
        Line::none("processes of 100,000 parked agents", left),
        Line::memory("the server's anonymous memory per parked agent", each, PARKED_BYTES_MAX),
        Line::none("errors logged, with those and 2,000 live agents", crowded.server.log().matches("ERROR").count()),
        Line::times("a send among them (p99)", ours, ("with one agent", theirs), Target::AtMost(3.0)),
        Line::added(
            "a restart among them, after a kill",
            restart,
            ("with one agent", lonely_restart),
            RESTART_TIME_MAX,
        ),
    ])
}
