//! Which agents `ls` lists.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use towline_client::wire::api::{Agent, Status};
use towline_client::{Client, Error, Listing};

use super::table::{source, source_in_short};
use crate::repository::{Repository, remote_names};

/// How many agents are asked for at once.
const PAGE_AGENTS: usize = 500;

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct Filter {
    /// Only those whose title or messages have a word that begins with each of these
    #[arg(value_name = "WORD")]
    words: Vec<String>,
    /// Only those with one of these: starting, running, completed, failed or cancelled
    #[arg(short, long, value_delimiter = ',', value_parser = status)]
    status: Vec<Status>,
    /// Only those of this OWNER/NAME, URL, folder, or name in the REPO column. Repeat it for more
    #[arg(long, value_name = "REPOSITORY", value_parser = repository)]
    repository: Vec<Names>,
    /// Only those of this repository: started in any of its worktrees, or cloned from one of its remotes
    #[arg(long)]
    here: bool,
    /// Only those that need you: for a question, a failure, or work that nobody has looked at
    #[arg(long)]
    attention: bool,
    /// Only archived ones
    #[arg(long)]
    archived: bool,
    /// Archived ones too, and on a terminal however many there are
    #[arg(short, long)]
    pub all: bool,
}

/// The list's STATUS column also shows words that are no status.
fn status(text: &str) -> Result<Status, String> {
    text.parse::<Status>().map_err(|cause| match text.trim().to_lowercase().as_str() {
        "waiting" | "unseen" => format!("{cause}. --attention lists those that wait or are unseen"),
        "archived" => format!("{cause}. --archived lists those"),
        _ => cause.to_string(),
    })
}

/// Those by which agents may know one repository.
#[derive(Clone)]
struct Names(Vec<String>);

fn repository(text: &str) -> Result<Names, &'static str> {
    let text = text.trim();
    if text.is_empty() {
        return Err("write OWNER/NAME, a URL or a folder");
    }
    let mut names = remote_names(text);
    if names.is_empty() {
        // `a/b` may be a folder as well as a name on GitHub, and a folder may be gone, or on the server's machine.
        names.push(text.into());
        let folder = Path::new(text).canonicalize().or_else(|_| std::path::absolute(text));
        names.extend(folder.map(|folder| folder.to_string_lossy().into()).into_iter().filter(|name| name != text));
    }
    Ok(Names(names))
}

impl Names {
    /// The server knows only whole names. What a short one stands for is told from the newest page of agents.
    async fn in_full(&self, client: &Client) -> Result<Vec<String>> {
        let name = &self.0[0];
        if name.contains('/') || [".", ".."].contains(&&**name) {
            return Ok(self.0.clone());
        }
        let agents = client.agents(&Listing::default().including_archived().limit(PAGE_AGENTS)).await?.agents;
        let alike = agents.iter().filter(|agent| source_in_short(agent).to_lowercase() == name.to_lowercase());
        let mut names: BTreeSet<_> = alike.map(|agent| source(agent).to_owned()).collect();
        if Path::new(name).is_dir() {
            names.extend(self.0.last().cloned());
        }
        ensure!(
            !names.is_empty(),
            "none of the newest {PAGE_AGENTS} agents has a repository called {name}: write OWNER/NAME, a URL or a path"
        );
        Ok(Vec::from_iter(names))
    }
}

pub struct Selection<'a> {
    filter: &'a Filter,
    /// All of the filter but its statuses.
    listing: Listing,
}

impl<'a> Selection<'a> {
    pub async fn new(filter: &'a Filter, client: &Client) -> Result<Self> {
        let mut listing = Listing::default();
        for names in &filter.repository {
            listing = names.in_full(client).await?.iter().fold(listing, |listing, name| listing.repository(name));
        }
        if filter.here {
            let here = Repository::at(Path::new("."))?;
            listing = here.context("this folder is in no git repository: leave out --here")?.narrow(listing);
        }
        if !filter.words.is_empty() {
            listing = listing.search(&filter.words.join(" "));
        }
        if filter.attention {
            listing = listing.needing_attention();
        }
        if filter.archived {
            listing = listing.only_archived();
        } else if filter.all {
            listing = listing.including_archived();
        }
        Ok(Self { filter, listing })
    }

    pub fn listing(&self) -> Listing {
        self.filter.status.iter().copied().fold(self.listing.clone(), Listing::status)
    }

    /// `None` if the filter admits no agent that is at work.
    pub fn at_work(&self) -> Option<Listing> {
        let mut statuses = Status::ALL.into_iter().filter(|status| status.is_active() && self.has(*status)).peekable();
        statuses.peek().is_some().then(|| statuses.fold(self.listing.clone(), Listing::status))
    }

    fn has(&self, status: Status) -> bool {
        self.filter.status.is_empty() || self.filter.status.contains(&status)
    }

    /// Up to `limit`, newest first.
    pub async fn newest(&self, client: &Client, limit: usize) -> Result<Vec<Agent>, Error> {
        let mut agents = Vec::new();
        let mut listing = self.listing();
        while agents.len() < limit {
            let page = client.agents(&listing.limit(PAGE_AGENTS.min(limit - agents.len()))).await?;
            agents.extend(page.agents);
            let Some(next) = page.next else { break };
            listing = self.listing().after(next);
        }
        Ok(agents)
    }

    /// For an agent that an event has brought. Only the server can match words and repositories.
    pub async fn admits(&self, client: &Client, agent: &Agent) -> Result<bool, Error> {
        let Filter { words, repository, here, attention, archived, all, .. } = self.filter;
        let fits = self.has(agent.status)
            && (!attention || agent.attention.is_some())
            && (agent.archived == *archived || (*all && !archived));
        if !fits || (words.is_empty() && repository.is_empty() && !here) {
            return Ok(fits);
        }
        Ok(!client.agents(&self.listing.clone().prefix(&agent.id.to_string())).await?.agents.is_empty())
    }

    pub fn why_empty(&self) -> &'static str {
        let Filter { words, status, repository, here, attention, archived, all } = self.filter;
        if *attention {
            "No agent needs you."
        } else if *archived || *here || !words.is_empty() || !status.is_empty() || !repository.is_empty() {
            if *archived || *all { "No agent matches." } else { "No agent matches. --all looks at archived ones too." }
        } else {
            "No agents. `towline run TASK` starts one."
        }
    }
}
