//! `towline ls` and a search, over a crowd of agents and over a few.

use std::fs::File;
use std::io::Read;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use towline_client::wire::api::{Fork, Start};

use crate::lab::Lab;
use crate::sampling::{Rounds, timed};
use crate::table::{Line, Target};
use crate::towline::Towline;

const MANY_AGENTS: usize = 10_000;
const FEW_AGENTS: usize = 100;
const AGENTS_AT_ONCE: usize = 8;
const ROUNDS: Rounds = Rounds { warm: 5, kept: 41 };
/// In the title of one agent on each server.
const RARE_WORD: &str = "needle";
/// The task of them all.
const COMMON_WORD: &str = "true";

/// All but the first are its forks, which have its messages and need no sandbox.
async fn server_with(lab: &Lab, agents: usize) -> Result<Towline> {
    let towline = Towline::start(lab, None, &[]).await?;
    let mut start = Start::new(COMMON_WORD);
    start.model = Some("shell".into());
    let oldest = towline.client.start(&start).await?.id;
    towline.check_commands(oldest, 1).await?;
    let fork = Fork::default().at(towline.client.agent(oldest).await?.checkpoint.unwrap_or_default());
    let forks = stream::iter(1..agents).map(async |_| towline.client.fork(oldest, &fork).await.map(drop));
    forks.buffer_unordered(AGENTS_AT_ONCE).try_collect::<()>().await?;
    // A search that went through the agents in order would find this one last.
    towline.client.rename(oldest, RARE_WORD).await?;
    Ok(towline)
}

pub async fn list_and_search(lab: &Lab) -> Result<Vec<Line>> {
    let crowded = &server_with(lab, MANY_AGENTS).await?;
    let few = server_with(lab, FEW_AGENTS).await?;
    let measures = [
        ("`ls` on a terminal, over 10,000 agents", &["ls"][..], "and more"),
        ("a search of them for a word that all have", &["ls", COMMON_WORD][..], "and more"),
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
