//! Where an agent's files come from, and whether its account still reaches them.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use reqwest::StatusCode;
use serde::{Deserialize, Serialize};
use towline_checkout::{Checkout, Remote, RemoteError};
use towline_egress::{Gateway, LocalProxy, Reach};
use towline_store::Store;
use towline_wire::api::{AccountId, Refusal, Slug};
use url::Url;

use crate::charter::invalid;
use crate::{Caller, LiveSettings, Result, Settings, unavailable};

const LOCATION_BYTES_MAX: usize = 2048;
const GITHUB_WAIT_MAX: Duration = Duration::from_secs(15);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Repository {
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
        let linked = url.as_ref().and_then(|url| url.as_str().strip_prefix(&settings.github_url)?.strip_prefix('/'));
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
        }
    }
}

fn sign_in(cause: &str) -> Refusal {
    Slug::GithubSignInRequired.because(format!("{cause}: give a GitHub token with `towline account github`"))
}

pub(crate) struct Repositories {
    store: Store,
    settings: Arc<LiveSettings>,
    scratch: PathBuf,
    /// Made at its first use, as it reads the system's certificates.
    http: OnceLock<reqwest::Result<reqwest::Client>>,
    proxy: tokio::sync::OnceCell<LocalProxy>,
}

impl Repositories {
    pub fn new(store: Store, settings: Arc<LiveSettings>, scratch: &Path) -> Self {
        Self { store, settings, scratch: scratch.into(), http: OnceLock::new(), proxy: Default::default() }
    }

    pub async fn check(&self, account: AccountId, repository: &Repository) -> Result<()> {
        let remote = self.remote(account, repository).await?;
        match &remote.token {
            Some(token) => self.ask_github(repository, token).await,
            None => remote.check().await.map_err(|error| repository.refusal(&remote, error)),
        }
    }

    pub async fn fetch(
        &self,
        account: AccountId,
        repository: &Repository,
        reference: Option<&str>,
    ) -> Result<Checkout> {
        let remote = self.remote(account, repository).await?;
        remote.fetch(reference, &self.scratch).await.map_err(|error| repository.refusal(&remote, error))
    }

    /// The token is looked up at each use, so that a renewed one serves the next.
    async fn remote(&self, account: AccountId, repository: &Repository) -> Result<Remote> {
        let settings = self.settings.current();
        let mut remote = Remote { location: repository.as_str().into(), token: None, proxy: None };
        match repository {
            Repository::Path(_) => {}
            Repository::GitHub(name) => {
                remote.location = format!("{}/{name}.git", settings.github_url);
                remote.token = self.store.github_token(account).await.map_err(unavailable)?;
            }
            Repository::Url(_) => {
                let settings = self.settings.clone();
                let gateway = Gateway::new(move || settings.current().egress.clone(), Reach::Public, |_| {});
                remote.proxy = Some(self.proxy.get_or_try_init(|| gateway.listen()).await.map_err(unavailable)?.url());
            }
        }
        Ok(remote)
    }

    async fn ask_github(&self, repository: &Repository, token: &str) -> Result<()> {
        let http = self.http.get_or_init(|| towline_model::http_client().timeout(GITHUB_WAIT_MAX).build());
        let url = format!("{}/repos/{}", self.settings.current().github_api_url, repository.as_str());
        let request = http.as_ref().map_err(unavailable)?.get(url).bearer_auth(token);
        let silent = |error| unavailable(format!("GitHub did not answer ({error})"));
        let response = request.header("accept", "application/vnd.github+json").send().await.map_err(silent)?;
        let (status, headers) = (response.status(), response.headers());
        let limited =
            headers.contains_key("retry-after") || headers.get("x-ratelimit-remaining").is_some_and(|left| left == "0");
        // Read to its end, so that the connection serves the next check. A secondary rate limit may show only here.
        let limited = response.text().await.map_err(silent)?.contains("rate limit") || limited;
        match status {
            _ if status.is_success() => Ok(()),
            StatusCode::UNAUTHORIZED => Err(sign_in("GitHub refuses the account's token")),
            StatusCode::FORBIDDEN if limited => Err(unavailable("GitHub's rate limit is reached")),
            StatusCode::FORBIDDEN | StatusCode::NOT_FOUND | StatusCode::UNAVAILABLE_FOR_LEGAL_REASONS => {
                Err(repository.not_reachable("check its name, and that the account's GitHub token has access to it"))
            }
            _ => Err(unavailable(format!("GitHub answered {status}"))),
        }
    }
}
