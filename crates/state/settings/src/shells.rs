//! Which address, key and toolchains an agent works with, when shells with different ones share a server.
//!
//! - An agent keeps the addresses and the toolchains of the shell that started it.
//! - A key is bound to the address that it was given with, and is sent nowhere else.
//! - A newer key for an address replaces the older one for every agent at that address.

use std::collections::BTreeMap;

use towline_model::{Api, CLAUDE_SUBSCRIPTION_PREFIX, Providers};

use crate::named_providers::bearer;

const AUTH_TOKEN: &str = "ANTHROPIC_AUTH_TOKEN";
const OPENAI_API: &str = "TOWLINE_OPENAI_API";

/// What the owner's shell may hand to a running server, in groups that only make sense together.
pub const SHARED_VARIABLES: [&[&str]; 3] = [
    &["ANTHROPIC_API_KEY", AUTH_TOKEN, "ANTHROPIC_BASE_URL"],
    &["OPENAI_API_KEY", "OPENAI_BASE_URL", OPENAI_API],
    TOOLCHAIN_VARIABLES,
];

/// These decide which toolchains are lent.
pub const TOOLCHAIN_VARIABLES: &[&str] = &[
    "PATH",
    "CARGO_HOME",
    "RUSTUP_HOME",
    "PYENV_ROOT",
    "RBENV_ROOT",
    "NVM_DIR",
    "GOPATH",
    "GOMODCACHE",
    "UV_PYTHON_INSTALL_DIR",
    "MISE_DATA_DIR",
];

/// The addresses whose newest keys are remembered. Agents at others go on with the keys that they have.
const ADDRESSES_MAX: usize = 64;

/// Values by the names of their variables. An empty value says that the variable is unset.
pub type Values = BTreeMap<String, String>;

#[derive(Clone, PartialEq)]
pub struct Key {
    /// As [`Api::address`] gives it.
    pub address: String,
    /// Empty if a shell named the address and no key.
    pub secret: String,
}

/// What one agent keeps of the shared variables.
#[derive(Clone, Default)]
pub struct AgentVariables {
    /// The addresses, format and toolchain variables that a shell gave it.
    pub own: Values,
    /// Those of the server that a person ran, when it started. The agent follows such a server's later changes. These
    /// stand in only on a background server, whose environment is that of whichever shell happened to start it.
    pub inherited: Values,
    /// The keys that a shell gave it.
    pub keys: Vec<Key>,
}

/// Every source of the shared variables.
#[derive(Clone, Default)]
pub struct Shells {
    file: Providers,
    /// The process's. A background server has none: its first shell counts as a hand-over.
    environment: Option<Values>,
    /// The newest that any shell has handed over, for agents that are started with none.
    newest: Values,
    /// The newest key for each address, newest first.
    keys: Vec<Key>,
}

fn given<'a>(values: &'a Values, name: &str) -> Option<&'a str> {
    values.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
}

pub fn is_toolchain(name: &str) -> bool {
    TOOLCHAIN_VARIABLES.contains(&name)
}

fn only(values: &Values, wanted: impl Fn(&str) -> bool) -> Values {
    values.iter().filter(|(name, _)| wanted(name)).map(|(name, value)| (name.clone(), value.clone())).collect()
}

fn without_keys(values: &Values) -> Values {
    let mut values = only(values, |name| name != AUTH_TOKEN && Api::ALL.iter().all(|api| api.key_setting() != name));
    // An address that comes with no format must not get that of an earlier one.
    if values.contains_key(Api::OpenAi.url_setting()) {
        values.entry(OPENAI_API.into()).or_default();
    }
    values
}

/// The key, or else the bearer token. Of a Claude subscription's token, which may not be stored, only the start is kept,
/// so that a call can say why it is refused.
pub(crate) fn key_or_token(key: Option<&str>, token: Option<&str>) -> Option<String> {
    let [key, token] = [key, token].map(|secret| secret.map(str::trim).filter(|secret| !secret.is_empty()));
    let mut secret = key.map(str::to_owned).or(token.map(bearer))?;
    if let Some(start) = secret.find(CLAUDE_SUBSCRIPTION_PREFIX) {
        secret.truncate(start + CLAUDE_SUBSCRIPTION_PREFIX.len());
    }
    Some(secret)
}

/// `None` if `values` say nothing of it, and empty if they say that there is none.
fn secret(api: Api, values: &Values) -> Option<String> {
    let key = values.get(api.key_setting()).map(String::as_str);
    let token = values.get(AUTH_TOKEN).map(String::as_str).filter(|_| api == Api::Anthropic);
    key.or(token).map(|_| key_or_token(key, token).unwrap_or_default())
}

pub fn check_names(values: &Values) -> Result<(), String> {
    let known = SHARED_VARIABLES.concat();
    match values.keys().find(|name| !known.contains(&name.as_str())) {
        Some(name) => Err(format!("{name:?} cannot be set on a running server; these can: {}", known.join(", "))),
        None => Ok(()),
    }
}

/// Every shared variable, as `variable` gives it.
pub fn read_shared(variable: impl Fn(&str) -> Option<String>) -> Values {
    SHARED_VARIABLES.concat().into_iter().map(|name| (name.into(), variable(name).unwrap_or_default())).collect()
}

impl Shells {
    pub fn new(file: Providers, mut environment: Values, in_background: bool) -> Self {
        if !in_background {
            let key = secret(Api::Anthropic, &environment).unwrap_or_default();
            environment.insert(Api::Anthropic.key_setting().into(), key);
            return Self { file, environment: Some(environment), ..Self::default() };
        }
        let mut shells = Self { file, ..Self::default() };
        shells.hand_over(environment);
        shells
    }

    pub fn with_file(&self, file: Providers) -> Self {
        Self { file, ..self.clone() }
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.keys.iter().filter(|key| !key.secret.is_empty())
    }

    /// Returns the keys that are new.
    pub fn hand_over(&mut self, values: Values) -> Vec<Key> {
        self.newest.extend(without_keys(&values));
        let keys = self.bind_keys(&values, &AgentVariables { own: self.newest.clone(), ..AgentVariables::default() });
        let renewed = keys.iter().filter(|key| !key.secret.is_empty() && !self.keys.contains(key)).cloned().collect();
        self.keys.retain(|known| keys.iter().all(|key| key.address != known.address));
        self.keys.splice(..0, keys);
        self.keys.truncate(ADDRESSES_MAX);
        renewed
    }

    /// The keys among `values`, each bound to the address that came with it, which `agent` has.
    fn bind_keys(&self, values: &Values, agent: &AgentVariables) -> Vec<Key> {
        let bind = |api: Api| {
            let secret = secret(api, values)?;
            // An address in the file that has its own key beside it is not what a shell's lone key is for.
            let file_url = self.file.base_url(api).filter(|_| self.file.key(api).is_none());
            Some(Key { address: api.address(self.variable(api.url_setting(), agent).or(file_url)), secret })
        };
        Api::ALL.into_iter().filter_map(bind).collect()
    }

    /// What an agent gets that is started from `shell`, or from none.
    pub fn for_new_agent(&self, shell: Option<&Values>) -> AgentVariables {
        let names_provider =
            |shell: &Values| shell.keys().any(|name| !is_toolchain(name) && given(shell, name).is_some());
        let file_has_provider = Api::ALL.iter().any(|&api| self.file.key(api).or(self.file.base_url(api)).is_some());
        let inherited = self.environment.as_ref().map(without_keys).unwrap_or_default();
        let mut agent = AgentVariables { own: self.newest.clone(), inherited, keys: Vec::new() };
        // Another shell's provider is used only if neither this shell nor the file has one.
        if let Some(shell) = shell.filter(|shell| names_provider(shell) || file_has_provider) {
            agent.own.retain(|name, _| is_toolchain(name));
            if self.environment.is_none() {
                agent.own.extend(Api::ALL.map(|api| (api.url_setting().into(), String::new())));
            }
            agent.own.extend(without_keys(shell));
            agent.keys = self.bind_keys(shell, &agent);
        } else {
            agent.own.extend(shell.map(|shell| only(shell, is_toolchain)).unwrap_or_default());
            agent.keys = self.keys.clone();
        }
        let addresses = Api::ALL.map(|api| self.address(api, &agent));
        agent.keys.retain(|key| !key.secret.is_empty() && addresses.contains(&key.address));
        agent
    }

    /// An address or a toolchain variable, as the agent has it.
    pub fn variable<'a>(&'a self, name: &str, agent: &'a AgentVariables) -> Option<&'a str> {
        let servers = self.environment.as_ref().unwrap_or(&agent.inherited);
        given(if agent.own.contains_key(name) { &agent.own } else { servers }, name)
    }

    fn base_url<'a>(&'a self, api: Api, agent: &'a AgentVariables) -> Option<&'a str> {
        self.variable(api.url_setting(), agent).or(self.file.base_url(api))
    }

    pub fn address(&self, api: Api, agent: &AgentVariables) -> String {
        api.address(self.base_url(api, agent))
    }

    fn key<'a>(&'a self, api: Api, agent: &'a AgentVariables) -> Option<&'a str> {
        let address = self.address(api, agent);
        let find = |keys: &'a [Key]| keys.iter().find(|key| key.address == address).map(|key| key.secret.as_str());
        let of_the_environment = self.environment.as_ref().and_then(|environment| {
            let its_url = given(environment, api.url_setting()).or(self.file.base_url(api));
            given(environment, api.key_setting()).filter(|_| api.address(its_url) == address)
        });
        let of_the_file = self.file.key(api).filter(|_| api.address(self.file.base_url(api)) == address);
        let older = find(&agent.keys).or(of_the_file);
        // A provider that the agent's shell did not have is not opened to it by another shell.
        let lacks_provider = agent.own.contains_key(api.url_setting())
            && older.or(of_the_environment).or(self.base_url(api, agent)).is_none();
        let newest = find(&self.keys).filter(|_| !lacks_provider).or(of_the_environment);
        newest.filter(|secret| !secret.is_empty()).or(older)
    }

    /// Like a key, a format holds only for the address that it was given with.
    fn openai_api<'a>(&'a self, agent: &'a AgentVariables) -> Option<&'a str> {
        let api = Api::OpenAi;
        let address = self.address(api, agent);
        let file_url = self.file.base_url(api);
        let of = |values: &'a Values| {
            given(values, OPENAI_API).filter(|_| api.address(given(values, api.url_setting()).or(file_url)) == address)
        };
        let servers = self.environment.as_ref().unwrap_or(&agent.inherited);
        let of_the_file = self.file.openai_api.as_deref().filter(|_| api.address(file_url) == address);
        given(&agent.own, OPENAI_API).or_else(|| of(servers)).or(of_the_file)
    }

    pub fn providers(&self, agent: &AgentVariables) -> Providers {
        let mut providers = Providers { openai_api: self.openai_api(agent).map(Into::into), ..self.file.clone() };
        for api in Api::ALL {
            providers.set(api, self.base_url(api, agent).map(Into::into), self.key(api, agent).map(Into::into));
        }
        providers
    }
}

#[cfg(test)]
mod tests;
