//! Where an agent's files come from, and whether its account still reaches them.

mod cloning;

use parking_lot::Mutex;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use towline_accounts::{Caller, GitHubTokens, sign_in};
use towline_checkout::{Progress, Remote, RemoteError};
use towline_egress::LocalProxy;
use towline_github::GitHub;
use towline_refusal::{Result, invalid, unavailable};
use towline_settings::{LiveSettings, Settings};
use towline_wire::api::{AgentId, Refusal, Slug};
use url::Url;

pub use self::cloning::Cloning;

const LOCATION_BYTES_MAX: usize = 2048;

/// How long a remote is left alone after it has answered git with 429. Git does not pass `Retry-After` on.
const RATE_LIMIT_PAUSE: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Repository {
    /// `owner/name`.
    GitHub(String),
    Url(String),
    Path(String),
}

impl Repository {
    pub fn parse(text: &str, caller: &Caller, settings: &Settings) -> Result<Self> {
        let text = text.trim();
        if text.len() > LOCATION_BYTES_MAX || text.contains(char::is_control) {
            return Err(invalid(format!("a repository is one line of at most {LOCATION_BYTES_MAX} bytes")));
        }
        if text.starts_with('/') {
            caller.require_owner("start from a path on the server")?;
            return Ok(Self::Path(text.into()));
        }
        let url = Url::parse(text).ok();
        // A link copied from GitHub means the same as its short form, and so gets the account's token.
        let linked = url.as_ref().and_then(|url| url.as_str().strip_prefix(&settings.github.url)?.strip_prefix('/'));
        let name = linked.unwrap_or(text).trim_end_matches('/');
        let name = name.strip_suffix(".git").unwrap_or(name);
        let is_name = |part: &str| {
            !matches!(part, "" | "." | "..")
                && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        };
        if name.split_once('/').is_some_and(|(owner, name)| is_name(owner) && is_name(name)) {
            return Ok(Self::GitHub(name.into()));
        }
        match url {
            Some(url) if !url.username().is_empty() || url.password().is_some() => {
                Err(invalid("leave the user and password out of the repository's URL, which is stored and shown"))
            }
            Some(url) if url.scheme() == "https" => Ok(Self::Url(url.into())),
            _ => Err(invalid("a repository is owner/name on GitHub, an https:// URL, or an absolute path")),
        }
    }

    pub fn as_str(&self) -> &str {
        let (Self::GitHub(text) | Self::Url(text) | Self::Path(text)) = self;
        text
    }

    fn not_reachable(&self, cause: impl std::fmt::Display) -> Refusal {
        Slug::RepositoryNotReachable.because(format!("cannot reach {}: {cause}", self.as_str()))
    }

    fn refusal(&self, remote: &Remote, error: RemoteError) -> Refusal {
        match error {
            RemoteError::Denied(_) if matches!(self, Self::GitHub(_)) && remote.token.is_none() => {
                sign_in(&format!("{} is private, or does not exist", self.as_str()))
            }
            RemoteError::Denied(cause) => self.not_reachable(cause),
            RemoteError::NoSuchRef(_) => invalid(error),
            RemoteError::Unavailable(_) => unavailable(error),
            RemoteError::RateLimited(_) => rate_limited(self, RATE_LIMIT_PAUSE),
        }
    }
}

fn paused(message: impl std::fmt::Display, wait: Duration) -> Refusal {
    Refusal { retry_after: Some(wait.as_secs()), ..Slug::Unavailable.because(message) }
}

fn rate_limited(repository: &Repository, left: Duration) -> Refusal {
    let seconds = left.as_secs_f64().ceil() as u64;
    let message = format!("the rate limit of {}'s host is reached: try again in {seconds}s", repository.as_str());
    paused(message, Duration::from_secs(seconds))
}

pub(crate) fn github_refusal(error: towline_github::Error) -> Refusal {
    match error {
        towline_github::Error::SignInRequired(cause) => Slug::GithubSignInRequired.because(cause),
        towline_github::Error::NotReachable(cause) => Slug::RepositoryNotReachable.because(cause),
        towline_github::Error::Invalid(cause) => invalid(cause),
        towline_github::Error::Unavailable(cause) => unavailable(cause),
        towline_github::Error::Paused { wait, .. } => paused(error, wait),
    }
}

pub struct Repositories {
    pub(crate) github: GitHub,
    pub(crate) settings: Arc<LiveSettings>,
    tokens: GitHubTokens,
    scratch: PathBuf,
    /// The end of each pause, by the remote's location.
    pauses: Mutex<HashMap<String, Instant>>,
    clones: Mutex<HashMap<AgentId, Weak<Progress>>>,
}

impl Repositories {
    pub fn new(tokens: GitHubTokens, settings: Arc<LiveSettings>, scratch: &Path) -> Arc<Self> {
        Arc::new(Self {
            github: GitHub::default(),
            tokens,
            settings,
            scratch: scratch.into(),
            pauses: Mutex::default(),
            clones: Mutex::default(),
        })
    }

    pub async fn set_github_token(&self, caller: &Caller, token: &str) -> Result<()> {
        self.tokens.set(caller.id, &self.settings.current().github, token).await
    }

    /// Refuses a repository that the account cannot reach. For one on GitHub, says why it could not push, if that shows.
    pub async fn check(&self, caller: &Caller, repository: &Repository) -> Result<Option<String>> {
        let (remote, _gateway) = self.remote(caller, repository).await?;
        if let Some(token) = remote.token {
            let is_read_only = self.look_up(caller, repository.as_str(), token).await?.is_read_only;
            return Ok(is_read_only.then(|| format!("the account may only read {}", repository.as_str())));
        }
        if let Some(left) = self.pause_left(&remote.location) {
            return Err(rate_limited(repository, left));
        }
        let checked = remote.check().await;
        if matches!(checked, Err(RemoteError::RateLimited(_))) {
            self.pauses.lock().insert(remote.location.clone(), Instant::now() + RATE_LIMIT_PAUSE);
        }
        checked.map_err(|error| repository.refusal(&remote, error))?;
        Ok(matches!(repository, Repository::GitHub(_)).then(|| sign_in("a push needs a sign-in").message))
    }

    fn pause_left(&self, location: &str) -> Option<Duration> {
        let now = Instant::now();
        let mut pauses = self.pauses.lock();
        pauses.retain(|_, end| *end > now);
        pauses.get(location).map(|end| *end - now)
    }

    /// GitHub may have revoked a token of the App early. It is then forgotten, and a new one gets a try.
    pub async fn look_up(&self, caller: &Caller, name: &str, token: String) -> Result<towline_github::Repository> {
        let site = &self.settings.current().github;
        let found = self.github.repository(site, &token, name).await;
        if matches!(found, Err(towline_github::Error::SignInRequired(_)))
            && let Some(renewed) = self.token(caller, name).await?.filter(|renewed| *renewed != token)
        {
            return self.github.repository(site, &renewed, name).await.map_err(github_refusal);
        }
        found.map_err(github_refusal)
    }

    /// The account's own token, or else the App's. It is looked up at each use, so that a renewed one serves the next.
    pub async fn token(&self, caller: &Caller, name: &str) -> Result<Option<String>> {
        let settings = self.settings.current();
        let own = self.tokens.get(caller.id, &settings.github).await?;
        let Some(app) = settings.github_app.as_ref().filter(|_| own.is_none() && caller.may_use_app_for(name)) else {
            return Ok(own);
        };
        match self.github.app_token(&settings.github, app, name).await {
            // The App is not installed there, and the repository may still be public.
            Err(towline_github::Error::NotReachable(_)) => Ok(None),
            token => token.map(Some).map_err(github_refusal),
        }
    }

    /// An address that an account chose is reached through a gateway, which lasts as long as the second value.
    pub(crate) async fn remote(
        &self,
        caller: &Caller,
        repository: &Repository,
    ) -> Result<(Remote, Option<LocalProxy>)> {
        let mut remote = Remote { location: repository.as_str().into(), ..Remote::default() };
        let mut gateway = None;
        match repository {
            Repository::Path(_) => {}
            Repository::GitHub(name) => {
                remote.location = format!("{}/{name}.git", self.settings.current().github.url);
                remote.token = self.token(caller, name).await?;
            }
            Repository::Url(_) => remote.proxy = Some(gateway.insert(self.settings.local_gateway().await?).url()),
        }
        Ok((remote, gateway))
    }
}
