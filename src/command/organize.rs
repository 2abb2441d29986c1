//! `rename`, `archive` and `unarchive`, and noting that an agent's outcome has been looked at.

use anyhow::{Context, Result, ensure};
use towline_client::wire::api::{Agent, Attention};
use towline_client::{Client, Error};

use crate::lookup::{Prefix, short};
use crate::place::Place;
use crate::print::{self, text};
use crate::target::{self, Misuse, Target};
use crate::typed;

#[derive(clap::Args)]
pub struct RenameArgs {
    #[arg(help = target::HELP)]
    id: Option<String>,
    /// Its new title
    title: Vec<String>,
}

#[derive(clap::Args)]
pub struct ArchiveArgs {
    /// The agents [default: this repository's newest]
    #[arg(value_name = "ID")]
    ids: Vec<Prefix>,
}

#[derive(clap::Args)]
pub struct UnarchiveArgs {
    /// The agents, from `towline ls --archived`
    #[arg(required = true, value_name = "ID")]
    ids: Vec<Prefix>,
}

pub async fn rename(args: RenameArgs, place: &Place) -> Result<()> {
    let (target, words) = Target::before_text(args.id, args.title, "the title")?;
    let title = typed::given(Some(words.join(" "))).ok_or_else(|| Misuse("the title is missing".into()))?;
    let client = place.connect().await?;
    let agent = client.rename(target.id(&client).await?, &text::one_line(&title)).await?;
    print::hint(format!("Renamed {}: {}", short(agent.id), agent.title));
    Ok(())
}

pub async fn archive(args: ArchiveArgs, place: &Place) -> Result<()> {
    set_archived(args.ids, true, place).await
}

pub async fn unarchive(args: UnarchiveArgs, place: &Place) -> Result<()> {
    set_archived(args.ids, false, place).await
}

async fn set_archived(prefixes: Vec<Prefix>, archived: bool, place: &Place) -> Result<()> {
    let client = place.connect().await?;
    // Resolve every id first, so that a typo in one changes nothing.
    let mut ids = Vec::new();
    for prefix in &prefixes {
        ids.push(prefix.agent(&client).await?.id);
    }
    if ids.is_empty() {
        ids.push(Target::default().id(&client).await?);
    }
    // One that is at work does not keep the others from being archived.
    let mut refusals = Vec::new();
    for id in ids {
        let name = short(id);
        match client.set_archived(id, archived).await {
            Ok(_) if archived => print::hint(format!("Archived {name}. `towline unarchive {name}` brings it back.")),
            Ok(_) => print::hint(format!("{name} is listed again.")),
            Err(refusal @ Error::Refused(_)) => refusals.push(format!("agent {name}: {refusal}")),
            Err(error) => return Err(error).with_context(|| format!("agent {name}")),
        }
    }
    ensure!(refusals.is_empty(), refusals.join("\n"));
    Ok(())
}

/// For a command that has shown what `agent` did. A question wants attention until it is answered.
pub async fn mark_seen(client: &Client, agent: &Agent) {
    if matches!(agent.attention, Some(Attention::Failure | Attention::Unseen)) {
        // A failure here is harmless: `ls` then still points the agent out.
        let _ = client.mark_seen(agent).await;
    }
}
