//! `ls`.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use towline_client::Listing;
use towline_client::wire::api::{Agent, Status};

use crate::lookup::short;
use crate::place::Place;
use crate::print::{self, Line, Tone, text, units, usage};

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
    let heading = ["ID", "STATUS", "AGE", "MODEL", "COST", "CACHED", "CONTEXT", "TITLE"];
    print::table(heading, agents.iter().map(row)).iter().try_for_each(print::row)
}

fn row(agent: &Agent) -> [print::Cell; 8] {
    let status = match agent.status {
        _ if agent.retired => (Tone::Dim, "retired".into()),
        _ if agent.question.is_some() => (Tone::Warning, "waiting".into()),
        status @ (Status::Starting | Status::Running) => (Tone::Accent, status.to_string()),
        status @ Status::Completed => (Tone::Good, status.to_string()),
        status @ Status::Failed => (Tone::Bad, status.to_string()),
        status @ Status::Cancelled => (Tone::Warning, status.to_string()),
    };
    let age = UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(Duration::from_millis(agent.created_at));
    let or_dash = |text: String| (Tone::Dim, if text.is_empty() { "-".into() } else { text });
    [
        (Tone::Plain, short(agent.id)),
        status,
        (Tone::Dim, units::age(age)),
        or_dash(agent.model.clone().unwrap_or_default()),
        or_dash(usage::cost(&agent.usage)),
        or_dash(usage::cached(&agent.usage)),
        or_dash(usage::context(agent)),
        (Tone::Plain, text::one_line(&agent.title)),
    ]
}
