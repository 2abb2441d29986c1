//! Measures Towline and its baselines in one run, and prints a Markdown table. docs/performance.md has the method.

mod console;
mod gateway;
mod history;
mod images;
mod lab;
mod memory;
mod opencode;
mod pi;
mod podman;
mod processes;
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

use lab::{Lab, Need};
use table::Line;

/// For one measure, with room for a debug build on a busy machine.
const MEASURE_WAIT_MAX: Duration = Duration::from_secs(600);

struct Measure {
    name: &'static str,
    needs: &'static [Need],
    take: fn(&Lab) -> LocalBoxFuture<'_, Result<Vec<Line>>>,
}

/// Those that move gigabytes come last, so that the disk is not busy with them while others sync.
const MEASURES: [Measure; 12] = [
    Measure { name: "start", needs: podman::NEEDS, take: |lab| Box::pin(sandboxes::start(lab)) },
    Measure { name: "command", needs: podman::NEEDS, take: |lab| Box::pin(sandboxes::command(lab)) },
    Measure { name: "idle", needs: &[], take: |lab| Box::pin(memory::idle(lab)) },
    Measure { name: "send", needs: opencode::NEEDS, take: |lab| Box::pin(turns::send(lab)) },
    Measure { name: "step", needs: pi::NEEDS, take: |lab| Box::pin(turns::step(lab)) },
    Measure { name: "turn", needs: &[], take: |lab| Box::pin(turns::long_turn(lab)) },
    Measure { name: "transcript", needs: &[], take: |lab| Box::pin(history::transcript(lab)) },
    Measure { name: "console", needs: &[console::CHROMIUM], take: |lab| Box::pin(console::long_transcript(lab)) },
    Measure { name: "parked", needs: &[], take: |lab| Box::pin(memory::parked(lab)) },
    Measure { name: "gateway", needs: gateway::NEEDS, take: |lab| Box::pin(gateway::download(lab)) },
    Measure { name: "transfer", needs: podman::NEEDS, take: |lab| Box::pin(transfer::both_ways(lab)) },
    Measure { name: "image", needs: &[lab::DEBIAN], take: |lab| Box::pin(images::start(lab)) },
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
    let (mut lines, mut failed) = (Vec::new(), Vec::new());
    for Measure { name, take, .. } in chosen {
        let began = Instant::now();
        let taken = runtime.block_on(async { tokio::time::timeout(MEASURE_WAIT_MAX, take(&lab)).await });
        match taken.context("it did not finish").flatten() {
            Ok(taken) => {
                eprintln!("{name}: measured in {:.0?}", began.elapsed());
                lines.extend(taken);
            }
            Err(error) => {
                eprintln!("{name}: {error:#}");
                failed.push(*name);
            }
        }
    }
    table::print(&lines);
    if failed.is_empty() { Ok(()) } else { bail!("not measured: {}", failed.join(", ")) }
}

fn choose(names: &[String]) -> Result<Vec<&'static Measure>> {
    if names.is_empty() {
        return Ok(MEASURES.iter().collect());
    }
    let find = |name: &String| {
        MEASURES.iter().find(|measure| measure.name.eq_ignore_ascii_case(name.trim())).with_context(|| {
            format!("no measure is named {name:?}: choose from {}", MEASURES.map(|measure| measure.name).join(", "))
        })
    };
    names.iter().map(find).collect()
}
