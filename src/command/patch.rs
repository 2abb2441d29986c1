//! `diff`, and an agent's patch as a local file.

use std::io;
use std::path::Path;

use anyhow::{Context, Result, bail};
use clap::ColorChoice;
use futures_util::{StreamExt, TryStreamExt, stream};
use tempfile::NamedTempFile;
use towline_checkout::Checkout;
use towline_client::wire::api::{AgentId, DiffQuery};

use super::apply::from_root;
use super::copy::sandbox_path;
use super::download;
use super::organize::mark_seen;
use super::pager::Pager;
use crate::link::Link;
use crate::lookup::short;
use crate::place::Place;
use crate::print::{self, Palette, Progress};
use crate::target::{self, Target};
use crate::typed;

#[derive(clap::Args)]
pub struct Args {
    #[arg(help = target::HELP)]
    id: Option<String>,
    /// The checkpoint to compare from [default: the start, or the last sync]
    #[arg(long, value_name = "N", value_parser = typed::checkpoint, allow_negative_numbers = true)]
    from: Option<u64>,
    /// The checkpoint to compare to [default: now]
    #[arg(long, value_name = "N", value_parser = typed::checkpoint, allow_negative_numbers = true)]
    to: Option<u64>,
    /// Print only how many lines each file gains and loses
    #[arg(long)]
    stat: bool,
    /// When to colour it
    #[arg(long, value_name = "WHEN", ignore_case = true, num_args = 0..=1, require_equals = true)]
    #[arg(default_value = "auto", default_missing_value = "always")]
    color: ColorChoice,
    /// Do not show it through git's pager
    #[arg(long)]
    no_pager: bool,
    /// Only these files, folders or globs, named from the current folder as for git [default: all]
    #[arg(value_name = "PATH")]
    paths: Vec<String>,
}

fn path(text: &str) -> Result<String, &'static str> {
    match typed::checkpoint(text) {
        Ok(_) => Err("give checkpoints as --from N and --to N, or write ./ before a path that is a number"),
        Err(_) => Ok(text.into()),
    }
}

/// The root itself is the empty path. Outside a repository, a path is from the root.
fn workspace_path(checkout: Option<&Checkout>, text: &str) -> Result<String> {
    if let Some(inside) = checkout.and_then(|checkout| from_root(checkout.root(), Path::new(text.trim_start())).ok()) {
        return Ok(inside.to_string_lossy().into());
    }
    match sandbox_path(text).0.split_first() {
        Some((first, rest)) if first == "workspace" => Ok(rest.join("/")),
        _ => bail!("a diff shows only the workspace, and {text} is outside it"),
    }
}

pub async fn diff(args: Args, place: &Place) -> Result<()> {
    let (target, paths) = Target::before_paths(args.id, args.paths)?;
    let paths: Vec<_> = paths.iter().map(|word| target::parse(word, path)).collect::<Result<_, _>>()?;
    let checkout = paths.first().and_then(|_| Checkout::find(Path::new(".")).ok());
    let paths: Vec<_> = paths.iter().map(|path| workspace_path(checkout.as_ref(), path)).collect::<Result<_>>()?;
    let client = place.connect().await?;
    let agent = target.agent(&client).await?;
    let mut query = DiffQuery::default();
    query.from = args.from;
    query.to = args.to;
    if !paths.iter().any(String::is_empty) {
        query.paths = paths;
    }
    if query != DiffQuery::default() && agent.checkpoint.is_none() {
        // A server from before checkpoints would ignore the query and send everything. It refuses this request.
        client.checkpoints(agent.id).await?;
    }
    query.renames = Some(true);
    let palette = match args.color {
        ColorChoice::Auto => print::palette(io::stdout()),
        ColorChoice::Always => Palette::Colour,
        ColorChoice::Never => Palette::None,
    };
    let say_empty = || {
        if !query.paths.is_empty() {
            print::hint(format!("Nothing has changed at {}.", query.paths.join(", ")));
        }
        Ok(())
    };
    let progress = Progress::new("collecting the changes", None);
    if args.stat {
        let stat = progress.during(client.diffstat(agent.id, &query)).await?;
        mark_seen(&client, &agent).await;
        if stat.files.is_empty() {
            return say_empty();
        }
        let mut pager = Pager::start(!args.no_pager)?;
        let lines = print::diffstat(&stat, usize::MAX);
        return lines.iter().try_for_each(|line| pager.write((line.painted(palette) + "\n").as_bytes()));
    }
    let mut patch = progress.during(client.diff_with(agent.id, &query)).await?;
    mark_seen(&client, &agent).await;
    let Some(first) = patch.try_next().await? else { return say_empty() };
    let mut pager = Pager::start(!args.no_pager)?;
    download::show(stream::iter([Ok(first)]).chain(patch), palette, print::patch_tones(), |bytes| pager.write(bytes))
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
