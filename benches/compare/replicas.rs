//! Two replicas on PostgreSQL: a takeover, a forwarded steer, and what idle agents cost the database.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use towline_client::Listing;
use towline_client::wire::api::{Delivery, Message, Start};
use towline_testkit::{Gate, Postgres, ScriptedModel, until};

use crate::lab::Lab;
use crate::memory::REST;
use crate::podman::{self, Podman};
use crate::sampling::{Rounds, settle, timed};
use crate::table::{Figure, Line, Target};
use crate::towline::Towline;
use crate::turns::speaking;

const LEASE: Duration = Duration::from_secs(3);
const TAKEOVER_ROUNDS: Rounds = Rounds { warm: 0, kept: 3 };
const STEER_ROUNDS: Rounds = Rounds { warm: 10, kept: 101 };
const IDLE_AGENTS: usize = 200;

async fn pair(lab: &Lab, model: &ScriptedModel, postgres: &Postgres, more: &[(&str, &str)]) -> Result<[Towline; 2]> {
    let url = postgres.url();
    let lease = format!("{LEASE:?}");
    let settings = [&[("TOWLINE_DATABASE_URL", &*url), ("TOWLINE_LEASE", &lease)], more].concat();
    Ok([Towline::start(lab, Some(model), &settings).await?, Towline::start(lab, Some(model), &settings).await?])
}

pub async fn takeover(lab: &Lab) -> Result<Vec<Line>> {
    let model = ScriptedModel::start().await;
    let postgres = Postgres::durable();
    let podman = Podman::new(lab).await?;
    let (host, _service) = podman.serve().await?;
    let engine = [("TOWLINE_RUNTIME", "docker"), ("DOCKER_HOST", &host), ("TOWLINE_DOCKER_SHARED", "true")];
    let mut replicas =
        pair(lab, &model, &postgres, &[&engine[..], &[("TOWLINE_DEFAULT_IMAGE", podman::IMAGE)]].concat()).await?;
    let round = async || {
        let gate = Gate::new();
        model.script(speaking(&gate));
        let id = replicas[0].scripted_agent().await?;
        gate.reached().await;
        let next = model.answered();
        let killed = Instant::now();
        replicas[0].server.kill();
        let time = model.request(next).await.arrived - killed;
        replicas[1].completed(id).await?;
        replicas[0].crash().await?;
        Ok([time])
    };
    let [time] = TAKEOVER_ROUNDS.medians(round).await?;
    Ok(vec![Line::times(
        "from an owner's SIGKILL to the next model call, on Podman",
        time,
        ("the lease", LEASE),
        Target::AtMost(2.0),
    )])
}

pub async fn steer_and_idle(lab: &Lab) -> Result<Vec<Line>> {
    let model = ScriptedModel::start().await;
    let mut postgres = Postgres::durable();
    let gate = Gate::new();
    postgres.sql("ALTER SYSTEM SET shared_preload_libraries = pg_stat_statements");
    postgres.crash();
    postgres.sql("CREATE EXTENSION pg_stat_statements");
    let [owner, other] = pair(lab, &model, &postgres, &[("TOWLINE_IDLE_PARK", "50ms")]).await?;
    let statements = async || {
        let busy = async || owner.request(reqwest::Method::GET, "/metrics").ok()?.send().await.ok()?.text().await.ok();
        until("the agents to rest", async || busy().await?.contains("towline_busy_agents 0\n").then_some(())).await;
        // A search first indexes the last turns, which would otherwise be done during the count.
        owner.client.agents(&Listing::default().search("true")).await?;
        tokio::time::sleep(REST).await;
        postgres.sql("SELECT pg_stat_statements_reset()");
        tokio::time::sleep(2 * LEASE).await;
        let calls: f64 = postgres.sql("SELECT sum(calls) FROM pg_stat_statements").parse()?;
        Ok::<_, anyhow::Error>(Figure::PerSecond(calls / (2 * LEASE).as_secs_f64()))
    };
    let with_none = statements().await?;
    let mut start = Start::new("true");
    start.model = Some("shell".into());
    for _ in 0..IDLE_AGENTS {
        owner.check_commands(owner.client.start(&start).await?.id, 1).await?;
    }
    let with_idle = statements().await?;

    model.script(speaking(&gate));
    let id = owner.scripted_agent().await?;
    let steer = Message::new("Go on.", Delivery::Steer);
    gate.reached().await;
    let round = async || {
        settle().await;
        let forwarded = timed(other.client.send(id, &steer)).await?.0;
        settle().await;
        Ok([forwarded, timed(owner.client.send(id, &steer)).await?.0])
    };
    let [forwarded, direct] = STEER_ROUNDS.medians(round).await?;
    let stored = other.client.rows(id).await?.iter().filter(|row| row.text() == steer.text).count();
    ensure!(stored == 2 * STEER_ROUNDS.total(), "{stored} steers were stored");
    Ok(vec![
        Line::times("a steer sent to the other replica", forwarded, ("to the owner", direct), Target::AtMost(3.0)),
        Line::ratio(
            "statements of two replicas with 200 idle agents",
            with_idle,
            ("with none", with_none),
            Target::AtMost(1.1),
        ),
    ])
}
