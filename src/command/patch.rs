//! `diff` and `apply`, and an agent's patch as a local file.

use std::path::Path;

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use tempfile::NamedTempFile;
use towline_client::wire::api::AgentId;

use super::git::{self, Applied};
use super::{download, launch};
use crate::link::Link;
use crate::lookup::{Prefix, short};
use crate::place::Place;
use crate::print::{self, Line, Progress, Tone, units};

/// How many files a summary lists.
const FILES_SHOWN_MAX: usize = 20;

pub async fn diff(id: &Prefix, place: &Place) -> Result<()> {
    let client = place.connect().await?;
    let patch = Progress::new("collecting the changes", None).during(client.diff(id.id(&client).await?)).await?;
    download::to_stdout(patch, |line| match line.as_bytes() {
        [b'd', b'i', b'f', b'f', b' ', ..] => Tone::Strong,
        [b'@', ..] => Tone::Accent,
        [b'+', ..] => Tone::Good,
        [b'-', ..] => Tone::Bad,
        _ => Tone::Plain,
    })
    .await
}

pub async fn apply(id: &Prefix, place: &Place) -> Result<()> {
    let checkout = launch::current_checkout("run this in the one that is to get the changes")?;
    let link = Link::to_look(place).await?;
    let agent = id.agent(&link.client()).await?;
    let patch = Patch::fetch(&link, agent.id).await?;
    if patch.is_empty() {
        print::hint("The agent has changed nothing, so there is nothing to apply.");
        return Ok(());
    }
    if patch.apply(checkout.root())? == Applied::Now {
        patch.summarise();
    }
    if agent.status.is_active() {
        print::hint("The agent is still at work: apply again for what it changes later.");
    }
    Ok(())
}

pub struct Patch {
    id: AgentId,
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
        Ok(Self { id, bytes: fetched.await.context("cannot get the agent's changes")?, file })
    }

    pub fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    pub fn apply(&self, root: &Path) -> Result<Applied> {
        let applied = git::apply(root, self.id, self.file.path())?;
        print::note(&match applied {
            Applied::Now => Line::of(Tone::Good, "Applied").and(Tone::Plain, format!(" to {}", root.display())),
            Applied::Already => Line::plain("The changes are already applied."),
        });
        Ok(applied)
    }

    /// A diffstat on stderr.
    pub fn summarise(&self) {
        let Ok(stat) = git::stat(self.file.path()) else {
            return print::note(&Line::plain(format!(" {} of changes", units::size(self.bytes))));
        };
        let mut files: Vec<_> = stat.lines().collect();
        let totals = files.pop().unwrap_or_default();
        for file in files.iter().take(FILES_SHOWN_MAX) {
            let (name, bar) = file.split_at(file.trim_end_matches(['+', '-']).len());
            let (added, removed) = bar.split_at(bar.trim_end_matches('-').len());
            print::note(&Line::plain(name).and(Tone::Good, added).and(Tone::Bad, removed));
        }
        if files.len() > FILES_SHOWN_MAX {
            print::hint(format!(" … and {} more", files.len() - FILES_SHOWN_MAX));
        }
        print::note(&Line::plain(totals));
    }
}
