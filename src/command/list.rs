//! `ls`.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use towline_client::Listing;
use towline_client::wire::api::{Agent, Status};

use crate::lookup::short;
use crate::place::Place;
use crate::print::{self, Line, Tone, text, units};

/// How many agents are asked for at once.
const PAGE_AGENTS: usize = 100;

#[derive(clap::Args)]
pub struct Args {
    /// Only the newest N
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
    /// Print only the ids
    #[arg(short, long, conflicts_with = "json")]
    quiet: bool,
    /// Print one JSON object for each agent
    #[arg(long)]
    json: bool,
}

pub async fn list(args: Args, place: &Place) -> Result<()> {
    let client = place.connect().await?;
    let mut agents = Vec::new();
    let mut listing = Listing::default();
    let limit = args.limit.unwrap_or(usize::MAX);
    while agents.len() < limit {
        let page = client.agents(&listing.limit(PAGE_AGENTS.min(limit - agents.len()))).await?;
        agents.extend(page.agents);
        let Some(next) = page.next else { break };
        listing = Listing::default().after(next);
    }
    super::orphans::warn(&client).await;
    if args.json {
        agents.iter().try_for_each(print::json)
    } else if args.quiet {
        agents.iter().try_for_each(|agent| print::line(&Line::plain(agent.id.to_string())))
    } else if agents.is_empty() {
        print::hint("No agents. `towline run TASK` starts one.");
        Ok(())
    } else {
        table(&agents)
    }
}

fn table(agents: &[Agent]) -> Result<()> {
    let model = |agent: &Agent| agent.model.clone().unwrap_or_default();
    let models = agents.iter().map(|agent| model(agent).chars().count()).fold("MODEL".len(), usize::max);
    print::line(&Line::of(Tone::Dim, format!("ID        STATUS      AGE  {:models$}  TITLE", "MODEL")))?;
    for agent in agents {
        let (status, tone) = match agent.status {
            _ if agent.retired => ("retired".into(), Tone::Dim),
            status @ (Status::Starting | Status::Running) => (status.to_string(), Tone::Accent),
            status @ Status::Completed => (status.to_string(), Tone::Good),
            status @ Status::Failed => (status.to_string(), Tone::Bad),
            status @ Status::Cancelled => (status.to_string(), Tone::Warning),
        };
        let age = UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(Duration::from_millis(agent.created_at));
        let line = Line::plain(short(agent.id))
            .and(tone, format!("  {status:9}"))
            .and(Tone::Dim, format!("  {:>4}  {:models$}  ", units::age(age), model(agent)))
            .and(Tone::Plain, text::one_line(&agent.title));
        print::row(&line)?;
    }
    Ok(())
}
