//! The requests to OpenAI that a sign-in needs.

use std::time::Duration;

use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, RequestBuilder, redirect};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::OnceCell;
use towline_store::now_millis;
use url::{Url, form_urlencoded};

use super::record::Session;

const ISSUER: &str = "https://auth.openai.com";

/// The API that tokens are asked for.
pub(super) const RESOURCE: &str = "https://api.openai.com/v1";

/// Lets a token spend the plan. The user may sign in and withhold it.
const PLAN_SCOPE: &str = "chatgpt.tokens.use.direct";

pub(super) const ANSWER_WAIT_MAX: Duration = Duration::from_secs(20);

/// The list of models is the longest answer, and may hold a prompt for each.
const ANSWER_BYTES_MAX: usize = 8 << 20;
const CODE_CHARS_MAX: usize = 64;

const REVOKE_TRIES: u32 = 2;
const REVOKE_PAUSE: Duration = Duration::from_millis(500);

/// It holds none of the answer's text but its code, since that text could quote a token.
#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("OpenAI answered {status} {code}")]
    Refused { status: u16, code: String },
    #[error("{0}")]
    Failed(String),
}

/// An answer of the token endpoint.
#[derive(Deserialize)]
pub(super) struct Tokens {
    pub id_token: Option<String>,
    access_token: Option<String>,
    refresh_token: Option<String>,
    expires_in: Option<u32>,
    /// Left out if it is what was asked for.
    scope: Option<String>,
}

impl Tokens {
    pub fn may_use_plan(&self) -> bool {
        self.scope.as_ref().is_none_or(|scope| scope.split(' ').any(|scope| scope == PLAN_SCOPE))
    }

    pub fn session(&self, client_id: &str) -> Option<Session> {
        Some(Session {
            client_id: client_id.into(),
            access_token: self.access_token.clone()?,
            expires_at: now_millis() + u64::from(self.expires_in?) * 1000,
            refresh_token: self.refresh_token.clone()?,
            renewing_until: 0,
        })
    }
}

pub(super) struct OpenAi {
    pub issuer: String,
    pub api: Url,
    client: OnceCell<Client>,
}

impl OpenAi {
    pub fn new(stand_in: Option<&Url>) -> Self {
        let origin = stand_in.map(|url| url.origin().ascii_serialization());
        let api = origin.as_ref().map_or(RESOURCE.into(), |origin| format!("{origin}/v1"));
        let api = Url::parse(&api).expect("an origin and a path are a URL");
        Self { issuer: origin.unwrap_or(ISSUER.into()), api, client: OnceCell::new() }
    }

    pub fn authorization_url(&self, query: &[(&str, &str)]) -> String {
        format!("{}/api/accounts/authorize?{}", self.issuer, encode(query))
    }

    /// `grant` is a code or a refresh token, with what goes with it.
    pub async fn tokens(&self, client_id: &str, grant: &[(&str, &str)]) -> Result<Tokens, Error> {
        let form = [grant, &[("client_id", client_id), ("resource", RESOURCE)]].concat();
        let answer = self.post(&format!("{}/api/accounts/oauth/token", self.issuer), &form).await?;
        serde_json::from_value(answer).map_err(|_| Error::Failed("OpenAI's answer holds no tokens".into()))
    }

    /// The keys with which ID tokens are signed.
    pub async fn keys(&self) -> Result<Value, Error> {
        self.well_known("jwks.json").await
    }

    /// The names of those that are meant to be offered.
    pub async fn models(&self, access_token: &str) -> Result<Vec<String>, Error> {
        let answer = send(self.client().await?.get(format!("{}/models", self.api)).bearer_auth(access_token)).await?;
        let models = answer["models"].as_array().ok_or_else(|| Error::Failed("OpenAI listed no models".into()))?;
        let listed = models.iter().filter(|model| model["visibility"] == "list");
        Ok(listed.filter_map(|model| model["slug"].as_str()).map(Into::into).collect())
    }

    /// Says whether OpenAI confirmed it.
    pub async fn revoke(&self, session: &Session) -> bool {
        for tried in 0..REVOKE_TRIES {
            tokio::time::sleep(REVOKE_PAUSE * tried).await;
            match self.try_to_revoke(session).await {
                Ok(()) => return true,
                Err(error) => tracing::warn!("a ChatGPT sign-in was not revoked: {error}"),
            }
        }
        false
    }

    async fn try_to_revoke(&self, session: &Session) -> Result<(), Error> {
        let configuration = self.well_known("openid-configuration").await?;
        let is_issuers = |url: &&str| url.starts_with(&format!("{}/", self.issuer));
        let url = configuration["revocation_endpoint"].as_str().filter(is_issuers);
        let url = url.ok_or_else(|| Error::Failed("OpenAI names no address of its own for that".into()))?;
        let token = session.refresh_token.as_str();
        let form = [("token", token), ("token_type_hint", "refresh_token"), ("client_id", &session.client_id)];
        self.post(url, &form).await.map(drop)
    }

    async fn well_known(&self, name: &str) -> Result<Value, Error> {
        send(self.client().await?.get(format!("{}/.well-known/{name}", self.issuer))).await
    }

    async fn post(&self, url: &str, form: &[(&str, &str)]) -> Result<Value, Error> {
        let request = self.client().await?.post(url).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        send(request.body(encode(form))).await
    }

    /// It is made at first use, since that reads the system's certificates.
    async fn client(&self) -> Result<&Client, Error> {
        let build = || async {
            let builder = towline_http::client_for(&self.api).redirect(redirect::Policy::none());
            let builder = if self.api.scheme() == "https" { builder } else { builder.tls_certs_only([]) };
            let built = tokio::task::spawn_blocking(|| builder.timeout(ANSWER_WAIT_MAX).build()).await;
            built.map_err(|error| Error::Failed(error.to_string()))?.map_err(unreachable)
        };
        self.client.get_or_try_init(build).await
    }
}

fn encode(pairs: &[(&str, &str)]) -> String {
    form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
}

fn unreachable(error: reqwest::Error) -> Error {
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |&error| error.source());
    Error::Failed(format!("OpenAI cannot be reached: {}", causes.last().unwrap_or(&error)))
}

/// A body that is not JSON is null.
async fn send(request: RequestBuilder) -> Result<Value, Error> {
    let mut response = request.send().await.map_err(unreachable)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
        body.extend(chunk);
        if body.len() > ANSWER_BYTES_MAX {
            return Err(Error::Failed(format!("OpenAI's answer is longer than {} MiB", ANSWER_BYTES_MAX >> 20)));
        }
    }
    let body: Value = serde_json::from_slice(&body).unwrap_or_default();
    if response.status().is_success() {
        return Ok(body);
    }
    let code = body["error"].as_str().or(body["error"]["code"].as_str()).unwrap_or_default();
    Err(Error::Refused { status: response.status().as_u16(), code: printable(code).into() })
}

/// An OAuth error's code, if it looks like one.
pub(super) fn printable(code: &str) -> &str {
    let is_code = code.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if is_code && (1..=CODE_CHARS_MAX).contains(&code.len()) { code } else { "with no code" }
}
