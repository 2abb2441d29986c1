//! An App's installation tokens: one for each repository, kept while it has long to live.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use reqwest::Method;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::sync::OnceCell;

use crate::rest::Rest;
use crate::{App, Error, GitHub, Site};

/// A token lives an hour. One with less than this left is replaced, so that it cannot expire during a clone or push.
const LIFE_LEFT_MIN: Duration = Duration::from_secs(20 * 60);

/// A token gets those of these permissions that the installation has, and no others.
const PERMISSIONS: [&str; 3] = ["contents", "pull_requests", "workflows"];

/// Tokens by API address, App and repository. Concurrent callers share one cell, so only one token is requested.
#[derive(Default)]
pub(crate) struct Tokens(Mutex<TokenCells>);

type TokenCells = HashMap<[String; 3], Arc<OnceCell<Token>>>;

struct Token {
    secret: String,
    /// By the wall clock, which runs on while a laptop sleeps.
    expires: SystemTime,
}

#[derive(Deserialize)]
struct Installation {
    id: u64,
    #[serde(default)]
    permissions: Map<String, Value>,
}

#[derive(Deserialize)]
struct Issued {
    token: String,
    expires_at: String,
}

impl Tokens {
    fn cells(&self) -> MutexGuard<'_, TokenCells> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn cell(&self, key: [String; 3]) -> Arc<OnceCell<Token>> {
        let mut cells = self.cells();
        let needed_until = SystemTime::now() + LIFE_LEFT_MIN;
        cells.retain(|_, cell| cell.get().map_or(Arc::strong_count(cell) > 1, |token| token.expires > needed_until));
        cells.entry(key).or_default().clone()
    }

    /// GitHub has refused this token. If it is an App's, the next use gets a new one.
    pub fn forget(&self, refused: Option<&str>) {
        self.cells().retain(|_, cell| cell.get().is_none_or(|token| Some(&*token.secret) != refused));
    }
}

impl GitHub {
    /// A token for this repository alone. `NotReachable` means that the App is not installed on it.
    pub async fn app_token(&self, site: &Site, app: &App, repository: &str) -> Result<String, Error> {
        let cell = self.tokens.cell([site.api_url.clone(), app.id.clone(), repository.to_lowercase()]);
        match cell.get_or_try_init(|| self.issue(site, app, repository)).await {
            Ok(token) => Ok(token.secret.clone()),
            Err(Error::SignInRequired(_)) => Err(Error::sign_in(
                "GitHub refuses the App; the operator can check TOWLINE_GITHUB_APP_ID, TOWLINE_GITHUB_APP_KEY and \
                 the server's clock. Until then",
            )),
            Err(Error::NotReachable(_) | Error::Invalid(_)) => {
                Err(Error::NotReachable(format!("the GitHub App is not installed on {repository}, or is suspended")))
            }
            Err(error) => Err(error),
        }
    }

    async fn issue(&self, site: &Site, app: &App, repository: &str) -> Result<Token, Error> {
        let jwt = app.jwt()?;
        let rest = Rest::new(self, site, Some(&jwt), repository).for_app(&app.id);
        let Installation { id, mut permissions } =
            rest.call(Method::GET, &format!("/repos/{repository}/installation"), None).await?;
        // Asking for more than the installation has would fail, and a read-only App can still clone.
        permissions.retain(|name, _| PERMISSIONS.contains(&name.as_str()));
        permissions.insert("metadata".into(), "read".into());
        let scope = json!({"repositories": [repository.rsplit('/').next()], "permissions": permissions});
        let path = format!("/app/installations/{id}/access_tokens");
        let Issued { token, expires_at } = rest.call(Method::POST, &path, Some(scope)).await?;
        let expires = humantime::parse_rfc3339_weak(&expires_at)
            .map_err(|error| Error::Unavailable(format!("GitHub gave a token with no readable end: {error}")))?;
        Ok(Token { secret: token, expires })
    }
}
