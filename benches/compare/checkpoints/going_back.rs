//! A rewind, a fork and a parked agent's diff, each against git's nearest command.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use towline_client::wire::api::AgentId;

use super::project::Project;
use super::turn::Turn;
use crate::sampling::{Rounds, settle, timed};
use crate::table::{Line, Target};

/// Even in all, so that the rewinds end where they began.
const REWIND_ROUNDS: Rounds = Rounds { warm: 1, kept: 11 };
const FORK_ROUNDS: Rounds = Rounds { warm: 0, kept: 3 };
const DIFF_ROUNDS: Rounds = Rounds { warm: 1, kept: 11 };

/// The one file that earlier steps have edited is among these.
const EDIT_100: &str = "for folder in $(seq 0 99); do echo edited >> folder-$folder/file-0.rs; done";
const IS_EDITED: &str = "grep -q edited folder-99/file-0.rs";

pub async fn rewind_fork_and_diff(project: &Project, id: AgentId) -> Result<Vec<Line>> {
    let mut lines = vec![rewind(project, id).await?, fork(project, id).await?];
    lines.extend(diff(project, id).await?);
    Ok(lines)
}

async fn rewind(project: &Project, id: AgentId) -> Result<Line> {
    let agent = format!("/api/agents/{id}");
    let newest = async || {
        let list = project.get(&format!("{agent}/checkpoints?limit=1000")).await?;
        let list: Value = serde_json::from_str(&list)?;
        ensure!(list["next"].is_null(), "the checkpoints take more than a page");
        list["checkpoints"].as_array().and_then(|all| all.last()?["number"].as_u64()).context("there is no checkpoint")
    };
    let before = newest().await?;
    Turn::begin(project, id, &[EDIT_100.into()]).await?.finish().await?;
    let after = newest().await?;
    project
        .shell(&format!("git commit -qam Before; git tag before; {EDIT_100}; git commit -qam After; git tag after"))
        .await?;

    let is_not_edited = format!("! {IS_EDITED}");
    let mut targets = [(before, "before", is_not_edited.as_str()), (after, "after", IS_EDITED)];
    let round = async || {
        let (checkpoint, tag, check) = targets[0];
        targets.reverse();
        settle().await;
        let ours = timed(async {
            project.post(&format!("{agent}/rewind"), json!({"checkpoint": checkpoint})).await?;
            project.exec(id, check).await
        });
        Ok([ours.await?.0, project.shell(&format!("git checkout --quiet {tag}")).await?])
    };
    let [ours, git] = REWIND_ROUNDS.medians(round).await?;
    Ok(Line::times("a rewind of 100 files, until a command has run", ours, ("`git checkout`", git), Target::OneIn(4)))
}

async fn fork(project: &Project, id: AgentId) -> Result<Line> {
    let mut forks = Vec::new();
    let round = async || {
        rustix::fs::sync();
        let ours = timed(async {
            let forked = project.post(&format!("/api/agents/{id}/fork"), json!({})).await?;
            let fork: AgentId = serde_json::from_value(forked["agent"]["id"].clone())?;
            project.exec(fork, &format!("{IS_EDITED}; test -s deps/999/file-29.js")).await.map(|()| fork)
        });
        let (ours, fork) = ours.await?;
        forks.push(fork);
        rustix::fs::sync();
        Ok([ours, project.shell(&format!("git worktree add --quiet --detach ../{fork}")).await?])
    };
    let [ours, git] = FORK_ROUNDS.medians(round).await?;
    // Only now, since ext4 is slow to make files just after many were removed.
    for fork in forks {
        project.towline.client.erase(fork).await?;
        project.shell(&format!("git worktree remove ../{fork}")).await?;
    }
    rustix::fs::sync();
    Ok(Line::times("a fork, until a command has run", ours, ("`git worktree add`", git), Target::AtMost(1.0)))
}

async fn diff(project: &Project, id: AgentId) -> Result<Vec<Line>> {
    project.shell("git reset --quiet before~; git status").await?;
    project.park_after("50ms")?;
    project.wake(id).await?;
    project.parked().await?;
    // A sandbox that a diff starts now stays, and is counted.
    project.park_after("1h")?;
    let round = async || {
        settle().await;
        let (ours, patch) = timed(project.get(&format!("/api/agents/{id}/diff"))).await?;
        ensure!(patch.matches("diff --git ").count() == 100, "the diff does not have 100 files");
        Ok([ours, project.shell("git diff > ../patch").await?])
    };
    let [ours, git] = DIFF_ROUNDS.medians(round).await?;
    project.shell("test $(grep -c '^diff --git ' ../patch) = 100").await?;
    Ok(vec![
        Line::times("`diff` of a parked agent, 100 files", ours, ("`git diff`", git), Target::AtMost(1.0)),
        Line::none("sandbox processes that it starts", project.towline.sandbox_processes()),
    ])
}
