//! Lends a sandbox the caller's database and MCP servers, for as long as a view is open.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;
use towline_client::wire::api::AgentId;
use towline_client::wire::endpoint::Attach;
use towline_client::{Connection, Container};
use towline_database::Database;
use towline_mcp::Servers;

use crate::link::Link;
use crate::print::{self, Progress, units};
use crate::typed;

/// Between two attaches, so that a sandbox that keeps dying is not hammered. A request waits 10 s for one.
const ATTACH_PAUSE: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Flags {
    /// Let programs in the sandbox reach a database, at DATABASE_URL. Give the name of a variable that holds its URL, or the URL. The password stays here
    // A string, since clap would repeat a bad value with its password.
    #[arg(long, value_name = "VARIABLE|URL")]
    postgres: Option<String>,
    /// Run the MCP servers of this mcpServers file here, and give the agent their tools
    #[arg(long, value_name = "FILE")]
    pub mcp: Option<PathBuf>,
}

/// Whether a new agent is set up for a database and for MCP tools, which an attached client then serves.
#[derive(Clone, Copy)]
pub struct Expected {
    pub postgres: bool,
    pub mcp: bool,
}

pub struct Lending {
    database: Option<Database>,
    servers: Option<Servers>,
}

impl Flags {
    pub fn expected(&self) -> Expected {
        Expected { postgres: self.postgres.is_some(), mcp: self.mcp.is_some() }
    }

    /// Returns once a login to the database has worked, and every server has listed its tools.
    pub async fn prepare(&self) -> Result<Lending> {
        let mut lending = Lending { database: None, servers: None };
        if let Some(given) = &self.postgres {
            let database: Database = database_url(given)?.parse().context("--postgres")?;
            Progress::new("logging in to the database", None).during(database.check()).await.context("--postgres")?;
            lending.database = Some(database);
        }
        if let Some(file) = &self.mcp {
            let servers = Progress::new("starting the MCP servers", None).during(Servers::start(file)).await?;
            let named = |(name, tools)| format!("{name} ({})", units::count(tools, "tool"));
            let names: Vec<_> = servers.summary().into_iter().map(named).collect();
            print::hint(format!("MCP servers, run on this machine: {}", names.join(", ")));
            lending.servers = Some(servers);
        }
        Ok(lending)
    }
}

/// What --postgres was given, or the value of the variable that it names.
pub fn database_url(given: &str) -> Result<String> {
    let given = given.trim_start_matches('\u{feff}').trim();
    if given.is_empty() || !given.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        return Ok(given.into());
    }
    let url = typed::given(std::env::var(given).ok());
    url.with_context(|| format!("--postgres: this shell has no variable {given}: export it, with the database's URL"))
}

impl From<Servers> for Lending {
    fn from(servers: Servers) -> Self {
        Self { database: None, servers: Some(servers) }
    }
}

impl Lending {
    /// Serves until the handle is dropped. `active` says whether the agent is at work.
    pub fn serve(
        &self,
        link: &Link,
        id: AgentId,
        mut active: watch::Receiver<bool>,
        warn: mpsc::Sender<String>,
    ) -> Option<AbortOnDropHandle<()>> {
        let link = link.clone();
        let database = self.database.clone();
        let answerer = self.servers.as_ref().map(Servers::answerer);
        let what = match (&database, &answerer) {
            (None, None) => return None,
            (Some(_), None) => "the database",
            (None, Some(_)) => "the MCP servers",
            (Some(_), Some(_)) => "the database and the MCP servers",
        };
        let mut attach = Attach::new(id);
        attach.postgres = database.is_some().then_some(true);
        attach.mcp = answerer.is_some().then_some(true);
        let equip =
            move |connection: Connection| answerer.clone().into_iter().fold(connection, Connection::serving_mcp);
        Some(AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                match (link.attach_through(&equip, &attach).await, &database) {
                    (Ok(container), Some(database)) => serve_database(&container, database, &warn).await,
                    (Ok(container), None) => container.ended().await,
                    (Err(error), _) => drop(warn.try_send(format!("The sandbox cannot reach {what}: {error:#}"))),
                }
                tokio::time::sleep(ATTACH_PAUSE).await;
                // Attaching wakes a sandbox, so one that was parked is left alone until it has work.
                if active.wait_for(|&active| active).await.is_err() {
                    return;
                }
            }
        })))
    }

    pub async fn close(self) {
        if let Some(servers) = self.servers {
            servers.close().await;
        }
    }
}

async fn serve_database(container: &Container, database: &Database, warn: &mpsc::Sender<String>) {
    let mut relays = JoinSet::new();
    while let Some(connection) = container.next_database_connection().await {
        while relays.try_join_next().is_some() {}
        let database = database.clone();
        let warn = warn.clone();
        relays.spawn(async move {
            if let Err(error) = database.serve(connection).await {
                let _ = warn.try_send(format!("A database connection failed: {:#}", anyhow::Error::new(error)));
            }
        });
    }
}
