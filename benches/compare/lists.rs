//! `towline ls` and a search, over a crowd of agents and over a few.

use std::fs::File;
use std::io::Read;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use towline_client::Listing;
use towline_client::wire::api::Start;

use crate::lab::Lab;
use crate::sampling::{Rounds, timed};
use crate::table::{Line, Target};
use crate::towline::Towline;

const FEW_AGENTS: usize = 100;
const AGENTS_AT_ONCE: usize = 8;
const ROUNDS: Rounds = Rounds { warm: 5, kept: 41 };
/// In the title of one agent on each server.
const RARE_WORD: &str = "needle";

/// `crowded` has 10,000 agents that were started with `start`, whose task is one word.
pub async fn among(lab: &Lab, crowded: &Towline, start: &Start) -> Result<Vec<Line>> {
    let few = Towline::start(lab, None, &[]).await?;
    let one = async |_| few.check_commands(few.client.start(start).await?.id, 1).await;
    stream::iter(0..FEW_AGENTS).map(one).buffer_unordered(AGENTS_AT_ONCE).try_collect::<()>().await?;
    for towline in [crowded, &few] {
        rename_oldest(towline).await?;
    }
    let measures = [
        ("`ls` on a terminal, over 10,000 agents", &["ls"][..], "and more"),
        ("a search of them for a word that all have", &["ls", &start.task][..], "and more"),
        ("a search of them for a word that the oldest has", &["ls", RARE_WORD][..], RARE_WORD),
    ];
    let mut lines = Vec::new();
    for (measure, arguments, expected) in measures {
        let round = async || {
            Ok([on_terminal(crowded, arguments, expected).await?, on_terminal(&few, arguments, expected).await?])
        };
        let [ours, theirs] = ROUNDS.medians(round).await?;
        lines.push(Line::times(measure, ours, ("over 100", theirs), Target::AtMost(2.0)));
    }
    Ok(lines)
}

/// A search that went through the agents in order would find this one last.
async fn rename_oldest(towline: &Towline) -> Result<()> {
    let mut listing = Listing::default();
    loop {
        let page = towline.client.agents(&listing.limit(1_000)).await?;
        let Some(next) = page.next else {
            ensure!(!page.agents.is_empty(), "there are no agents");
            towline.client.rename(page.agents[page.agents.len() - 1].id, RARE_WORD).await?;
            return Ok(());
        };
        listing = Listing::default().after(next);
    }
}

/// From the command's start to its exit.
async fn on_terminal(towline: &Towline, arguments: &[&str], expected: &str) -> Result<Duration> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let mut terminal = File::from(openpt(flags)?);
    unlockpt(&terminal)?;
    let mut command = towline.command(arguments);
    command.stdout(ioctl_tiocgptpeer(&terminal, flags)?).env("TERM", "xterm");
    let reader = tokio::task::spawn_blocking(move || {
        let mut shown = Vec::new();
        // A terminal whose other side has closed gives an error, and no end of file.
        let _ = terminal.read_to_end(&mut shown);
        String::from_utf8_lossy(&shown).into_owned()
    });
    let (time, status) = timed(async { command.status().await }).await?;
    drop(command);
    let shown = reader.await?;
    ensure!(status.success() && shown.contains(expected), "`towline {}` showed: {shown}", arguments.join(" "));
    Ok(time)
}
