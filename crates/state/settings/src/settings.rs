//! Settings: one file in the data folder, which variables override. A changed file takes effect without a restart.

use parking_lot::Mutex;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytesize::ByteSize;
use serde::Deserialize;
use towline_egress::{Gateway, LocalProxy, Policy, Reach};
use towline_embedded::Lent;
use towline_github::{App, Site};
use towline_model::{AddedModels, Providers};
use url::Url;

use crate::shells::{AgentVariables, Key, Shells, Values, check_names, is_toolchain, key_or_token, read_shared};
use crate::{DataFolder, Webhook, named_providers};

const FILE: &str = "settings.toml";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    listen: Option<String>,
    model: Option<String>,
    anthropic_api_key: Option<String>,
    anthropic_auth_token: Option<String>,
    anthropic_base_url: Option<String>,
    openai_api_key: Option<String>,
    openai_base_url: Option<String>,
    openai_api: Option<String>,
    providers: Option<toml::Value>,
    models: toml::Table,
    github_url: Option<String>,
    github_api_url: Option<String>,
    github_app_id: Option<toml::Value>,
    github_app_key: Option<String>,
    ready_wait: Option<String>,
    idle_park: Option<String>,
    max_sandboxes: Option<usize>,
    checkpoint_budget: Option<String>,
    content_url: Option<String>,
    database_url: Option<String>,
    replica_url: Option<String>,
    lease: Option<String>,
    shutdown_grace: Option<String>,
    notify: Option<String>,
    webhook_url: Option<String>,
    webhook_secret: Option<String>,
    egress_allow: Vec<String>,
    lend: Vec<String>,
    withhold: Vec<String>,
    runtime: towline_engine::Table,
}

pub struct Settings {
    pub listen: Option<String>,
    pub runtime: towline_engine::Settings,
    pub replica_url: Option<String>,
    pub database_url: Option<String>,
    pub lease: Duration,
    pub shutdown_grace: Duration,
    pub github: Site,
    pub github_app: Option<App>,
    /// Takes the place of OpenAI in a sign-in with ChatGPT.
    pub chatgpt_stand_in: Option<Url>,
    pub ready_wait: Duration,
    pub idle_park: Duration,
    pub max_sandboxes: usize,
    /// What one agent's checkpoints may add to the content store, before old ones are thinned.
    pub checkpoint_budget: ByteSize,
    pub content_url: Option<String>,
    /// A command for the shell, which is given each notification on its standard input.
    pub notify: Option<String>,
    pub webhook: Option<Webhook>,
    pub egress: Policy,
    /// The hosts of the entries that `egress` admits.
    pub admitted_hosts: Vec<String>,
    lend: Vec<PathBuf>,
    withhold: Vec<PathBuf>,
    pub shells: Shells,
}

/// The process's environment.
struct Environment;

impl Environment {
    fn get(&self, name: &str) -> Option<String> {
        Some(std::env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty())
    }

    fn all(&self) -> impl Iterator<Item = (String, String)> {
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
    }

    fn list(&self, name: &str, separator: char, otherwise: Vec<String>) -> Vec<String> {
        let items = self.get(name).map_or(otherwise, |list| list.split(separator).map(str::to_owned).collect());
        items.iter().map(|item| item.trim().to_owned()).filter(|item| !item.is_empty()).collect()
    }

    fn parse<T, E: std::fmt::Display>(
        &self,
        name: &str,
        from_file: Option<String>,
        default: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<T, String> {
        let text = self.get(name).or(from_file).unwrap_or_else(|| default.to_owned());
        parse(text.trim()).map_err(|error| {
            let key = name.trim_start_matches("TOWLINE_").to_lowercase();
            format!("{name} ({key} in {FILE}) is {text:?}: {error}; give a value such as {default}")
        })
    }

    fn folders(&self, name: &str, from_file: Vec<String>) -> Vec<PathBuf> {
        let home = |folder: &str| Some(PathBuf::from(self.get("HOME")?).join(folder.strip_prefix("~/")?));
        self.list(name, ':', from_file).iter().map(|folder| home(folder).unwrap_or_else(|| folder.into())).collect()
    }
}

/// Long enough to mean "never", and short enough to add to any instant.
const DURATION_MAX: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

fn duration(text: &str) -> Result<Duration, humantime::DurationError> {
    humantime::parse_duration(text).map(|duration| duration.min(DURATION_MAX))
}

fn base_url(text: &str) -> Result<String, url::ParseError> {
    Url::parse(text).map(|url| url.as_str().trim_end_matches('/').to_owned())
}

fn lease(text: &str) -> Result<Duration, String> {
    let lease = duration(text).map_err(|error| error.to_string())?;
    let allowed = Duration::from_secs(1)..=Duration::from_secs(3600);
    allowed.contains(&lease).then_some(lease).ok_or_else(|| "a lease lasts from a second to an hour".into())
}

fn replica_url(text: &str) -> Result<String, String> {
    let bad =
        || format!("TOWLINE_REPLICA_URL (replica_url in {FILE}) is {text:?}: give one such as http://10.0.0.5:7477");
    base_url(text).ok().filter(|url| url.starts_with("http://")).ok_or_else(bad)
}

fn added_models(variable: Option<String>, file: &toml::Table) -> Result<AddedModels, String> {
    let json = variable.unwrap_or_else(|| serde_json::to_string(file).expect("a table's keys are text"));
    json.parse().map_err(|error| format!("in TOWLINE_MODELS ([models.\"ID\"] in {FILE}), {error}"))
}

fn stand_in(text: &str) -> Result<Url, &'static str> {
    let is_local = |url: &Url| url.scheme() == "http" && towline_http::is_loopback(url);
    Url::parse(text).ok().filter(is_local).ok_or("TOWLINE_TEST_CHATGPT_URL must be an http address on loopback")
}

/// `key` is PEM text, or the path of a file that holds it, from the data folder if it is relative.
fn github_app(folder: &DataFolder, id: Option<String>, key: Option<String>) -> Result<Option<App>, String> {
    let (id, key) = match (id, key) {
        (None, None) => return Ok(None),
        (Some(id), Some(key)) => (id, key),
        _ => return Err("a GitHub App needs both TOWLINE_GITHUB_APP_ID and TOWLINE_GITHUB_APP_KEY".into()),
    };
    let unreadable = |error| format!("TOWLINE_GITHUB_APP_KEY is neither PEM text nor a file that can be read: {error}");
    let pem = if key.contains("-----BEGIN") {
        key
    } else {
        std::fs::read_to_string(folder.path().join(key)).map_err(unreadable)?
    };
    App::new(&id, &pem).map(Some)
}

impl Settings {
    /// `shells` is given what the file says of models.
    fn read(folder: &DataFolder, shells: impl FnOnce(Providers) -> Shells) -> Result<Self, String> {
        let variables = Environment;
        let text = folder.read(FILE).map_err(|error| error.to_string())?.unwrap_or_default();
        // The parser's own display would quote the line, which may hold a key.
        let file: File = toml::from_str(&text).map_err(|error| {
            let line = text[..error.span().map_or(0, |span| span.start)].matches('\n').count() + 1;
            format!("{}, line {line}: {}", folder.path().join(FILE).display(), error.message())
        })?;
        let max_sandboxes = file.max_sandboxes.map(|count| count.to_string());
        let app_id = file.github_app_id.map(|id| id.as_str().map_or_else(|| id.to_string(), str::to_owned));
        let app_id = variables.get("TOWLINE_GITHUB_APP_ID").or(app_id);
        let admitted = variables.list("TOWLINE_EGRESS_ALLOW", ',', file.egress_allow);
        Ok(Self {
            listen: variables.get("TOWLINE_LISTEN").or(file.listen),
            shells: shells(Providers {
                default_model: variables.get("TOWLINE_MODEL").or(file.model),
                anthropic_api_key: key_or_token(
                    file.anthropic_api_key.as_deref(),
                    file.anthropic_auth_token.as_deref(),
                ),
                anthropic_base_url: file.anthropic_base_url,
                openai_api_key: file.openai_api_key,
                openai_base_url: file.openai_base_url,
                openai_api: file.openai_api,
                named: named_providers::read(file.providers, variables.all())?,
                added_models: added_models(variables.get("TOWLINE_MODELS"), &file.models)?,
                plan: None,
            }),
            runtime: towline_engine::Settings::read(file.runtime, |name| variables.get(name))?,
            replica_url: variables
                .get("TOWLINE_REPLICA_URL")
                .or(file.replica_url)
                .as_deref()
                .map(replica_url)
                .transpose()?,
            database_url: variables.get("TOWLINE_DATABASE_URL").or(file.database_url),
            lease: variables.parse("TOWLINE_LEASE", file.lease, "10s", lease)?,
            shutdown_grace: variables.parse("TOWLINE_SHUTDOWN_GRACE", file.shutdown_grace, "20s", duration)?,
            github: Site::new(
                variables.get("TOWLINE_GITHUB_URL").or(file.github_url).as_deref(),
                variables.get("TOWLINE_GITHUB_API_URL").or(file.github_api_url).as_deref(),
            )?,
            github_app: github_app(folder, app_id, variables.get("TOWLINE_GITHUB_APP_KEY").or(file.github_app_key))?,
            chatgpt_stand_in: variables.get("TOWLINE_TEST_CHATGPT_URL").as_deref().map(stand_in).transpose()?,
            ready_wait: variables.parse("TOWLINE_READY_WAIT", file.ready_wait, "20s", duration)?,
            idle_park: variables.parse("TOWLINE_IDLE_PARK", file.idle_park, "5min", duration)?,
            max_sandboxes: variables.parse("TOWLINE_MAX_SANDBOXES", max_sandboxes, "1024", str::parse)?,
            checkpoint_budget: variables.parse(
                "TOWLINE_CHECKPOINT_BUDGET",
                file.checkpoint_budget,
                "4GiB",
                str::parse,
            )?,
            content_url: variables.get("TOWLINE_CONTENT_URL").or(file.content_url),
            notify: variables.get("TOWLINE_NOTIFY").or(file.notify).filter(|command| !command.trim().is_empty()),
            webhook: Webhook::read(
                variables.get("TOWLINE_WEBHOOK_URL").or(file.webhook_url),
                variables.get("TOWLINE_WEBHOOK_SECRET").or(file.webhook_secret),
            )?,
            egress: Policy::admitting(&admitted)
                .map_err(|error| format!("in TOWLINE_EGRESS_ALLOW (egress_allow in {FILE}), {error}"))?
                .with_upstream(|name| variables.get(name))?,
            admitted_hosts: admitted
                .iter()
                .filter_map(|entry| Some(entry.rsplit_once(':')?.0.to_lowercase()))
                .collect(),
            lend: variables.folders("TOWLINE_LEND", file.lend),
            withhold: variables.folders("TOWLINE_WITHHOLD", file.withhold),
        })
    }

    /// What an agent gets that is started now, from no shell.
    pub fn providers(&self) -> Providers {
        self.shells.providers(&self.shells.for_new_agent(None))
    }

    /// What such an agent of the owner's is lent.
    pub fn lent(&self) -> Result<Lent, towline_runtime::Error> {
        self.lent_with(&self.shells.for_new_agent(None), &[])
    }

    pub fn lent_with(&self, agent: &AgentVariables, more: &[PathBuf]) -> Result<Lent, towline_runtime::Error> {
        let variable = |name: &str| self.variable(name, agent).map(Into::into);
        Lent::toolchains(variable, &[&self.lend, more].concat(), &self.withhold)
    }

    /// For finding programs on the server's machine.
    pub fn variable(&self, name: &str, agent: &AgentVariables) -> Option<String> {
        if is_toolchain(name) { self.shells.variable(name, agent).map(Into::into) } else { Environment.get(name) }
    }
}

pub struct LiveSettings {
    folder: DataFolder,
    loaded: Mutex<(Option<Stamp>, Arc<Settings>)>,
}

type Stamp = (SystemTime, u64);

fn stamp(folder: &DataFolder) -> Option<Stamp> {
    let file = folder.path().join(FILE).metadata().ok()?;
    Some((file.modified().ok()?, file.len()))
}

impl LiveSettings {
    /// `in_background` says that a command started this server, so that its environment is only some shell's.
    pub fn open(folder: &DataFolder, in_background: bool) -> Result<Self, String> {
        let shells = |file| Shells::new(file, read_shared(|name| Environment.get(name)), in_background);
        let loaded = (stamp(folder), Settings::read(folder, shells)?.into());
        Ok(Self { folder: folder.clone(), loaded: loaded.into() })
    }

    /// A file that has been broken since leaves the last good settings in force.
    pub fn current(&self) -> Arc<Settings> {
        let stamp = stamp(&self.folder);
        let (seen, settings) = &mut *self.loaded.lock();
        if std::mem::replace(seen, stamp) != stamp {
            match Settings::read(&self.folder, |file| settings.shells.with_file(file)) {
                Ok(new) => *settings = new.into(),
                Err(error) => tracing::error!("the settings stay as they were: {error}"),
            }
        }
        settings.clone()
    }

    /// For the server's own git and registry clients, when they go where an account has told them to.
    pub async fn local_gateway(&self) -> towline_refusal::Result<LocalProxy> {
        let policy = self.current().egress.clone();
        Gateway::new(move || policy.clone(), Reach::Public, |_| {}).listen().await.map_err(towline_refusal::unavailable)
    }

    /// Returns the keys that are new. It fails while the file is broken, so that the user hears of that.
    pub fn hand_over(&self, values: Values) -> Result<Vec<Key>, String> {
        check_names(&values)?;
        let settings = &mut self.loaded.lock().1;
        let mut new = Settings::read(&self.folder, |file| settings.shells.with_file(file))?;
        let renewed = new.shells.hand_over(values);
        *settings = new.into();
        Ok(renewed)
    }
}
