//! Where the server is: at a URL, or on this machine, where one is started if none runs.

mod announcement;
mod background;
pub mod silence;

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use towline_client::Client;
use towline_client::wire::api::Variables;
use towline_settings::DataFolder;
use towline_settings::shells::SHARED_VARIABLES;

pub use self::announcement::Announcement;

/// A server that was started in the background outlives an upgrade of the command.
pub const OLDER_SERVER: &str =
    "the server is older than this command: run `towline serve --stop` and try again, or upgrade a remote one";

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Server")]
pub struct Place {
    /// The server to use, with the token in TOWLINE_TOKEN [default: the one on this machine]
    #[arg(long, global = true, env = "TOWLINE_URL", hide_env_values = true)]
    url: Option<String>,

    /// The local server's data folder [default: ~/.local/share/towline]
    #[arg(long, global = true, env = "TOWLINE_DATA", hide_env_values = true, value_name = "DIR")]
    data: Option<std::ffi::OsString>,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

/// This shell's model keys and addresses, and its `PATH`. A provider of which it sets nothing is left out.
pub fn shell_variables() -> Variables {
    let set = SHARED_VARIABLES.iter().filter(|group| group.iter().any(|name| variable(name).is_some()));
    let variables = set.copied().flatten().map(|name| (name.to_string(), variable(name).unwrap_or_default()));
    Variables { variables: variables.collect() }
}

impl Place {
    pub fn folder(&self) -> Result<DataFolder> {
        let shared = || {
            variable("XDG_DATA_HOME").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".local/share")))
        };
        let path = self
            .data
            .clone()
            .filter(|path| !path.is_empty())
            .map(PathBuf::from)
            .or_else(|| Some(shared()?.join("towline")));
        Ok(DataFolder::new(&path.context("this user has no home folder: name a data folder with --data")?)?)
    }

    pub fn is_remote(&self) -> bool {
        self.url.as_ref().is_some_and(|url| !url.trim().is_empty())
    }

    /// This program once more, for the same server.
    pub fn command(&self) -> Result<tokio::process::Command> {
        // Unlike its path, this still leads to the program after an upgrade has replaced the file.
        let mut command = tokio::process::Command::new("/proc/self/exe");
        command.arg0("towline");
        match &self.url {
            Some(url) if self.is_remote() => command.env("TOWLINE_URL", url),
            _ => command.env_remove("TOWLINE_URL").env("TOWLINE_DATA", std::path::absolute(self.folder()?.path())?),
        };
        Ok(command)
    }

    pub async fn connect(&self) -> Result<Client> {
        Ok(self.find().await?.0)
    }

    pub async fn connect_to_work(&self) -> Result<Client> {
        Ok(self.connect_from_shell().await?.0)
    }

    /// Hands a background server this shell's variables, so that a key which was renewed here takes effect. If the
    /// server took them, they are returned too, for an agent that is started from here.
    pub async fn connect_from_shell(&self) -> Result<(Client, Option<Variables>)> {
        let (client, in_background) = self.find().await?;
        if !in_background {
            return Ok((client, None));
        }
        let variables = shell_variables();
        match client.set_variables(&variables).await {
            // An account other than the owner works with the keys that the server has.
            Err(towline_client::Error::Refused(refusal)) if refusal.error.status() == 403 => Ok((client, None)),
            Err(towline_client::Error::Refused(refusal)) if refusal.message.contains("cannot be set on a running") => {
                bail!(OLDER_SERVER)
            }
            handed => Ok(handed.map(|()| (client, Some(variables)))?),
        }
    }

    async fn find(&self) -> Result<(Client, bool)> {
        if let Some(url) = self.url.as_ref().filter(|url| !url.trim().is_empty()) {
            let token = variable("TOWLINE_TOKEN").context("set TOWLINE_TOKEN to your token for that server")?;
            let client = Client::new(url, token)?;
            silence::watch(client.url(), None);
            return Ok((client, false));
        }
        let folder = self.folder()?;
        let server = match Announcement::read(&folder) {
            Some(server) => server,
            None => background::start(&folder).await?,
        };
        let Some(token) = folder.owner_token()? else {
            bail!("the server at {} was given its token in TOWLINE_TOKEN: set the same here", server.url);
        };
        silence::watch(&server.url, Some(server.pid));
        Ok((Client::new(&server.url, token)?, server.background))
    }
}
