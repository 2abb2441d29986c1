//! Checkpoints, rewinds, forks and diffs against git, and the disk that they take.

mod edit;
mod going_back;
mod project;
mod turn;

use std::time::Duration;

use anyhow::Result;
use towline_client::wire::api::AgentId;

pub use self::edit::edit_step;
use self::project::Project;
use self::turn::Turn;
use crate::lab::{Lab, Need};
use crate::repository::FOLDERS;
use crate::sampling::{Rounds, settle};
use crate::table::{Figure, Line, Target};

pub const NEEDS: &[Need] = &[Need::Program { name: "awk", package: "mawk" }];

const INSTALL_ROUNDS: Rounds = Rounds { warm: 0, kept: 3 };
const STEP_ROUNDS: Rounds = Rounds { warm: 3, kept: 21 };
const MANY_STEPS: usize = 1000;
const MANY_STEPS_BYTES_MAX: u64 = 20 << 20;
const AGENTS: u64 = 20;

const EDIT: &str = "echo 1 >> folder-0/file-0.rs";
const SNAPSHOT: &str = "git add -A; git write-tree";

pub async fn costs(lab: &Lab) -> Result<Vec<Line>> {
    let small = Project::new(lab, FOLDERS / 10).await?;
    let small_id = installed_agent(&small).await?;
    let large = Project::new(lab, FOLDERS).await?;
    let id = large.agent().await?;
    let mut lines = install(&large, id).await?;

    let edits = vec![EDIT.to_owned(); STEP_ROUNDS.total()];
    let mut turn = Turn::begin(&large, id, &edits).await?;
    let mut small_turn = Turn::begin(&small, small_id, &edits).await?;
    let round = async || {
        large.shell(EDIT).await?;
        Ok([turn.checkpoint().await?, small_turn.checkpoint().await?, large.shell(SNAPSHOT).await?])
    };
    let [changed, in_small, git_changed] = STEP_ROUNDS.medians(round).await?;
    turn.finish().await?;
    small_turn.finish().await?;
    drop(small);

    let mut turn = Turn::begin(&large, id, &vec!["true".to_owned(); STEP_ROUNDS.total()]).await?;
    let round = async || Ok([turn.checkpoint().await?, large.shell(SNAPSHOT).await?]);
    let [unchanged, git_unchanged] = STEP_ROUNDS.medians(round).await?;
    turn.finish().await?;
    let git = "`git add -A; git write-tree`";
    lines.extend([
        Line::times("a checkpoint of one changed file, synced", changed, (git, git_changed), Target::OneIn(30)),
        Line::times("a checkpoint of no change", unchanged, (git, git_unchanged), Target::OneIn(100)),
        Line::times("a small checkpoint, among 80,000 files", changed, ("8,000", in_small), Target::AtMost(2.0)),
    ]);

    lines.extend(going_back::rewind_fork_and_diff(&large, id).await?);
    lines.extend(many_steps(&large, id, changed).await?);
    Ok(lines)
}

async fn installed_agent(project: &Project) -> Result<AgentId> {
    let id = project.agent().await?;
    Turn::begin(project, id, &[project.install(0)]).await?.finish().await?;
    Ok(id)
}

/// Each round installs other contents, so that none is stored already. The last install stays.
async fn install(project: &Project, id: AgentId) -> Result<Vec<Line>> {
    let seeds = 1..=INSTALL_ROUNDS.total();
    let commands: Vec<_> = seeds.flat_map(|seed| ["rm -rf deps".to_owned(), project.install(seed)]).collect();
    project.shell(&project.install(INSTALL_ROUNDS.total())).await?;
    let mut turn = Turn::begin(project, id, &commands).await?;
    let mut waited = 0;
    let round = async || {
        turn.checkpoint().await?;
        rustix::fs::sync();
        let step = turn.step().await?;
        waited += usize::from(step.was_captured_first);
        rustix::fs::sync();
        let copy = project.shell("cp -a deps ../copy").await?;
        project.shell("rm -rf ../copy").await?;
        Ok([step.capture, copy])
    };
    let [capture, copy] = INSTALL_ROUNDS.medians(round).await?;
    turn.finish().await?;
    rustix::fs::sync();
    Ok(vec![
        Line::times("capturing an install of 30,000 files", capture, ("`cp -a`", copy), Target::AtMost(0.5)),
        Line::none("such captures that the model's call waited for", waited),
    ])
}

/// `early` is the time of a small checkpoint in the agent's first 100 steps.
async fn many_steps(project: &Project, id: AgentId, early: Duration) -> Result<Vec<Line>> {
    project.wake(id).await?;
    let before = project.data_bytes().await?;
    let edits: Vec<_> = (0..MANY_STEPS).map(|number| format!("echo 2 >> folder-{number}/file-1.rs")).collect();
    Turn::begin(project, id, &edits).await?.finish().await?;
    let grown = project.data_bytes().await?.saturating_sub(before);

    settle().await;
    let mut turn = Turn::begin(project, id, &vec![EDIT.to_owned(); STEP_ROUNDS.total()]).await?;
    let [late] = STEP_ROUNDS.medians(async || Ok([turn.checkpoint().await?])).await?;
    turn.finish().await?;
    Ok(vec![
        Line::memory("disk for 1,000 steps that each edit a small file", grown, MANY_STEPS_BYTES_MAX),
        Line::times("a small checkpoint after those steps", late, ("in the first 100", early), Target::AtMost(2.0)),
    ])
}

/// On a tenth of the files, since the whole would take some 8 GiB and three minutes.
pub async fn sharing(lab: &Lab) -> Result<Vec<Line>> {
    let project = Project::new(lab, FOLDERS / 10).await?;
    project.shell(&project.install(0)).await?;
    let other = project.source_bytes(".git deps").await?;
    let tracked = project.source_bytes(".").await? - other;
    project.park_after("50ms")?;
    let before = project.data_bytes().await?;
    for _ in 0..AGENTS {
        installed_agent(&project).await?;
    }
    project.parked().await?;
    let ours = Figure::Bytes(project.data_bytes().await? - before);
    let allowed = ("tracked files 20 times, all else 1.5", Figure::Bytes(tracked * AGENTS + other * 3 / 2));
    Ok(vec![Line::ratio("disk for 20 agents on 5,000 files and 3,000 ignored", ours, allowed, Target::AtMost(1.0))])
}
