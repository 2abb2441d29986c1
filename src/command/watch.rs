//! `watch`.

use anyhow::{Result, ensure};
use futures_util::StreamExt;
use towline_client::Error;

use super::copy::{join, sandbox_path};
use super::tree_diff::{Change, Entry, TreeDiff, Verb};
use crate::place::Place;
use crate::print::{self, Line, Tone, units};
use crate::target::{self, Misuse, Target};

#[derive(clap::Args)]
pub struct Args {
    #[arg(help = target::HELP)]
    id: Option<String>,
    /// The folder or file to watch. A relative path is from /workspace [default: /workspace]
    path: Option<String>,
    /// Show .git folders too
    #[arg(short, long)]
    all: bool,
    /// Print one JSON object for each line
    #[arg(long)]
    json: bool,
}

pub async fn watch(args: Args, place: &Place) -> Result<()> {
    let (target, paths) = Target::before_paths(args.id, Vec::from_iter(args.path))?;
    ensure!(paths.len() < 2, Misuse(format!("{:?} is no agent's id, and only one path is watched", paths[0])));
    let container = join(&target, place).await?;
    let root = sandbox_path(paths.first().map_or("/workspace", String::as_str));
    let mut events = container.filetree();
    let mut tree_diff = TreeDiff::new(root.0.clone(), args.all);
    let mut first = true;
    while let Some(event) = events.next().await.filter(|event| !event.as_ref().is_err_and(is_end)) {
        for change in tree_diff.apply(event?) {
            if args.json { print::json(&change) } else { print::line(&line(&change)) }?;
        }
        if std::mem::take(&mut first) {
            print::hint(match tree_diff.has_root() {
                true => format!("Watching {root}. Ctrl-C leaves."),
                false => format!("{root} does not exist yet, or is a mount. Watching for it."),
            });
        }
    }
    print::hint("The sandbox has been parked or has ended.");
    Ok(())
}

/// The channel may hear of the sandbox's end before its scope does.
fn is_end(error: &Error) -> bool {
    matches!(error, Error::Ended)
        || matches!(error, Error::Failed(failure) if failure.kind().as_deref() == Some("sandbox"))
}

fn line(Change { event, path, entry }: &Change) -> Line {
    let line = match event {
        Verb::Present => Line::plain("  "),
        Verb::Added => Line::of(Tone::Good, "+ "),
        Verb::Changed => Line::of(Tone::Warning, "~ "),
        Verb::Removed => Line::of(Tone::Bad, "- "),
    };
    let line = line.and(Tone::Plain, path);
    match entry {
        Entry::Directory { watched: true } => line.and(Tone::Plain, "/"),
        Entry::Directory { watched: false } => line.and(Tone::Plain, "/").and(Tone::Dim, "  (not watched)"),
        Entry::Symlink { target } => line.and(Tone::Dim, format!(" -> {target}")),
        Entry::File { size: Some(size), .. } if *event != Verb::Removed => {
            line.and(Tone::Dim, format!("  {}", units::size(*size)))
        }
        Entry::File { .. } => line,
    }
}
