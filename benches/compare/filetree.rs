//! The filetree channel: a snapshot against `find`, and a change against `inotifywait`.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures_util::{FutureExt, TryStreamExt};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use towline_client::wire::tree::{Event, Node};

use crate::lab::{Lab, Need};
use crate::sampling::{Rounds, p99, settle, timed};
use crate::table::{Line, Target};
use crate::towline::{Towline, shell, shell_run};

pub const NEEDS: &[Need] = &[Need::Program { name: "inotifywait", package: "inotify-tools" }];

const FILES: usize = 100_000;
const FILL: &str = "mkdir {1..1000} && printf '%s\\n' {1..1000}/{1..100}.rs | xargs touch changing";

const SNAPSHOT_ROUNDS: Rounds = Rounds { warm: 1, kept: 7 };
const CHANGE_ROUNDS: Rounds = Rounds { warm: 5, kept: 500 };

pub async fn snapshot_and_change(lab: &Lab) -> Result<Vec<Line>> {
    let towline = Towline::start(lab, None, &[]).await?;
    let container = towline.client.connect().await?.run(&shell_run()).await?;
    shell(&container, FILL).await?;
    rustix::fs::sync();
    // The baselines see the same files through the same mount.
    let mut roots = towline.processes().into_iter().map(|pid| PathBuf::from(format!("/proc/{pid}/root/workspace/")));
    let workspace = roots.find(|root| root.join("changing").exists()).context("no process is in the sandbox")?;

    let round = async || {
        settle().await;
        let (ours, snapshot) = timed(async { container.filetree().try_next().await }).await?;
        let Some(Event::Snapshot { children }) = snapshot else { bail!("no snapshot came") };
        ensure!(sources(&children) == FILES, "the snapshot has {} of the files", sources(&children));
        settle().await;
        let (theirs, listed) = timed(Command::new("find").arg(&workspace).arg("-ls").output()).await?;
        ensure!(String::from_utf8(listed.stdout)?.matches(".rs\n").count() == FILES, "find missed some files");
        Ok([ours, theirs])
    };
    let [snapshot, find] = SNAPSHOT_ROUNDS.medians(round).await?;

    let mut watcher = Command::new("inotifywait");
    watcher.args(["--monitor", "--event", "modify", "--format", "%f"]).arg(&workspace);
    let mut watcher = watcher.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn()?;
    let mut notes = BufReader::new(watcher.stderr.take().context("stderr is a pipe")?).lines();
    while !notes.next_line().await?.context("inotifywait has exited")?.contains("established") {}
    let mut names = BufReader::new(watcher.stdout.take().context("stdout is a pipe")?).lines();
    let mut events = container.filetree();
    events.try_next().await?;
    let mut file = File::options().append(true).open(workspace.join("changing"))?;
    let mut length = 0;
    let round = async || {
        tokio::time::sleep(Duration::from_millis(2)).await;
        let began = Instant::now();
        length += file.write(b".")? as u64;
        let ours = events.try_next().map(|event| (began.elapsed(), event));
        let ((ours, event), (theirs, name)) = tokio::join!(ours, names.next_line().map(|name| (began.elapsed(), name)));
        let is_told =
            matches!(event?, Some(Event::Modified { node: Node::File { size, .. }, .. }) if size == Some(length));
        ensure!(is_told && name?.as_deref() == Some("changing"), "a change was not told");
        Ok([ours, theirs])
    };
    let [change, notified] = CHANGE_ROUNDS.samples(round).await?.map(p99);
    Ok(vec![
        Line::times("a filetree snapshot of 100,000 files", snapshot, ("`find -ls`", find), Target::AtMost(2.0)),
        Line::added("a change, disk to client (p99)", change, ("`inotifywait`", notified), Duration::from_millis(10)),
    ])
}

fn sources(nodes: &[Node]) -> usize {
    let count = |node: &Node| match node {
        Node::Directory { children, .. } => sources(children),
        other => other.name().ends_with(".rs").into(),
    };
    nodes.iter().map(count).sum()
}
