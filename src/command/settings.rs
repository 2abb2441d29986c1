//! The flags that describe a new agent.

use std::env;

use anyhow::Result;
use serde_json::{Map, Value, json};
use towline_client::wire::api::{Start, checked_text};

use crate::typed;

#[derive(clap::Args)]
pub struct Settings {
    /// What the agent is to do, or - to read that from standard input
    #[arg(required = true)]
    task: Vec<String>,
    /// anthropic/NAME, openai/NAME, or shell, which runs each line as a command and needs no key
    #[arg(short, long, env = "TOWLINE_MODEL")]
    model: Option<String>,
    /// The name in `towline ls` [default: the start of the task]
    #[arg(long)]
    title: Option<String>,

    /// Have the server clone this, in place of the current repository: OWNER/NAME on GitHub, an https URL or a path
    #[arg(long, help_heading = "Workspace", value_parser = repository)]
    repository: Option<String>,
    /// The branch, tag or commit of --repository to start from
    #[arg(long = "ref", value_name = "REF", requires = "repository", help_heading = "Workspace")]
    reference: Option<String>,
    /// Start with no files
    #[arg(long, conflicts_with = "repository", help_heading = "Workspace")]
    empty: bool,
    /// A command to run once, before the task
    #[arg(long, value_name = "COMMAND", help_heading = "Workspace")]
    setup: Option<String>,
    /// Set a variable in the sandbox. NAME alone passes on this shell's value
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = variable, help_heading = "Workspace")]
    env: Vec<(String, String)>,

    /// Text to add to the system prompt
    #[arg(long, value_name = "TEXT", help_heading = "Model")]
    instructions: Option<String>,
    /// How hard the model thinks: none, low, medium, high or max
    #[arg(long, value_name = "LEVEL", help_heading = "Model")]
    effort: Option<String>,
    /// The size of the model's context, where Towline does not know it
    #[arg(long, value_name = "N", value_parser = typed::number, help_heading = "Model")]
    context_tokens: Option<u64>,

    /// Fail a turn after this many steps
    #[arg(long, value_name = "N", value_parser = typed::number, help_heading = "Limits")]
    max_steps: Option<u64>,
    /// Fail a turn after this many tokens
    #[arg(long, value_name = "N", value_parser = typed::number, help_heading = "Limits")]
    max_tokens: Option<u64>,
    /// The sandbox's memory, such as 8GiB
    #[arg(long, value_name = "SIZE", value_parser = typed::size, help_heading = "Limits")]
    memory: Option<u64>,
    /// How much the sandbox may write, such as 40GiB
    #[arg(long, value_name = "SIZE", value_parser = typed::size, help_heading = "Limits")]
    disk: Option<u64>,
}

impl Settings {
    /// Whether the files come from the repository that the command is run in.
    pub fn uploads(&self) -> bool {
        !self.empty && self.repository.is_none()
    }

    pub async fn into_start(self, postgres: bool) -> Result<Start> {
        let mut start = Start::new(checked_text(&typed::words_or_stdin(&self.task, "the task").await?)?);
        start.upload = self.uploads().then_some(true);
        start.postgres = postgres.then_some(true);
        start.model = given(self.model);
        start.title = given(self.title);
        start.repository = self.repository;
        start.reference = given(self.reference);
        start.setup = given(self.setup);
        start.env = (!self.env.is_empty()).then(|| self.env.into_iter().collect());
        (start.memory, start.disk) = (self.memory, self.disk);
        let settings = [
            ("instructions", json!(given(self.instructions))),
            ("effort", json!(given(self.effort).map(|effort| effort.to_lowercase()))),
            ("context_tokens", json!(self.context_tokens)),
            ("max_steps", json!(self.max_steps)),
            ("max_tokens", json!(self.max_tokens)),
        ];
        let settings = settings.into_iter().filter(|(_, value)| !value.is_null());
        let settings: Map<_, _> = settings.map(|(name, value)| (name.into(), value)).collect();
        start.agent = (!settings.is_empty()).then_some(Value::Object(settings));
        Ok(start)
    }
}

/// A blank value, as an unset shell variable gives, is no value.
fn given(text: Option<String>) -> Option<String> {
    text.map(|text| typed::clean(&text).trim().to_owned()).filter(|text| !text.is_empty())
}

fn repository(text: &str) -> Result<String, String> {
    let text = text.trim();
    // The server has another working directory.
    if matches!(text.split('/').next(), Some("." | "..")) {
        let path = std::fs::canonicalize(text).map_err(|error| error.to_string())?;
        return Ok(path.to_string_lossy().into());
    }
    Ok(text.trim_end_matches('/').into())
}

fn variable(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value.to_owned())));
    match name.trim() {
        "" => Err("write it as NAME=VALUE".into()),
        name => match value.or_else(|| env::var(name).ok()) {
            Some(value) => Ok((name.into(), value)),
            None => Err("this shell has no such variable: write it as NAME=VALUE".into()),
        },
    }
}
