//! `log`.

use anyhow::Result;
use futures_util::TryStreamExt;
use towline_client::Transcript;

use super::organize::mark_seen;
use crate::link::Link;
use crate::place::Place;
use crate::print::{self, Line, Tone, text};
use crate::target::Target;
use crate::view::{FeedItem, Format, Printer, feed};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    id: Target,
    /// Go on printing until the agent is idle
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    format: Format,
}

pub async fn log(args: Args, place: &Place) -> Result<()> {
    let link = Link::for_reading(place).await?;
    let mut feed = feed(link.clone(), args.id.id(&link.client()).await?, false);
    let mut transcript = Transcript::default();
    let mut printer = Printer::new(args.format);
    while transcript.agent().is_none_or(|agent| args.follow && agent.status.is_active()) {
        match feed.try_next().await? {
            Some(FeedItem::Event(event)) => printer.print(&mut transcript, event)?,
            Some(FeedItem::Checkpoints(_)) => {}
            Some(FeedItem::Lost) | None => printer.disconnected()?,
        }
    }
    printer.end_line()?;
    if let Some(agent) = transcript.agent() {
        mark_seen(&link.client(), agent).await;
    }
    if !args.format.json {
        for row in transcript.waiting() {
            let label = format!("waiting ({}): ", crate::lookup::short(row.id));
            print::line(&Line::of(Tone::Dim, label).and(Tone::Plain, text::one_line(&row.text())))?;
        }
    }
    Ok(())
}
