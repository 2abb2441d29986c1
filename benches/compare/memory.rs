//! What an idle sandbox and a conversation cost.

use std::time::Duration;

use anyhow::{Result, ensure};
use towline_testkit::{Reply, ScriptedModel};

use crate::codex::{self, Codex};
use crate::lab::Lab;
use crate::processes;
use crate::table::{Figure, Line, Target};
use crate::towline::{Towline, shell, shell_run};

const IDLE_SANDBOXES: usize = 20;
const IDLE_BYTES_MAX: u64 = 2 << 20;

const CONVERSATIONS: usize = 20;

/// How long all is left alone before memory is read.
pub const REST: Duration = Duration::from_secs(3);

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
        let live = towline.sandbox_processes();
        ensure!(live >= containers.len(), "{live} processes for {} sandboxes", containers.len());
        processes::total(&towline.processes(), "smaps_rollup", "Pss")
    };
    let before = add(1).await?;
    let after = add(IDLE_SANDBOXES).await?;
    let each = after.saturating_sub(before) / IDLE_SANDBOXES as u64;
    Ok(vec![Line::memory("one more idle sandbox (PSS)", each, IDLE_BYTES_MAX)])
}

pub async fn conversations(lab: &Lab) -> Result<Vec<Line>> {
    let model = ScriptedModel::start().await;
    let towline = Towline::start(lab, Some(&model), &[]).await?;
    for _ in 0..CONVERSATIONS {
        model.script(Reply::new().bash("true"));
        towline.check_commands(towline.scripted_agent().await?, 1).await?;
    }
    let pids = towline.processes();
    ensure!(towline.sandbox_processes() >= CONVERSATIONS, "only {} processes are left", pids.len());

    let home = Codex::home(lab, &model).await?;
    let older = processes::all();
    model.script(codex::call_true(Reply::new()));
    let mut codex = Codex::prompted(lab, home.path()).await?;
    codex.check_commands(1).await?;
    for _ in 1..CONVERSATIONS {
        model.script(codex::call_true(Reply::new()));
        codex.converse().await?;
        codex.check_commands(1).await?;
    }
    tokio::time::sleep(REST).await;
    let size = |pids: &[u32]| processes::total(pids, "smaps_rollup", "Pss").map(Figure::Bytes);
    let ours = size(&pids)?;
    let theirs = size(&Vec::from_iter(&processes::all() - &older))?;
    Ok(vec![Line::ratio("PSS with 20 conversations and their sandboxes", ours, ("Codex", theirs), Target::OneIn(5))])
}
