//! Starting on a large repository, waking on one, and applying work to one.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use towline_client::Listing;
use towline_client::wire::api::{Delivery, Message};
use towline_testkit::{Reply, ScriptedModel};

use crate::lab::{self, Lab};
use crate::latency::time_to_model;
use crate::sampling::{Rounds, timed};
use crate::table::{Figure, Line, Target};
use crate::towline::Towline;

pub const FOLDERS: usize = 1_000;
const FILES_EACH: usize = 50;
const LINES_EACH: usize = 60;

const RUN_ROUNDS: Rounds = Rounds { warm: 0, kept: 3 };
const AGAIN_ROUNDS: Rounds = Rounds { warm: 1, kept: 5 };
const WAKE_ROUNDS: Rounds = Rounds { warm: 1, kept: 11 };

pub async fn start_and_wake(lab: &Lab) -> Result<Vec<Line>> {
    let scratch = lab.scratch()?;
    let git = async |arguments: &[&str]| lab::output(lab::peer("git".as_ref(), scratch.path()).args(arguments)).await;
    let source = make(scratch.path(), FOLDERS).await?;

    let model = ScriptedModel::start().await;
    let towline = Towline::start(lab, Some(&model), &[("TOWLINE_IDLE_PARK", "50ms")]).await?;
    let count = format!("test $(find . -name '*.rs' | wc -l) = {}", FOLDERS * FILES_EACH);
    let round = async || {
        model.script(Reply::new().bash(&count));
        let mut run = towline.command(&["run", "--model", "openai/m", "Begin."]);
        // With nothing remembered of earlier uploads, each is a whole one.
        run.env("XDG_CACHE_HOME", scratch.path().join(format!("cache-{}", model.answered())));
        rustix::fs::sync();
        let ours = time_to_model(&model, "Begin.", lab::output(run.current_dir(&source))).await?.0;
        towline.parked().await;
        rustix::fs::sync();
        Ok([ours, timed(git(&["clone", "--quiet", "source", &format!("clone-{}", model.answered())])).await?.0])
    };
    let [run, clone] = RUN_ROUNDS.medians(round).await?;
    let agents = towline.client.agents(&Listing::default()).await?.agents;
    for agent in &agents {
        towline.check_commands(agent.id, 1).await?;
    }

    let id = agents.first().context("no agent was started")?.id;
    rustix::fs::sync();
    let round = async || {
        model.script(Reply::new().bash("test -f folder-0/file-0.rs"));
        let send = async { Ok(towline.client.send(id, &Message::new("Again.", Delivery::Queue)).await?) };
        let wake = time_to_model(&model, "Again.", send).await?.0;
        towline.completed(id).await?;
        towline.parked().await;
        let (empty, other) = time_to_model(&model, "Begin.", towline.scripted_agent()).await?;
        towline.completed(other).await?;
        towline.parked().await;
        Ok([wake, empty])
    };
    let [wake, empty] = WAKE_ROUNDS.medians(round).await?;
    towline.check_commands(id, 1 + WAKE_ROUNDS.total()).await?;
    Ok(vec![
        Line::times("`run` to the first model request, 50,000 files", run, ("`git clone`", clone), Target::AtMost(1.5)),
        Line::times("a wake on those files, to the model", wake, ("an empty start", empty), Target::AtMost(2.0)),
    ])
}

/// Each round commits an edit of ten files, starts an agent that edits ten others, and applies that.
pub async fn start_again_and_apply(lab: &Lab) -> Result<Vec<Line>> {
    let scratch = lab.scratch()?;
    let source = make(scratch.path(), FOLDERS).await?;
    let sh = async |script: &str| {
        lab::output(lab::peer("sh".as_ref(), scratch.path()).current_dir(&source).args(["-ec", script])).await
    };
    let model = ScriptedModel::start().await;
    let towline = Towline::start(lab, Some(&model), &[]).await?;
    let command = async |arguments: &[&str]| {
        lab::output(towline.command(arguments).env("XDG_CACHE_HOME", scratch.path()).current_dir(&source)).await
    };
    let mut sent_bytes = Vec::new();
    let round = async || {
        let number = model.answered();
        sh(&format!("for file in folder-1/file-?.rs; do echo {number} >>$file; done; git commit -qam {number}"))
            .await?;
        model.script(Reply::new().bash("test -f folder-999/file-49.rs"));
        model.script(Reply::new().bash("sed -i '1s/^/ /' folder-2/file-?.rs"));
        rustix::fs::sync();
        let before = loopback_bytes()?;
        let start = command(&["start", "--model", "openai/m", "Begin."]);
        let (first_request, id) = time_to_model(&model, "Begin.", start).await?;
        let first_command =
            first_request + (model.request(number + 1).await.arrived - model.request(number).await.arrived);
        sent_bytes.push(loopback_bytes()? - before);
        let id = id.trim().parse()?;
        towline.check_commands(id, 2).await?;
        rustix::fs::sync();
        let status = timed(sh("exec git status")).await?.0;
        let apply = timed(command(&["apply", &id.to_string()])).await?.0;
        ensure!(sh("git status --porcelain").await?.lines().count() == 10, "the work was not applied");
        rustix::fs::sync();
        let worktree = timed(sh(&format!("exec git worktree add --quiet ../worktree-{number}"))).await?.0;
        Ok([first_request, first_command, worktree, apply, status])
    };
    let [first_request, first_command, worktree, apply, status] = AGAIN_ROUNDS.medians(round).await?;
    let worktree = ("`git worktree add`", worktree);
    let later = Figure::Bytes(sent_bytes[1..].iter().copied().max().unwrap_or_default());
    Ok(vec![
        Line::ratio(
            "a later start, bytes uploaded",
            later,
            ("the first", Figure::Bytes(sent_bytes[0])),
            Target::OneIn(20),
        ),
        Line::times("a later start, to the first model request", first_request, worktree, Target::OneIn(4)),
        Line::times("a later start, until its first command has run", first_command, worktree, Target::AtMost(1.0)),
        Line::times("`apply` of ten files", apply, ("`git status`", status), Target::AtMost(2.0)),
    ])
}

/// All that has passed over loopback, in the benchmark's own network namespace.
fn loopback_bytes() -> Result<u64> {
    let devices = fs::read_to_string("/proc/self/net/dev")?;
    let counters = devices.lines().find_map(|line| line.trim_start().strip_prefix("lo:")).context("no loopback")?;
    Ok(counters.split_whitespace().next().unwrap_or_default().parse()?)
}

/// Makes the repository `source` in `home`, with one commit. It ignores the folder `deps`.
pub async fn make(home: &Path, folders: usize) -> Result<PathBuf> {
    let git = async |arguments: &[&str]| lab::output(lab::peer("git".as_ref(), home).args(arguments)).await;
    let source = home.join("source");
    write_files(&source, folders)?;
    fs::write(source.join(".gitignore"), "/deps/\n")?;
    fs::write(home.join(".gitconfig"), "[user]\nname = B\nemail = b@example.com\n[gc]\nauto = 0")?;
    git(&["init", "source"]).await?;
    // The threshold sends every file straight to one pack, as a clone would have them.
    git(&["-C", "source", "-c", "core.bigFileThreshold=1", "add", "."]).await?;
    git(&["-C", "source", "commit", "--quiet", "--message", "Begin"]).await?;
    Ok(source)
}

/// About 2 KiB each, and all different.
fn write_files(root: &Path, folders: usize) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(1);
    for folder in (0..folders).map(|number| root.join(format!("folder-{number}"))) {
        fs::create_dir_all(&folder)?;
        for file in 0..FILES_EACH {
            let lines = (0..LINES_EACH).map(|line| format!("pub const VALUE_{line}: u32 = {};\n", random.u32(..)));
            fs::write(folder.join(format!("file-{file}.rs")), lines.collect::<String>())?;
        }
    }
    Ok(())
}
