//! Hosted agents at work: a send against opencode, a step against pi and Codex, and a long turn against its own start.

use std::time::Duration;

use anyhow::{Result, ensure};
use reqwest::Method;
use towline_client::wire::api::{Delivery, Message};
use towline_testkit::{Gate, Reply, ScriptedModel};

use crate::codex::Codex;
use crate::lab::Lab;
use crate::opencode::Opencode;
use crate::pi::Pi;
use crate::processes;
use crate::sampling::{Rounds, median, settle, timed};
use crate::table::{Figure, Line, Target};
use crate::towline::Towline;
use crate::walk::Walk;

/// The warm rounds are for the peers' JIT compilers.
const SEND_ROUNDS: Rounds = Rounds { warm: 20, kept: 61 };
const STEP_ROUNDS: Rounds = Rounds { warm: 4, kept: 21 };
const STEP_STRIDE: usize = 5;

const LONG_STRIDES: usize = 100;
const LONG_STRIDE: usize = 10;
/// How many strides at each end of the long turn are compared.
const END_STRIDES: usize = 10;

/// Has begun to speak and then waits, so that a steer has nothing to cut and only joins the inbox.
pub fn speaking(gate: &Gate) -> Reply {
    Reply::new().text("Working.").pause(gate)
}

pub async fn send(lab: &Lab) -> Result<Vec<Line>> {
    let model = ScriptedModel::start().await;
    let our_gate = Gate::new();
    let their_gate = Gate::new();
    let mut towline = Towline::start(lab, Some(&model), &[]).await?;
    model.script(speaking(&our_gate));
    let id = towline.scripted_agent().await?;
    our_gate.reached().await;

    let opencode = Opencode::start(lab, &model).await?;
    model.script(speaking(&their_gate));
    opencode.steer("Begin.").await?;
    their_gate.reached().await;

    let mut texts = Vec::new();
    let round = async || {
        let text = format!("Message {}.", texts.len());
        settle().await;
        let ours = timed(towline.client.send(id, &Message::new(&text, Delivery::Steer))).await?.0;
        settle().await;
        let theirs = timed(opencode.steer(&text)).await?.0;
        texts.push(text);
        Ok([ours, theirs])
    };
    let [ours, theirs] = SEND_ROUNDS.medians(round).await?;

    towline.crash().await?;
    let rows = towline.client.rows(id).await?;
    let inbox = opencode.inbox().await?;
    for text in &texts {
        ensure!(rows.iter().any(|row| row.text() == *text), "Towline lost {text:?}");
        ensure!(inbox.contains(text), "opencode lost {text:?}");
    }
    Ok(vec![Line::times("a send, synced to disk", ours, ("opencode", theirs), Target::OneIn(5))])
}

pub async fn step(lab: &Lab) -> Result<Vec<Line>> {
    let walk = || Walk::new(STEP_ROUNDS.total(), STEP_STRIDE);
    let mut our_walk = walk().await;
    let mut pi_walk = walk().await;
    let mut codex_walk = Walk::of(STEP_ROUNDS.total(), STEP_STRIDE, crate::codex::call_true).await;
    let towline = Towline::start(lab, Some(&our_walk.model), &[]).await?;
    let id = towline.scripted_agent().await?;
    // The peers tell their clients of every step, so Towline has a listener too.
    let events = towline.request(Method::GET, &format!("/api/agents/{id}/events"))?;
    let mut events = events.send().await?.error_for_status()?;
    let listener = tokio::spawn(async move { while let Ok(Some(_)) = events.chunk().await {} });
    let pi = Pi::prompted(lab, &pi_walk.model).await?;
    let home = Codex::home(lab, &codex_walk.model).await?;
    let mut codex = Codex::prompted(lab, home.path()).await?;
    tokio::join!(our_walk.begun(), pi_walk.begun(), codex_walk.begun());

    let round = async || {
        Ok([our_walk.settled_stride().await, pi_walk.settled_stride().await, codex_walk.settled_stride().await])
    };
    let [ours, by_pi, by_codex] = STEP_ROUNDS.medians(round).await?;

    [&our_walk, &pi_walk, &codex_walk].into_iter().for_each(Walk::finish);
    let steps = STEP_ROUNDS.total() * STEP_STRIDE;
    towline.check_commands(id, steps).await?;
    pi.check_commands(steps).await?;
    codex.check_commands(steps).await?;
    listener.abort();
    Ok(vec![
        Line::times("a step that runs `true`, sandboxed and stored", ours, ("pi", by_pi), Target::OneIn(3)),
        Line::times("the same step", ours, ("Codex", by_codex), Target::OneIn(10)),
    ])
}

pub async fn long_turn(lab: &Lab) -> Result<Vec<Line>> {
    let mut walk = Walk::new(LONG_STRIDES, LONG_STRIDE).await;
    let towline = Towline::start(lab, Some(&walk.model), &[]).await?;
    let id = towline.scripted_agent().await?;
    walk.begun().await;

    // What is bound for the disk. `wchar` would count the requests to the model too.
    let written = || processes::bytes(towline.server.pid(), "io", "write_bytes");
    let mut strides = Vec::new();
    for _ in 0..LONG_STRIDES {
        let before = written()?;
        strides.push((walk.stride().await, written()? - before));
    }
    walk.finish();
    towline.check_commands(id, LONG_STRIDES * LONG_STRIDE).await?;

    let per_step = |strides: &[(Duration, u64)]| {
        let bytes = strides.iter().map(|(_, bytes)| bytes).sum::<u64>() / (END_STRIDES * LONG_STRIDE) as u64;
        (median(strides.iter().map(|(time, _)| *time)), bytes)
    };
    let (early_time, early_bytes) = per_step(&strides[..END_STRIDES]);
    let (late_time, late_bytes) = per_step(&strides[LONG_STRIDES - END_STRIDES..]);
    ensure!(early_bytes > 0, "the kernel counted no writes: put TOWLINE_BENCH on a disk");
    let early = "steps 1 to 100";
    let target = Target::AtMost(2.0);
    let late_bytes = Figure::Bytes(late_bytes);
    let early_bytes = Figure::Bytes(early_bytes);
    Ok(vec![
        Line::ratio("written per step, in steps 901 to 1,000", late_bytes, (early, early_bytes), target),
        Line::times("time per step, in steps 901 to 1,000", late_time, (early, early_time), target),
    ])
}
