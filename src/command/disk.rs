//! `df` and `prune`.

use anyhow::Result;
use tokio::io::BufReader;
use towline_client::wire::api::{DiskUsage, Share};
use towline_client::{Client, Listing};

use super::erase;
use crate::lookup::short;
use crate::place::Place;
use crate::print::{self, Line, Progress, Tone, units};

#[derive(clap::Args)]
pub struct DfArgs {
    /// Print it as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct PruneArgs {
    /// Also erase the idle agents, with their conversations. One with work that was not applied or pushed is asked about on a terminal, and otherwise kept
    #[arg(long)]
    agents: bool,
}

/// What a prune may free, by the name of one.
fn shares(usage: &DiskUsage) -> [(&'static str, Share); 3] {
    [("dependency snapshot", usage.dependencies), ("prepared environment", usage.prepared), ("image", usage.images)]
}

pub async fn df(args: DfArgs, place: &Place) -> Result<()> {
    let client = place.connect().await?;
    let usage = Progress::new("measuring", None).during(client.disk_usage()).await?;
    if args.json {
        return print::json(&usage);
    }
    let row = |cells: [String; 4]| cells.map(|cell| (Tone::Plain, cell));
    let own = [
        row(["agents".into(), usage.agents.count.to_string(), units::size(usage.agents.bytes), String::new()]),
        row(["checkpoints".into(), String::new(), units::size(usage.checkpoint_bytes), String::new()]),
    ];
    let shared = shares(&usage).map(|(name, share)| {
        row([format!("{name}s"), share.count.to_string(), units::size(share.bytes), units::size(share.unused_bytes)])
    });
    print::table(["WHAT", "COUNT", "SIZE", "UNUSED"], own.into_iter().chain(shared)).iter().try_for_each(print::row)?;
    if !usage.largest_agents.is_empty() {
        let agents = usage.largest_agents.iter().map(|agent| {
            [
                (Tone::Accent, short(agent.id)),
                (Tone::Plain, units::size(agent.bytes)),
                (Tone::Plain, agent.title.clone()),
            ]
        });
        print::line(&Line::default())?;
        print::table(["LARGEST", "SIZE", "TITLE"], agents).iter().try_for_each(print::row)?;
    }
    if shares(&usage).iter().any(|(_, share)| share.unused_count > 0) {
        print::hint("`towline prune` frees what is unused.");
    }
    Ok(())
}

pub async fn prune(args: PruneArgs, place: &Place) -> Result<()> {
    let client = place.connect().await?;
    if args.agents {
        erase_idle(&client).await?;
    }
    let before = Progress::new("pruning", None).during(client.prune()).await?;
    let freed: Vec<_> = shares(&before).into_iter().filter(|(_, share)| share.unused_count > 0).collect();
    for (name, share) in &freed {
        print::line(&Line::plain(format!(
            "Removed {} ({}).",
            units::count(share.unused_count, name),
            units::size(share.unused_bytes)
        )))?;
    }
    if freed.is_empty() {
        print::hint(if args.agents {
            "Nothing else is unused."
        } else {
            "Nothing is unused. --agents erases the idle agents too."
        });
    }
    Ok(())
}

async fn erase_idle(client: &Client) -> Result<()> {
    let mut listing = Listing::default();
    let mut answers = BufReader::new(tokio::io::stdin());
    loop {
        let page = client.agents(&listing).await?;
        for agent in page.agents.iter().filter(|agent| !agent.status.is_active()) {
            let may_erase = match erase::can_ask() {
                true => erase::may_erase(client, agent, &mut answers).await?,
                false => client.unsaved(agent.id).await.is_ok_and(|answer| !answer.unsaved),
            };
            // It may have been sent a message while the user was asked about another.
            if may_erase
                && client.agent(agent.id).await.is_ok_and(|now| !now.status.is_active() && now.turn_id == agent.turn_id)
            {
                client.erase(agent.id).await?;
                print::line(&Line::plain(format!("Erased {}.", short(agent.id))))?;
            } else {
                print::hint(format!("Kept {}, which may have work that was not applied or pushed.", short(agent.id)));
            }
        }
        let Some(next) = page.next else { return Ok(()) };
        listing = listing.after(next);
    }
}
