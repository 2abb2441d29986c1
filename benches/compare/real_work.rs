//! Builds, installs and tests as an agent's steps, against the same commands on the host.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::process::Command;
use towline_testkit::{Gate, Reply, ScriptedModel};

use crate::lab::{self, Lab, Need};
use crate::repository::{self, FOLDERS};
use crate::sampling::{Rounds, settle, timed};
use crate::table::{Line, Target};
use crate::towline::Towline;

const PROJECTS: Need = Need::Installed("projects/ready");
pub const NEEDS: &[Need] = &[lab::NODE, PROJECTS];

const SLOW_ROUNDS: Rounds = Rounds { warm: 1, kept: 3 };
const QUICK_ROUNDS: Rounds = Rounds { warm: 3, kept: 21 };

struct Job {
    measure: &'static str,
    /// Not timed.
    clean_up: &'static str,
    command: &'static str,
    rounds: Rounds,
}

const CARGO: Job = Job {
    measure: "a Cargo build inside, with its checkpoint",
    clean_up: "rm -rf target",
    command: "cargo build --offline --quiet",
    rounds: SLOW_ROUNDS,
};
const NPM: Job = Job {
    measure: "`npm ci` inside, with its checkpoint",
    clean_up: "rm -rf node_modules",
    command: "npm ci --offline --cache cache --logs-max 0 --no-audit --no-fund --no-update-notifier",
    rounds: SLOW_ROUNDS,
};
const PYTEST: Job = Job {
    measure: "a pytest suite inside, with its checkpoint",
    clean_up: "true",
    command: "/usr/bin/python3 -m pytest -q networkx/classes",
    rounds: SLOW_ROUNDS,
};
const STATUS: Job = Job {
    measure: "`git status` on 50,000 files inside, with its checkpoint",
    clean_up: "true",
    command: "git status",
    rounds: QUICK_ROUNDS,
};

pub async fn inside_and_outside(lab: &Lab) -> Result<Vec<Line>> {
    let scratch = lab.scratch()?;
    let projects = lab.locate(&PROJECTS)?.with_file_name("");
    let mut lines = Vec::new();
    for (name, job) in [("cargo", CARGO), ("npm", NPM), ("pytest", PYTEST)] {
        lab::output(Command::new("cp").arg("-a").args([&projects.join(name), scratch.path()])).await?;
        lines.push(compare(lab, &scratch.path().join(name), job).await?);
    }
    lines.push(compare(lab, &repository::make(scratch.path(), FOLDERS).await?, STATUS).await?);
    Ok(lines)
}

async fn compare(lab: &Lab, project: &Path, Job { measure, clean_up, command, rounds }: Job) -> Result<Line> {
    let node = lab.locate(&lab::NODE)?.canonicalize()?;
    let node = node.ancestors().nth(2).context("Node is in no folder")?.display().to_string();
    // Both sides run the same programs.
    let command = format!("export PATH={node}/bin:/usr/bin:$PATH; {command}");
    let model = ScriptedModel::start().await;
    // No call starts before the last one's checkpoint is stored, so `true` waits for it.
    let gates: Vec<[Gate; 2]> = (0..rounds.total()).map(|_| [Gate::new(), Gate::new()]).collect();
    for [before, after] in &gates {
        model.script(Reply::new().bash(clean_up));
        model.script(Reply::new().bash("true"));
        model.script(Reply::new().pause(before).bash(&command));
        model.script(Reply::new().bash("true"));
        model.script(Reply::new().pause(after).bash("true"));
    }
    let towline = Towline::start(lab, Some(&model), &[]).await?;
    let mut start = towline.command(&["start", "--model", "openai/m", "--no-bring", "--mount", &node, "Begin."]);
    start.args(["--context-tokens", "10000000", "--max-steps", "10000"]);
    let id = lab::output(start.current_dir(project)).await?.trim().parse()?;

    let on_host = async |script: &str| -> Result<Duration> {
        let mut shell = Command::new("bash");
        shell.args(["-c", script]).current_dir(project).env_remove("CARGO_TARGET_DIR").env_remove("CARGO_INCREMENTAL");
        Ok(timed(lab::output(&mut shell)).await?.0)
    };
    let mut gates = gates.iter();
    let round = async || {
        let [before, after] = gates.next().context("gates for each round")?;
        before.reached().await;
        on_host(clean_up).await?;
        rustix::fs::sync();
        settle().await;
        let began = Instant::now();
        before.open();
        after.reached().await;
        let ours = began.elapsed();
        rustix::fs::sync();
        settle().await;
        let theirs = on_host(&command).await?;
        after.open();
        Ok([ours, theirs])
    };
    let [ours, theirs] = rounds.medians(round).await?;
    towline.check_commands(id, 5 * rounds.total()).await?;
    Ok(Line::times(measure, ours, ("on the host", theirs), Target::AtMost(1.05)))
}
