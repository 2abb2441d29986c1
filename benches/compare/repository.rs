//! Starting on a large repository against `git clone`, and waking on one against an empty start.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use towline_client::Listing;
use towline_client::wire::api::{Delivery, Message};
use towline_testkit::{Reply, ScriptedModel};

use crate::lab::{self, Lab};
use crate::latency::time_to_model;
use crate::sampling::{Rounds, timed};
use crate::table::{Line, Target};
use crate::towline::Towline;

pub const FOLDERS: usize = 1_000;
const FILES_EACH: usize = 50;
const LINES_EACH: usize = 60;

const RUN_ROUNDS: Rounds = Rounds { warm: 0, kept: 3 };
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
