//! `ls`.

mod filter;
mod live;
mod overview;
mod table;

use std::io;

use anyhow::Result;

use self::filter::{Filter, Selection};
use self::overview::Overview;
use crate::link::Link;
use crate::place::Place;
use crate::print::{self, Line};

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
    /// Keep the list up to date, and on a terminal notify when a turn ends or a question is asked
    #[arg(short, long, conflicts_with_all = ["limit", "quiet"])]
    watch: bool,
    #[command(flatten)]
    filter: Filter,
}

pub async fn list(args: Args, place: &Place) -> Result<()> {
    let link = Link::for_reading(place).await?;
    let client = link.client();
    let selection = Selection::new(&args.filter, &client).await?;
    let on_screen = print::is_screen(io::stdout()) && !args.json && !args.quiet;
    if args.watch {
        return if on_screen {
            live::on_screen(&link, &selection).await
        } else {
            live::as_lines(&link, &selection, args.json).await
        };
    }
    let is_bounded = on_screen && args.limit.is_none() && !args.filter.all;
    let overview = match is_bounded {
        true => Overview::fetch(&client, &selection).await?,
        false => Overview::of(selection.newest(&client, args.limit.unwrap_or(usize::MAX)).await?),
    };
    super::orphans::warn(&client).await;
    if args.json {
        overview.agents.iter().try_for_each(print::json)
    } else if args.quiet {
        overview.agents.iter().try_for_each(|agent| print::line(&Line::plain(agent.id.to_string())))
    } else if overview.agents.is_empty() {
        print::hint(selection.why_empty());
        Ok(())
    } else if on_screen {
        let columns = print::size(io::stdout()).0;
        let lines = if is_bounded { overview.bounded(columns, usize::MAX) } else { overview.whole(columns) };
        lines.iter().try_for_each(print::line)
    } else {
        table::plain(&overview.agents).iter().try_for_each(print::line)
    }
}
