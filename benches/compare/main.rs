//! Measures Towline and its baselines in one run, and prints a Markdown table. docs/performance.md has the method.

mod checkpoints;
mod codex;
mod console;
mod crowd;
mod database;
mod environment;
mod filetree;
mod gateway;
mod guest;
mod history;
mod images;
mod lab;
mod latency;
mod lists;
mod memory;
mod opencode;
mod pi;
mod podman;
mod processes;
mod real_work;
mod replicas;
mod repository;
mod sampling;
mod sandboxes;
mod table;
mod towline;
mod transfer;
mod turns;
mod walk;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use futures_util::future::LocalBoxFuture;

use codex::CODEX;
use lab::{Lab, Need};
use table::Line;

/// For one measure, with room for a debug build on a busy machine.
const MEASURE_WAIT_MAX: Duration = Duration::from_secs(1800);

struct Measure {
    name: &'static str,
    needs: &'static [Need],
    take: fn(&Lab) -> LocalBoxFuture<'_, Result<Vec<Line>>>,
}

/// Those that move gigabytes come last, so that the disk is not busy with them while others sync.
const MEASURES: &[Measure] = &[
    Measure { name: "start", needs: sandboxes::START_NEEDS, take: |lab| Box::pin(sandboxes::start(lab)) },
    Measure { name: "command", needs: podman::NEEDS, take: |lab| Box::pin(sandboxes::command(lab)) },
    Measure { name: "idle", needs: &[], take: |lab| Box::pin(memory::idle(lab)) },
    Measure { name: "send", needs: opencode::NEEDS, take: |lab| Box::pin(turns::send(lab)) },
    Measure { name: "step", needs: &[lab::NODE, pi::PI, CODEX], take: |lab| Box::pin(turns::step(lab)) },
    Measure { name: "cold", needs: &[CODEX], take: |lab| Box::pin(latency::cold_start(lab)) },
    Measure { name: "steer", needs: &[CODEX], take: |lab| Box::pin(latency::steer(lab)) },
    Measure { name: "token", needs: &[CODEX], take: |lab| Box::pin(latency::token(lab)) },
    Measure { name: "memory", needs: &[CODEX], take: |lab| Box::pin(memory::conversations(lab)) },
    Measure { name: "guest", needs: guest::NEEDS, take: |lab| Box::pin(guest::codex(lab)) },
    Measure { name: "turn", needs: &[], take: |lab| Box::pin(turns::long_turn(lab)) },
    Measure { name: "transcript", needs: &[], take: |lab| Box::pin(history::transcript(lab)) },
    Measure { name: "console", needs: &[console::CHROMIUM], take: |lab| Box::pin(console::long_transcript(lab)) },
    Measure { name: "database", needs: database::NEEDS, take: |lab| Box::pin(database::selects(lab)) },
    Measure { name: "replicas", needs: &[], take: |lab| Box::pin(replicas::steer_and_idle(lab)) },
    Measure { name: "takeover", needs: podman::NEEDS, take: |lab| Box::pin(replicas::takeover(lab)) },
    Measure { name: "repository", needs: &[], take: |lab| Box::pin(repository::start_and_wake(lab)) },
    Measure { name: "again", needs: &[], take: |lab| Box::pin(repository::start_again_and_apply(lab)) },
    Measure { name: "environment", needs: &[lab::NODE], take: |lab| Box::pin(environment::bring_and_prepare(lab)) },
    Measure { name: "filetree", needs: filetree::NEEDS, take: |lab| Box::pin(filetree::snapshot_and_change(lab)) },
    Measure { name: "checkpoints", needs: checkpoints::NEEDS, take: |lab| Box::pin(checkpoints::costs(lab)) },
    Measure { name: "edit", needs: opencode::NEEDS, take: |lab| Box::pin(checkpoints::edit_step(lab)) },
    Measure { name: "work", needs: real_work::NEEDS, take: |lab| Box::pin(real_work::inside_and_outside(lab)) },
    Measure { name: "sharing", needs: checkpoints::NEEDS, take: |lab| Box::pin(checkpoints::sharing(lab)) },
    Measure { name: "gateway", needs: gateway::NEEDS, take: |lab| Box::pin(gateway::download(lab)) },
    Measure { name: "fairness", needs: &[], take: |lab| Box::pin(transfer::fairness(lab)) },
    Measure { name: "transfer", needs: podman::NEEDS, take: |lab| Box::pin(transfer::both_ways(lab)) },
    Measure { name: "image", needs: &[lab::DEBIAN], take: |lab| Box::pin(images::start(lab)) },
    Measure { name: "lists", needs: &[], take: |lab| Box::pin(lists::list_and_search(lab)) },
    Measure { name: "crowd", needs: &[], take: |lab| Box::pin(crowd::parked_and_live(lab)) },
];

fn main() -> Result<()> {
    let (flags, names): (Vec<_>, Vec<_>) = std::env::args().skip(1).partition(|argument| argument == "--bench");
    // `cargo test --all-targets` runs bench targets too, without this flag.
    if flags.is_empty() {
        return Ok(());
    }
    let chosen = choose(&names)?;
    let lab = Lab::find()?;
    chosen.iter().flat_map(|measure| measure.needs).try_for_each(|need| lab.check(need))?;
    if !Lab::is_entered() {
        std::process::exit(lab.enter()?);
    }

    let runtime = tokio::runtime::Runtime::new()?;
    let mut failed = Vec::new();
    println!("{}", table::HEAD);
    for Measure { name, take, .. } in chosen {
        let began = Instant::now();
        let taken = runtime.block_on(async { tokio::time::timeout(MEASURE_WAIT_MAX, take(&lab)).await });
        match taken.context("it did not finish").flatten() {
            Ok(taken) => {
                eprintln!("{name}: measured in {:.0?}", began.elapsed());
                table::print(&taken);
            }
            Err(error) => {
                eprintln!("{name}: {error:#}");
                failed.push(*name);
            }
        }
    }
    if failed.is_empty() { Ok(()) } else { bail!("not measured: {}", failed.join(", ")) }
}

fn choose(names: &[String]) -> Result<Vec<&'static Measure>> {
    if names.is_empty() {
        return Ok(MEASURES.iter().collect());
    }
    let find = |name: &String| {
        MEASURES.iter().find(|measure| measure.name.eq_ignore_ascii_case(name.trim())).with_context(|| {
            format!(
                "no measure is named {name:?}: choose from {}",
                MEASURES.iter().map(|measure| measure.name).collect::<Vec<_>>().join(", ")
            )
        })
    };
    names.iter().map(find).collect()
}
