//! A step that edits one file of a large repository, against opencode, which takes a snapshot with git at each step.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use towline_client::wire::api::CheckpointKind;
use towline_testkit::Reply;

use crate::lab::{self, Lab};
use crate::opencode::Opencode;
use crate::repository::{self, FOLDERS};
use crate::sampling::Rounds;
use crate::table::{Line, Target};
use crate::towline::Towline;
use crate::walk::Walk;

const ROUNDS: Rounds = Rounds { warm: 2, kept: 7 };
/// The model answers at once, so each step of a stride waits for the checkpoint of the one before it.
const STRIDE: usize = 10;
const STEPS: usize = ROUNDS.total() * STRIDE;
const FILE: &str = "folder-0/file-0.rs";

/// Each step gives a constant the next name.
async fn renaming(tool: &'static str, arguments: fn(String, String) -> Value) -> Walk {
    let mut names = (0..).map(|step| if step == 0 { "VALUE_0:".into() } else { format!("STEP_{step}:") }).peekable();
    let edit = move |reply: Reply| {
        let old = names.next().unwrap_or_default();
        reply.tool(tool, arguments(old, names.peek().cloned().unwrap_or_default()))
    };
    Walk::of(ROUNDS.total(), STRIDE, edit).await
}

pub async fn edit_step(lab: &Lab) -> Result<Vec<Line>> {
    let home = lab.scratch()?;
    let source = repository::make(home.path(), FOLDERS).await?;
    let mut our_walk = renaming("edit_file", |old, new| json!({"path": FILE, "old": old, "new": new})).await;
    let mut their_walk = renaming("edit", |old, new| json!({"path": FILE, "oldString": old, "newString": new})).await;
    let towline = Towline::start(lab, Some(&our_walk.model), &[]).await?;
    our_walk.model.script(Reply::new().tool("read_file", json!({"path": FILE})));
    let mut start = towline.command(&["start", "--model", "openai/m", "Begin."]);
    let id = lab::output(start.current_dir(&source)).await?.trim().parse()?;
    our_walk.begun().await;
    let opencode = Opencode::start_on(lab, &their_walk.model, home, &source).await?;
    opencode.steer("Begin.").await?;
    their_walk.begun().await;
    rustix::fs::sync();

    let round = async || Ok([our_walk.settled_stride().await, their_walk.settled_stride().await]);
    let [ours, theirs] = ROUNDS.medians(round).await?;
    our_walk.finish();
    towline.completed(id).await?;
    let last = format!("STEP_{STEPS}:");
    ensure!(
        lab::output(&mut towline.command(&["diff", &id.to_string()])).await?.contains(&last),
        "Towline edited less"
    );
    let checkpoints = towline.client.checkpoints(id).await?;
    let kept = checkpoints.iter().filter(|it| it.kind == CheckpointKind::Step && it.changed_files == 1).count();
    ensure!(kept == STEPS, "Towline has checkpoints of {kept} edits");
    ensure!(std::fs::read_to_string(source.join(FILE))?.contains(&last), "opencode edited less");
    ensure!(opencode.messages().await?.contains("\"snapshot\""), "opencode took no snapshots");
    let measure = "a step that edits one of 50,000 files, with its checkpoint";
    Ok(vec![Line::times(measure, ours, ("opencode with snapshots", theirs), Target::OneIn(20))])
}
