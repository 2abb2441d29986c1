//! `orphans`: workspaces whose agents the store does not have.

use anyhow::{Result, bail, ensure};
use tokio::io::BufReader;
use towline_client::Client;
use towline_client::wire::api::{Adoption, AgentId, Orphan};

use super::{erase, image};
use crate::lookup::{Prefix, short};
use crate::place::Place;
use crate::print::{self, Line, Tone, units};
use crate::typed::given;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List them, by the ids that their agents had
    Ls {
        /// Print one JSON object for each
        #[arg(long)]
        json: bool,
    },
    /// Make one an agent again, with its files and an empty conversation, and print its id
    Adopt {
        id: Prefix,
        /// The agent's model [default: shell]
        #[arg(short, long)]
        model: Option<String>,
        /// For a workspace that was made on an image: that image, or any other that has a shell
        #[arg(long, value_name = "NAME")]
        image: Option<String>,
    },
    /// Delete them for good
    Rm {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<Prefix>,
        /// Do not ask. Only a terminal is asked
        #[arg(short, long)]
        force: bool,
    },
}

pub async fn run(command: Command, place: &Place) -> Result<()> {
    let client = place.connect().await?;
    let orphans = client.orphans().await?;
    match command {
        Command::Ls { json: true } => orphans.iter().try_for_each(print::json)?,
        Command::Ls { json: false } if orphans.is_empty() => print::hint("Every workspace has its agent."),
        Command::Ls { json: false } => {
            for Orphan { id, needs_image } in orphans {
                let remark = if needs_image { "  adopt it with --image" } else { "" };
                print::line(&Line::plain(id.to_string()).and(Tone::Dim, remark))?;
            }
            print::hint("`towline orphans adopt ID` makes one an agent again, and `towline orphans rm ID` deletes it.");
        }
        Command::Adopt { id, model, image } => {
            let id = choose(&orphans, &id)?;
            let mut adoption = Adoption::default();
            adoption.model = given(model);
            if let Some(name) = given(image) {
                adoption.image = Some(image::resolve(&client, &name).await?);
            }
            client.adopt_orphan(id, &adoption).await?;
            print::hint(format!("Adopted, with no network. `towline diff {}` shows its work.", short(id)));
            print::line(&Line::plain(id.to_string()))?;
        }
        Command::Rm { ids, force } => {
            // Resolve every id first, so that a typo in one deletes nothing.
            let ids = ids.iter().map(|id| choose(&orphans, id)).collect::<Result<std::collections::BTreeSet<_>>>()?;
            let mut answers = BufReader::new(tokio::io::stdin());
            for id in ids {
                if !force && erase::can_ask() {
                    print::note(&Line::of(Tone::Warning, format!("{} may hold work that is nowhere else.", short(id))));
                    ensure!(erase::confirm(&mut answers).await?, "kept it: adopt it to see its work");
                }
                client.remove_orphan(id).await?;
                print::hint(format!("Deleted {}.", short(id)));
            }
        }
    }
    Ok(())
}

fn choose(orphans: &[Orphan], prefix: &Prefix) -> Result<AgentId> {
    match orphans.iter().filter(|orphan| prefix.matches(orphan.id)).collect::<Vec<_>>()[..] {
        [only] => Ok(only.id),
        [] => bail!("no orphan has an id that starts with {prefix}: `towline orphans ls` lists them"),
        _ => bail!("several orphans have an id that starts with {prefix}: give more of it"),
    }
}

/// Tells the owner if there are any. It says nothing when the server cannot be asked.
pub async fn warn(client: &Client) {
    if let Some(count) = client.server().await.ok().and_then(|server| server.orphans) {
        let workspaces = units::count(count, "workspace");
        let text = format!("Kept: {workspaces} whose agent the store does not have. See `towline orphans ls`.");
        print::note(&Line::of(Tone::Warning, text));
    }
}
