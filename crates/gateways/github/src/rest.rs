//! One call to the REST API, and what its refusals mean.

use reqwest::header::{ACCEPT, ETAG, IF_NONE_MATCH};
use reqwest::{Method, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::clients::{Kind, quote, read};
use crate::etags::CachedResponse;
use crate::limits::Key;
use crate::{Error, GitHub, Site};

/// A page of pull requests, each with the longest body, is about a third of this.
const ANSWER_BYTES_MAX: usize = 8 << 20;

#[derive(Debug, PartialEq)]
pub struct Repository {
    pub default_branch: String,
    /// Whether the token's user has no role that may push. A token can allow less than its user may do.
    pub is_read_only: bool,
}

/// Calls about one repository, with one token.
pub(crate) struct Rest<'a> {
    pub github: &'a GitHub,
    pub site: &'a Site,
    pub token: Option<&'a str>,
    pub repository: &'a str,
    /// Whose rate limit the calls count against.
    limit: Key,
}

impl GitHub {
    /// Fails unless `token` reaches the repository.
    pub async fn repository(&self, site: &Site, token: &str, repository: &str) -> Result<Repository, Error> {
        let rest = Rest::new(self, site, Some(token), repository);
        let found: Value = rest.call(Method::GET, &format!("/repos/{repository}"), None).await?;
        // An App's token has no user, and so no role.
        let is_read_only = found["permissions"]["push"] == false && !token.starts_with("ghs_");
        Ok(Repository { default_branch: found["default_branch"].as_str().unwrap_or_default().into(), is_read_only })
    }
}

impl<'a> Rest<'a> {
    pub fn new(github: &'a GitHub, site: &'a Site, token: Option<&'a str>, repository: &'a str) -> Self {
        Self { github, site, token, repository, limit: Key::new(&site.api_url, token) }
    }

    /// An App signs a new JWT each time, and they all share its limit.
    pub fn for_app(self, id: &str) -> Self {
        Self { limit: Key::new(&self.site.api_url, Some(id)), ..self }
    }

    pub async fn call<T: DeserializeOwned>(&self, method: Method, path: &str, body: Option<Value>) -> Result<T, Error> {
        let GitHub { clients, limits, etags, .. } = self.github;
        limits.check(self.limit)?;
        let url = format!("{}{path}", self.site.api_url);
        let etag_key = (method == Method::GET).then(|| Key::new(&url, self.token));
        let earlier = etag_key.and_then(|key| etags.get(key));
        let mut request = clients.request(Kind::Rest, method, &url)?;
        if let Some(token) = self.token {
            request = request.bearer_auth(token);
        }
        if let Some(body) = body {
            request = request.json(&body);
        }
        if let Some(earlier) = &earlier {
            request = request.header(IF_NONE_MATCH, &earlier.etag);
        }
        let response = request.header(ACCEPT, "application/vnd.github+json").send().await;
        let response = response.map_err(|error| Error::transport(&error))?;
        let status = response.status();
        let headers = response.headers().clone();
        let text = read(response, ANSWER_BYTES_MAX).await?;
        limits.note(self.limit, status, &headers, String::from_utf8_lossy(&text).contains("rate limit"))?;
        let (etag, body) = match earlier {
            Some(CachedResponse { etag, body }) if status == StatusCode::NOT_MODIFIED => (Some(etag), body),
            _ if status.is_success() => (headers.get(ETAG).cloned(), text),
            _ => return Err(self.refusal(status, &serde_json::from_slice(&text).unwrap_or_default())),
        };
        let answer = serde_json::from_value(serde_json::from_slice(&body).unwrap_or_default()).map_err(|_| {
            Error::Unavailable("the answer is not GitHub's; the operator can check TOWLINE_GITHUB_API_URL".into())
        })?;
        if let Some((key, etag)) = etag_key.zip(etag) {
            etags.keep(key, CachedResponse { etag, body });
        }
        Ok(answer)
    }

    fn refusal(&self, status: StatusCode, answer: &Value) -> Error {
        let Self { repository, token, .. } = *self;
        let message = explanation(answer).unwrap_or_else(|| status.to_string());
        let message = quote(&token.map(|token| message.replace(token, "***")).unwrap_or(message));
        match status.as_u16() {
            401 | 404 if token.is_none() => Error::sign_in(&format!("{repository} is private, or does not exist")),
            401 => {
                self.github.tokens.forget(token);
                Error::sign_in("GitHub refuses the account's token")
            }
            403 | 404 | 451 => Error::NotReachable(format!(
                "cannot reach {repository}: check its name, and that the account's GitHub token has access to it \
                 (GitHub says: {message})"
            )),
            422 => Error::Invalid(format!("GitHub refuses: {message}")),
            _ => Error::Unavailable(format!("GitHub answered {status}")),
        }
    }
}

/// An entry of `errors` is a sentence, or has one, or has only a field and a code.
fn explanation(answer: &Value) -> Option<String> {
    let detail = |error: &Value| match error.as_str().or(error["message"].as_str()) {
        Some(sentence) => Some(sentence.to_owned()),
        None => Some(format!("{}: {}", error["field"].as_str()?, error["code"].as_str()?)),
    };
    let details: Vec<_> = answer["errors"].as_array().into_iter().flatten().filter_map(detail).collect();
    if details.is_empty() { answer["message"].as_str().map(String::from) } else { Some(details.join("; ")) }
}
