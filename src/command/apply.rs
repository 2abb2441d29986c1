//! `apply`, which `run --apply` shares.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use futures_util::TryStreamExt;
use tokio_util::io::{StreamReader, SyncIoBridge};
use towline_checkout::Checkout;
use towline_checkout::apply::{Action, Applied, Conflict, Error, Lineage, Options, Versions};
use towline_client::wire::api::AgentId;
use towline_client::{Client, Streamed};
use towline_workspaces::name_some;

use super::launch::current_checkout;
use crate::link::Link;
use crate::lookup::short;
use crate::place::Place;
use crate::print::{self, Line, Progress, Tone, units};
use crate::target::{self, Target};

/// How many of the files that were written are listed. Conflicts are all listed.
const FILES_SHOWN_MAX: usize = 20;
/// How far back a fork of a fork looks for what was applied.
const ANCESTORS_MAX: usize = 32;
const READ_BUFFER_BYTES: usize = 256 << 10;

#[derive(clap::Args)]
pub struct Args {
    #[arg(help = target::HELP)]
    id: Option<OsString>,
    /// Take only these files and folders [default: all]
    #[arg(value_name = "PATH")]
    paths: Vec<OsString>,
    /// Write conflicts into the files with git's markers, instead of writing nothing
    #[arg(long)]
    conflicts: bool,
}

pub async fn apply(args: Args, place: &Place) -> Result<()> {
    let (target, paths) = Target::before_paths(args.id, args.paths)?;
    let checkout = current_checkout("run this in the one that is to get the changes")?;
    let paths = paths.iter().map(|path| from_root(checkout.root(), Path::new(path))).collect::<Result<_>>()?;
    let link = Link::for_reading(place).await?;
    let agent = target.agent(&link.client()).await?;
    merge(&link, agent.id, &checkout, &Options { paths, conflicts: args.conflicts }).await?;
    if agent.status.is_active() {
        print::hint("The agent is still at work: apply again for what it changes later.");
    }
    Ok(())
}

/// Says what it did. A conflict is an error, also when it has been written.
pub async fn merge(link: &Link, id: AgentId, checkout: &Checkout, options: &Options) -> Result<()> {
    let (versions, digest) = versions(&link.client(), id).await?;
    // With no await in it, a signal cannot stop this half-way.
    let applied = match checkout.apply(&id.to_string(), &versions, options) {
        Err(Error::Conflicts(conflicts)) => bail!("{}", refusal(id, &conflicts)),
        applied => applied?,
    };
    report(&applied, checkout.root(), versions.is_empty());
    if applied.is_complete && !versions.is_empty() {
        // A failure here is harmless: `rm` then asks about work that is already applied.
        let _ = link.client().mark_applied(id, &digest).await;
    }
    if !applied.conflicts.is_empty() {
        let list = applied.conflicts.iter().map(|conflict| match &conflict.beside {
            Some(beside) => format!("{}; the agent's is {}", entry(conflict), shown(beside)),
            None if conflict.is_left_out => format!("{}; left out", entry(conflict)),
            None => entry(conflict),
        });
        bail!("resolve {} by hand:{}", units::count(applied.conflicts.len(), "conflict"), list.collect::<String>());
    }
    Ok(())
}

/// Also returns their digest.
pub async fn versions(client: &Client, id: AgentId) -> Result<(Versions, String)> {
    let (mut versions, digest) = collect(client.versions(id), Versions::read).await?;
    // Asked afterwards, so that the checkpoint is no older than the files.
    versions.lineage = lineage(client, id).await?;
    Ok((versions, digest))
}

async fn lineage(client: &Client, id: AgentId) -> Result<Lineage> {
    let agent = client.agent(id).await?;
    let mut lineage = Lineage { checkpoint: agent.checkpoint, ancestors: Vec::new() };
    let mut fork_of = agent.fork_of;
    let mut shared = u64::MAX;
    while let Some(parent) = fork_of.filter(|_| lineage.ancestors.len() < ANCESTORS_MAX) {
        // A fork's checkpoints keep their numbers.
        shared = shared.min(parent.checkpoint);
        lineage.ancestors.push((parent.id.to_string(), shared));
        // It may have been erased.
        fork_of = client.agent(parent.id).await.ok().and_then(|parent| parent.fork_of);
    }
    Ok(lineage)
}

/// Downloads an answer with progress, and gives it to `read` on a thread that may block.
pub async fn collect<T: Send + 'static>(
    answer: impl Future<Output = Result<Streamed<Bytes>, towline_client::Error>>,
    read: impl FnOnce(Box<dyn BufRead + Send>) -> io::Result<T> + Send + 'static,
) -> Result<T> {
    let progress = Progress::new("collecting the changes", None);
    let counter = progress.counter();
    let collected = progress.during(async {
        let pieces = answer.await?.inspect_ok(counter).map_err(io::Error::other);
        let input = BufReader::with_capacity(READ_BUFFER_BYTES, SyncIoBridge::new(StreamReader::new(pieces)));
        anyhow::Ok(tokio::task::spawn_blocking(move || read(Box::new(input))).await??)
    });
    collected.await.context("cannot get the agent's changes")
}

/// `path` is from the current folder, and need not exist.
pub fn from_root(root: &Path, path: &Path) -> Result<PathBuf> {
    let mut whole = PathBuf::new();
    for part in std::path::absolute(path)?.components() {
        match part {
            Component::ParentDir => _ = whole.pop(),
            part => whole.push(part),
        }
    }
    // The root may be named through a symlink.
    let named_root = whole.ancestors().filter(|folder| folder.canonicalize().is_ok_and(|real| real == root)).last();
    let inside = named_root.and_then(|root| whole.strip_prefix(root).ok());
    inside.map(Path::to_owned).with_context(|| format!("{} is outside this working tree", path.display()))
}

/// On one line, whatever its name holds.
pub fn shown(path: &Path) -> String {
    path.to_string_lossy().replace('\n', "\\n")
}

fn entry(conflict: &Conflict) -> String {
    format!("\n  {}: {}", shown(&conflict.path), conflict.reason.replace('\n', "\\n"))
}

fn refusal(id: AgentId, conflicts: &[Conflict]) -> String {
    let id = short(id);
    let mut text = format!(
        "the agent's changes conflict with this working tree, so nothing was applied{}\n\
         To apply the rest and mark the conflicts: towline apply {id} --conflicts\n\
         To have the agent resolve them:           towline sync {id}\n\
         To take only some files or folders:       towline apply {id} PATH…",
        conflicts.iter().map(entry).collect::<String>()
    );
    if conflicts.iter().any(|conflict| conflict.is_left_out) {
        text += &format!("\nTo copy one file out as it is:            towline cp {id}:PATH FILE");
    }
    text
}

fn report(applied: &Applied, root: &Path, is_unchanged: bool) {
    for (path, action) in applied.written.iter().take(FILES_SHOWN_MAX) {
        let verb = match action {
            Action::Added => "added",
            Action::Replaced => "changed",
            Action::Merged => "merged",
            Action::Deleted => "deleted",
        };
        print::note(&Line::of(Tone::Dim, format!(" {verb:8}")).and(Tone::Plain, shown(path)));
    }
    if applied.written.len() > FILES_SHOWN_MAX {
        print::hint(format!(" … and {} more", applied.written.len() - FILES_SHOWN_MAX));
    }
    for path in &applied.not_restored {
        let text = format!("The agent has taken back its change to {}: undo that here by hand.", shown(path));
        print::note(&Line::of(Tone::Warning, text));
    }
    if !applied.stashed.is_empty() {
        let files = name_some(&applied.stashed);
        print::note(&Line::plain(format!(
            "Your uncommitted changes to {files} stay: the agent has only stashed them."
        )));
    }
    if !applied.discarded.is_empty() {
        let text = format!(
            "The agent has thrown away your uncommitted changes to {}. Your versions are kept in {}",
            name_some(&applied.discarded),
            shown(&applied.copies)
        );
        print::note(&Line::of(Tone::Warning, text));
    }
    if !applied.written.is_empty() {
        print::note(&Line::of(Tone::Good, "Applied").and(Tone::Plain, format!(" to {}", root.display())));
    } else if is_unchanged {
        print::hint("The agent has changed nothing, so there is nothing to apply.");
    } else if applied.conflicts.is_empty() {
        print::note(&Line::plain("The changes are already applied."));
    }
}
