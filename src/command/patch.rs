//! `diff`, and an agent's patch as a local file.

use std::process::Command;

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use tempfile::NamedTempFile;
use towline_client::wire::api::AgentId;

use super::download;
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

    pub fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    /// A diffstat on stderr.
    pub fn summarise(&self) {
        // Inside a repository, git would leave out the files that are not under the current folder.
        let mut git = Command::new("git");
        git.current_dir("/").args(["-c", "core.quotePath=false", "apply", "--stat", "--whitespace=nowarn"]);
        let Some(output) = git.arg(self.file.path()).output().ok().filter(|output| output.status.success()) else {
            return print::note(&Line::plain(format!(" {} of changes", units::size(self.bytes))));
        };
        let stat = String::from_utf8_lossy(&output.stdout);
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
