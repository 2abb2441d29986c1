//! `diff`, and an agent's patch as a local file.

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use tempfile::NamedTempFile;
use towline_client::wire::api::{AgentId, DiffQuery};

use super::copy::sandbox_path;
use super::download;
use crate::link::Link;
use crate::lookup::{Prefix, short};
use crate::place::Place;
use crate::print::{self, Progress, Tone};
use crate::typed;

#[derive(clap::Args)]
pub struct Args {
    /// The agent
    id: Prefix,
    /// The checkpoint to compare from [default: the start]
    #[arg(long, value_name = "N", value_parser = typed::checkpoint, allow_negative_numbers = true)]
    from: Option<u64>,
    /// The checkpoint to compare to [default: now]
    #[arg(long, value_name = "N", value_parser = typed::checkpoint, allow_negative_numbers = true)]
    to: Option<u64>,
    /// Print only how many lines each file gains and loses
    #[arg(long)]
    stat: bool,
    /// Only these files, folders or globs, named from the root of the workspace [default: all]
    #[arg(value_name = "PATH", value_parser = workspace_path)]
    paths: Vec<String>,
}

/// The root itself is the empty path.
fn workspace_path(text: &str) -> Result<String, &'static str> {
    if typed::checkpoint(text).is_ok() {
        return Err("give checkpoints as --from N and --to N, or write ./ before a path that is a number");
    }
    match sandbox_path(text).0.split_first() {
        Some((first, rest)) if first == "workspace" => Ok(rest.join("/")),
        _ => Err("a diff shows only the workspace: name the path from its root, as in src/main.rs"),
    }
}

pub async fn diff(args: Args, place: &Place) -> Result<()> {
    let client = place.connect().await?;
    let agent = args.id.agent(&client).await?;
    let mut query = DiffQuery::default();
    query.from = args.from;
    query.to = args.to;
    if !args.paths.iter().any(String::is_empty) {
        query.paths = args.paths;
    }
    if query != DiffQuery::default() && agent.checkpoint.is_none() {
        // A server from before checkpoints would ignore the query and send everything. It refuses this request.
        client.checkpoints(agent.id).await?;
    }
    query.renames = Some(true);
    let progress = Progress::new("collecting the changes", None);
    if args.stat {
        let stat = progress.during(client.diffstat(agent.id, &query)).await?;
        let lines = if stat.files.is_empty() { Vec::new() } else { print::diffstat(&stat, usize::MAX) };
        return lines.iter().try_for_each(print::line);
    }
    let patch = progress.during(client.diff_with(agent.id, &query)).await?;
    download::to_stdout(patch, |line| match line.as_bytes() {
        [b'd', b'i', b'f', b'f', b' ', ..] => Tone::Strong,
        [b'@', ..] => Tone::Accent,
        [b'+', ..] => Tone::Good,
        [b'-', ..] => Tone::Bad,
        _ => Tone::Plain,
    })
    .await
}

pub struct Patch {
    bytes: u64,
    pub file: NamedTempFile,
}

impl Patch {
    pub async fn fetch(link: &Link, id: AgentId) -> Result<Self> {
        let file = tempfile::Builder::new().prefix(&format!("towline-{}-", short(id))).suffix(".patch").tempfile();
        let mut file = file.context("cannot make a temporary file: set TMPDIR to a folder that you can write")?;
        let progress = Progress::new("collecting the changes", None);
        let counter = progress.counter();
        let fetched = progress.during(async {
            let patch = link.client().diff(id).await?;
            download::to_file(patch.inspect_ok(counter), file.as_file_mut()).await
        });
        Ok(Self { bytes: fetched.await.context("cannot get the agent's changes")?, file })
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }
}
