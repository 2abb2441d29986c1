//! `sync`.

use std::io;
use std::sync::Arc;

use anyhow::Result;
use futures_util::TryStreamExt;
use towline_checkout::Checkout;
use towline_client::wire::api::{Agent, AgentId, Cursor, Synced};
use towline_client::{Client, Event};

use super::attach::suggest;
use super::launch::{current_checkout, say_what_is_skipped};
use super::{apply, upload};
use crate::place::Place;
use crate::print::{self, Line, Progress, Tone, text, units};
use crate::target::Target;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    id: Target,
    /// Print what was done as JSON
    #[arg(long)]
    json: bool,
}

pub async fn sync(args: Args, place: &Place) -> Result<()> {
    let client = place.connect().await?;
    let agent = args.id.agent(&client).await?;
    let remedy = "run this in the one that the agent was started from";
    let checkout = agent.repository.is_none().then(|| current_checkout(remedy)).transpose()?;
    if agent.status.is_active() {
        print::hint("The agent is at work, so the sync waits for it.");
        Progress::new("waiting for the agent", None).during(until_idle(&client, &agent)).await?;
    }
    let synced = match checkout {
        Some(checkout) => send_tree(&client, agent.id, checkout).await?,
        None => Progress::new("fetching the base branch", None).during(client.sync(agent.id)).await?,
    };
    if args.json {
        return print::json(&synced);
    }
    if synced.checkpoint.is_none() {
        print::hint("The agent has all of it already.");
        return Ok(());
    }
    print::note(
        &Line::of(Tone::Good, "Synced")
            .and(Tone::Plain, format!(" {}", units::count(synced.changed_files, "changed file"))),
    );
    if !synced.conflicts.is_empty() {
        let count = units::count(synced.conflicts.len(), "conflict");
        print::note(&Line::of(Tone::Warning, format!("The agent has been asked to resolve {count}:")));
        synced.conflicts.iter().for_each(|path| print::note(&Line::plain(format!("  {}", text::one_line(path)))));
        suggest("attach", agent.id, "watch it do that");
    }
    Ok(())
}

async fn until_idle(client: &Client, agent: &Agent) -> Result<()> {
    let mut events = client.events(agent.id, Cursor::default()).await?;
    while let Some(event) = events.try_next().await?
        && !matches!(event, Event::Status(agent) if !agent.status.is_active())
    {}
    Ok(())
}

pub async fn send_tree(client: &Client, id: AgentId, checkout: Checkout) -> Result<Synced> {
    let (versions, digest) = apply::versions(client, id).await?;
    let checkout = Arc::new(checkout);
    let packer = checkout.clone();
    let branch = towline_workspaces::branch(id);
    let uploaded = upload::upload(
        client,
        checkout.root(),
        move |earlier, out| {
            packer.pack_for_sync(&id.to_string(), &branch, &versions, earlier, out).map_err(io::Error::other)
        },
        async |base, tar| client.sync_upload(id, &digest, base, tar).await,
    );
    let (synced, packed) = uploaded.await?;
    say_what_is_skipped(&packed);
    Ok(synced)
}
