//! One call to the REST API, and what its refusals mean.

use reqwest::header::{ACCEPT, RETRY_AFTER};
use reqwest::{Method, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::clients::{Kind, quote, read};
use crate::{Error, GitHub, Site};

/// A page of pull requests, each with the longest body, is about a third of this.
const ANSWER_BYTES_MAX: usize = 8 << 20;

#[derive(Debug, PartialEq)]
pub struct Repository {
    pub default_branch: String,
}

/// Calls about one repository, with one token.
pub(crate) struct Rest<'a> {
    pub github: &'a GitHub,
    pub site: &'a Site,
    pub token: Option<&'a str>,
    pub repository: &'a str,
}

impl GitHub {
    /// Fails unless `token` reaches the repository.
    pub async fn repository(&self, site: &Site, token: &str, repository: &str) -> Result<Repository, Error> {
        let rest = Rest { github: self, site, token: Some(token), repository };
        let found: Value = rest.call(Method::GET, &format!("/repos/{repository}"), None).await?;
        Ok(Repository { default_branch: found["default_branch"].as_str().unwrap_or_default().into() })
    }
}

impl Rest<'_> {
    pub async fn call<T: DeserializeOwned>(&self, method: Method, path: &str, body: Option<Value>) -> Result<T, Error> {
        let mut request = self.github.clients.request(Kind::Rest, method, &format!("{}{path}", self.site.api_url))?;
        if let Some(token) = self.token {
            request = request.bearer_auth(token);
        }
        if let Some(body) = body {
            request = request.json(&body);
        }
        let response = request.header(ACCEPT, "application/vnd.github+json").send().await;
        let response = response.map_err(|error| Error::unanswered(&error))?;
        let (status, headers) = (response.status(), response.headers());
        let is_limited =
            headers.contains_key(RETRY_AFTER) || headers.get("x-ratelimit-remaining").is_some_and(|left| left == "0");
        let text = read(response, ANSWER_BYTES_MAX).await?;
        let answer: Value = serde_json::from_slice(&text).unwrap_or_default();
        if status.is_success() {
            return serde_json::from_value(answer).map_err(|_| {
                Error::Unavailable("the answer is not GitHub's; the operator can check TOWLINE_GITHUB_API_URL".into())
            });
        }
        // A secondary rate limit may show only in the text.
        let is_limited = is_limited || String::from_utf8_lossy(&text).contains("rate limit");
        Err(self.refusal(status, is_limited, &answer))
    }

    fn refusal(&self, status: StatusCode, is_limited: bool, answer: &Value) -> Error {
        let Self { repository, token, .. } = *self;
        let words = explanation(answer).unwrap_or_else(|| status.to_string());
        let words = quote(&token.map(|token| words.replace(token, "***")).unwrap_or(words));
        match status.as_u16() {
            403 | 429 if is_limited => Error::Unavailable("GitHub's rate limit is reached".into()),
            401 | 404 if token.is_none() => Error::sign_in(&format!("{repository} is private, or does not exist")),
            401 => {
                self.github.tokens.forget(token);
                Error::sign_in("GitHub refuses the account's token")
            }
            403 | 404 | 451 => Error::NotReachable(format!(
                "cannot reach {repository}: check its name, and that the account's GitHub token has access to it \
                 (GitHub says: {words})"
            )),
            422 => Error::Invalid(format!("GitHub refuses: {words}")),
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
