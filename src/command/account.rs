//! `account`.

use anyhow::{Result, bail, ensure};
use towline_client::wire::api::{Account, Grants, NewAccount};

use crate::lookup::{Prefix, short};
use crate::place::Place;
use crate::print::{self, Line};
use crate::typed;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make an account, and print its token
    Add {
        /// What to call it
        name: String,
        /// Print the account and its token as JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        grants: GrantFlags,
    },
    /// List the accounts
    Ls {
        /// Print one JSON object for each account
        #[arg(long)]
        json: bool,
    },
    /// Change some of an account's grants, and print them all as JSON
    Set {
        /// Its name, or the start of its id
        account: String,
        /// Take the image `host` away
        #[arg(long, conflicts_with = "host", help_heading = "Grants")]
        no_host: bool,
        #[command(flatten)]
        grants: GrantFlags,
    },
    /// Revoke an account
    Rm {
        /// Its name, or the start of its id
        account: String,
    },
    /// Read the token with which this account reaches GitHub from standard input
    Github {
        /// Forget the token instead
        #[arg(long)]
        sign_out: bool,
    },
}

#[derive(clap::Args)]
#[command(next_help_heading = "Grants")]
pub struct GrantFlags {
    /// Allow the image `host`, which shows this machine's system folders
    #[arg(long)]
    host: bool,
    /// Allow a model, whose name may end in *. Repeat it for more [default: the server's default model, and shell]
    #[arg(long = "model", value_name = "MODEL", value_delimiter = ',')]
    models: Vec<String>,
    /// Allow OWNER/NAME or OWNER/* through the server's GitHub App. Repeat it for more
    #[arg(long = "repository", value_name = "PATTERN", value_delimiter = ',')]
    repositories: Vec<String>,
    /// Tokens for each UTC day [default: 5,000,000]
    #[arg(long, value_name = "N", value_parser = typed::number)]
    tokens_per_day: Option<u64>,
    /// Sandboxes that may be live at once [default: 4]
    #[arg(long, value_name = "N")]
    sandboxes: Option<u32>,
    /// Agents that it may keep, live or parked [default: 1000]
    #[arg(long, value_name = "N")]
    agents: Option<u32>,
    /// Images that it may have pulled [default: 10]
    #[arg(long, value_name = "N")]
    images: Option<u32>,
    /// The most memory for one sandbox, such as 8GiB
    #[arg(long, value_name = "SIZE", value_parser = typed::size)]
    memory: Option<u64>,
    /// The most that one sandbox may write, such as 40GiB
    #[arg(long, value_name = "SIZE", value_parser = typed::size)]
    disk: Option<u64>,
}

impl GrantFlags {
    /// `grants`, but for the flags that were given.
    fn over(self, mut grants: Grants) -> Grants {
        grants.host |= self.host;
        if !self.models.is_empty() {
            grants.models = Some(self.models.iter().map(|id| id.trim().into()).collect());
        }
        if !self.repositories.is_empty() {
            grants.repositories =
                self.repositories.iter().map(|name| name.trim().trim_end_matches('/').into()).collect();
        }
        grants.tokens_per_day = self.tokens_per_day.unwrap_or(grants.tokens_per_day);
        grants.sandboxes = self.sandboxes.unwrap_or(grants.sandboxes);
        grants.agents = self.agents.unwrap_or(grants.agents);
        grants.images = self.images.unwrap_or(grants.images);
        grants.memory = self.memory.unwrap_or(grants.memory);
        grants.disk = self.disk.unwrap_or(grants.disk);
        grants
    }
}

pub async fn run(command: Command, place: &Place) -> Result<()> {
    let client = place.connect().await?;
    match command {
        Command::Add { name, json, grants } => {
            let host = grants.host;
            let created = client.create_account(&NewAccount::new(name.trim(), grants.over(Grants::default()))).await?;
            let Account { id, name } = &created.account;
            print::hint(format!("Made {name} ({}). Its token, for TOWLINE_TOKEN, is shown only this once.", short(id)));
            if !host {
                print::hint("Without --host, each of its agents needs an --image.");
            }
            if json { print::json(&created) } else { print::line(&Line::plain(&created.token)) }?;
        }
        Command::Ls { json: true } => client.accounts().await?.iter().try_for_each(print::json)?,
        Command::Ls { json: false } => {
            let accounts = client.accounts().await?;
            if accounts.is_empty() {
                print::hint("No accounts but the owner's. `towline account add NAME` makes one.");
            }
            for Account { id, name } in accounts {
                print::line(&Line::plain(format!("{}  {name}", short(id))))?;
            }
        }
        Command::Set { account, no_host, grants } => {
            let id = choose(client.accounts().await?, account.trim())?.id;
            let mut grants = grants.over(client.grants(id).await?);
            grants.host &= !no_host;
            client.set_grants(id, grants.clone()).await?;
            print::json(&grants)?;
        }
        Command::Rm { account } => {
            let Account { id, name } = choose(client.accounts().await?, account.trim())?;
            client.delete_account(id).await?;
            print::hint(format!("Revoked {name} ({}).", short(id)));
        }
        Command::Github { sign_out: true } => {
            client.set_github_token("").await?;
            print::hint("Signed out of GitHub.");
        }
        Command::Github { sign_out: false } => {
            let token = typed::stdin("the GitHub token").await?;
            ensure!(!token.trim().is_empty(), "no token came: try `gh auth token | towline account github`");
            client.set_github_token(token.trim()).await?;
            print::hint("Saved the GitHub token.");
        }
    }
    Ok(())
}

/// A name wins over an id, since `ada` could be either.
fn choose(accounts: Vec<Account>, wanted: &str) -> Result<Account> {
    let (mut found, others): (Vec<_>, Vec<_>) =
        accounts.into_iter().partition(|account| account.name.to_lowercase() == wanted.to_lowercase());
    if let (true, Ok(prefix)) = (found.is_empty(), wanted.parse::<Prefix>()) {
        found.extend(others.into_iter().filter(|account| prefix.matches(account.id)));
    }
    match found.len() {
        0 => bail!("no account is called {wanted}: `towline account ls` lists them"),
        1 => Ok(found.remove(0)),
        _ => bail!("{wanted} fits several accounts: give the id that `towline account ls` shows"),
    }
}
