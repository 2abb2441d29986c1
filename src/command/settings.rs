//! The flags that describe a new agent.

use std::env;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde_json::{Map, Value, json};
use towline_client::Client;
use towline_client::wire::api::{Mount, Start};
use towline_client::wire::endpoint::{Harness, Image};
use towline_project::FILE_NAME;

use super::image;
use super::lending::Expected;
use super::project::Project;
use super::sandbox_flags::SandboxFlags;
use crate::draft::{AttachFlags, Draft};
use crate::typed::{self, given};

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    Coder,
    Codex,
    Claude,
    Opencode,
    Program,
    Acp,
}

impl Kind {
    fn can_use(self, model: &str) -> bool {
        let provider = model.split('/').next().unwrap_or_default().trim().to_ascii_lowercase();
        // Only the server knows the API of a provider from its settings, and it says so if that does not fit.
        let is_none_of = |unusable: &[&str]| model.contains('/') && !unusable.contains(&provider.as_str());
        match self {
            Self::Coder => true,
            Self::Codex => is_none_of(&["chatgpt", "anthropic"]),
            Self::Claude => is_none_of(&["chatgpt", "openai"]),
            Self::Opencode => is_none_of(&["chatgpt"]),
            Self::Program | Self::Acp => false,
        }
    }
}

#[derive(Clone, clap::Args)]
pub struct Settings {
    /// What the agent is to do, or - to read that from standard input
    #[arg(required = true)]
    pub task: Vec<String>,
    #[command(flatten)]
    pub attach: AttachFlags,
    /// PROVIDER/NAME, such as anthropic/NAME or openai/NAME, or shell, which runs each line as a command and needs no key [default: $TOWLINE_MODEL, if the agent can use it]
    #[arg(short, long)]
    model: Vec<String>,
    /// Who does the work: the built-in coder, another agent by name, the image's own program, or any ACP agent [default: coder]
    #[arg(long, value_name = "NAME", ignore_case = true)]
    agent: Option<Kind>,
    /// What --agent acp or --agent program runs, split into words as a shell would [default: the image's entrypoint]
    #[arg(long, value_name = "WORDS", value_parser = words)]
    command: Option<Words>,
    /// The name in `towline ls` [default: the start of the task]
    #[arg(long)]
    title: Option<String>,
    /// A shell command that must pass when the model has finished. A failure goes back to the model, three times at most
    #[arg(long, value_name = "COMMAND")]
    check: Option<String>,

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
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = typed::variable, help_heading = "Workspace")]
    env: Vec<(String, String)>,
    /// Run the `prepare` command of .towline.toml again, even if its result is stored
    #[arg(long, help_heading = "Workspace")]
    fresh: bool,
    /// Do not read .towline.toml
    #[arg(long, help_heading = "Workspace")]
    pub no_project_file: bool,

    #[command(flatten)]
    pub sandbox: SandboxFlags,

    /// Text to add to the system prompt
    #[arg(long, value_name = "TEXT", help_heading = "Model")]
    instructions: Option<String>,
    /// How hard the model thinks: none, low, medium, high or max
    #[arg(long, value_name = "LEVEL", value_parser = typed::effort, help_heading = "Model")]
    effort: Option<String>,
    /// The size of the model's context, where Towline does not know it
    #[arg(long, value_name = "N", value_parser = typed::number, help_heading = "Model")]
    context_tokens: Option<u64>,
    /// Tell the model to decide by itself where it would ask [default: with no terminal, and with --attempts]
    #[arg(long, help_heading = "Model")]
    pub unattended: bool,

    /// Fail a turn after this many steps
    #[arg(long, value_name = "N", value_parser = typed::number, help_heading = "Limits")]
    max_steps: Option<u64>,
    /// Fail a turn after this many tokens
    #[arg(long, value_name = "N", value_parser = typed::number, help_heading = "Limits")]
    max_tokens: Option<u64>,
    /// Fail a turn once it has cost this many US dollars
    #[arg(long, value_name = "USD", value_parser = typed::dollars, help_heading = "Limits")]
    max_cost: Option<f64>,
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

    /// Takes from the project's file the flags that a request is made from, where they were not given.
    pub fn take_defaults(&mut self, project: &Project) -> Result<()> {
        let outside = &project.file.outside;
        self.agent = self.agent.or_else(|| Kind::from_str(outside.agent.as_deref()?, true).ok());
        if self.model.is_empty() {
            // The file's model may be for the file's agent.
            self.model
                .extend(outside.model.clone().filter(|model| self.agent.is_none_or(|agent| agent.can_use(model))));
        }
        for (name, source) in &outside.from_shell {
            if self.env.iter().all(|(given, _)| given != name) {
                let missing = || {
                    format!(
                        "{FILE_NAME} takes {source} from the shell, which has no such variable: export it, or pass -e {name}=VALUE"
                    )
                };
                self.env.push((name.clone(), env::var(source).ok().with_context(missing)?));
            }
        }
        let target = |mount: &Mount| mount.target.clone().unwrap_or_else(|| mount.source.clone());
        for mount in project.mounts()? {
            if self.sandbox.mounts.iter().all(|given| target(given) != target(&mount)) {
                self.sandbox.mounts.push(mount);
            }
        }
        Ok(())
    }

    /// The request, without its image and the draft's files, which need the server.
    pub async fn start(&self, expected: Expected, attempts: usize) -> Result<(Start, Draft)> {
        let mut start = self.request(expected, attempts)?;
        let draft = Draft::new(&typed::words_or_stdin(&self.task, "the task").await?, &self.attach.files)?;
        start.task = draft.text.clone();
        Ok((start, draft))
    }

    /// The same without its task.
    pub fn request(&self, expected: Expected, attempts: usize) -> Result<Start> {
        let models = self.model.len();
        ensure!(
            models <= attempts,
            "--model is given {models} times: to try each, use `towline run --attempts {models}`"
        );
        let agent = self.agent.unwrap_or(Kind::Coder);
        let (harness, preset) = match agent {
            Kind::Coder => (None, None),
            Kind::Codex => (Some(Harness::Acp), Some("codex")),
            Kind::Claude => (Some(Harness::Acp), Some("claude")),
            Kind::Opencode => (Some(Harness::Acp), Some("opencode")),
            Kind::Program => (Some(Harness::Program), None),
            Kind::Acp => (Some(Harness::Acp), None),
        };
        let takes_command = matches!(agent, Kind::Program | Kind::Acp);
        ensure!(takes_command || self.command.is_none(), "--command needs --agent acp or --agent program");

        let mut start = Start::default();
        start.upload = self.uploads().then_some(true);
        start.postgres = expected.postgres.then_some(true);
        start.harness = harness;
        start.command = self.command.clone().map(|words| words.0);
        let usual = || given(env::var("TOWLINE_MODEL").ok()).filter(|model| agent.can_use(model));
        let model = |attempt: usize| given(self.model.get(attempt % self.model.len().max(1))).or_else(usual);
        start.model = model(0);
        start.attempts =
            (attempts > 1).then(|| (0..attempts).map(|attempt| model(attempt).unwrap_or_default()).collect());
        start.check = given(self.check.as_ref());
        ensure!(
            start.check.is_some() == self.check.is_some(),
            "--check is empty: give a command, or leave the flag out"
        );
        start.title = given(self.title.as_ref());
        start.repository = self.repository.clone();
        start.reference = given(self.reference.as_ref());
        start.setup = given(self.setup.as_ref());
        start.env = (!self.env.is_empty()).then(|| self.env.iter().cloned().collect());
        start.network = self.sandbox.network.clone();
        start.mounts = Some(self.sandbox.mounts.clone()).filter(|mounts| !mounts.is_empty());
        start.fresh = self.fresh.then_some(true);
        start.project_file = (self.no_project_file && self.repository.is_some()).then_some(false);
        start.memory = self.memory;
        start.disk = self.disk;
        let settings = [
            ("preset", json!(preset)),
            // A program's settings are its own, and it finds the tools at /mcp.
            ("mcp", json!((expected.mcp && harness != Some(Harness::Program)).then_some(true))),
            ("instructions", json!(given(self.instructions.as_ref()))),
            ("effort", json!(given(self.effort.as_ref()))),
            ("context_tokens", json!(self.context_tokens)),
            ("max_steps", json!(self.max_steps)),
            ("max_tokens", json!(self.max_tokens)),
            ("max_cost", json!(self.max_cost)),
            // Only the built-in agent asks.
            ("unattended", json!((self.unattended && harness.is_none()).then_some(true))),
        ];
        let settings = settings.into_iter().filter(|(_, value)| !value.is_null());
        let settings: Map<_, _> = settings.map(|(name, value)| (name.into(), value)).collect();
        start.agent = (!settings.is_empty()).then_some(Value::Object(settings));
        Ok(start)
    }

    pub async fn image(&self, client: &Client, project: &Project) -> Result<Option<Image>> {
        match given(self.sandbox.image.as_ref()) {
            Some(name) => image::resolve(client, &name).await.map(Some),
            None => project.image(client).await,
        }
    }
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

#[derive(Clone)]
struct Words(Vec<String>);

fn words(text: &str) -> Result<Words, &'static str> {
    let words = shlex::split(&typed::clean(text)).ok_or("a quote is not closed")?;
    if words.is_empty() { Err("name a program") } else { Ok(Words(words)) }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        settings: Settings,
    }

    async fn request(flags: &[&str], mcp: bool) -> Result<Value> {
        let Line { settings } = Line::try_parse_from(["start", "go", "--empty"].iter().chain(flags))?;
        Ok(json!(settings.start(Expected { postgres: false, mcp }, 1).await?.0))
    }

    #[tokio::test]
    async fn an_agent_is_named_by_its_harness_and_its_preset_or_command() {
        assert_eq!(
            request(&["--agent", "Codex", "--model", "openai/x"], false).await.unwrap(),
            json!({"task": "go", "model": "openai/x", "harness": "acp", "agent": {"preset": "codex"}})
        );
        assert_eq!(
            request(&["--agent", "acp", "--command", "my-agent --name 'a b' $HOME\r\n"], true).await.unwrap(),
            json!({"task": "go", "harness": "acp", "command": ["my-agent", "--name", "a b", "$HOME"], "agent": {"mcp": true}})
        );
        assert_eq!(request(&["--agent", "program"], true).await.unwrap(), json!({"task": "go", "harness": "program"}));
        assert_eq!(request(&["--agent", "ACP"], false).await.unwrap(), json!({"task": "go", "harness": "acp"}));
        for wrong in [&["--command", "x"][..], &["--agent", "acp", "--command", "'x"]] {
            assert!(request(wrong, false).await.unwrap_err().to_string().contains("--command"), "{wrong:?}");
        }
    }

    #[test]
    fn the_shells_default_model_goes_to_the_agents_that_can_use_it() {
        let takers =
            |model| [Kind::Coder, Kind::Codex, Kind::Claude, Kind::Opencode, Kind::Acp].map(|kind| kind.can_use(model));
        assert_eq!(takers("OpenAI/qwen3-coder"), [true, true, false, true, false]);
        assert_eq!(takers("anthropic/a"), [true, false, true, true, false]);
        assert_eq!(takers("work/a"), [true, true, true, true, false]);
        assert_eq!(takers("chatgpt/a"), [true, false, false, false, false]);
        assert_eq!(takers("shell"), [true, false, false, false, false]);
    }
}
