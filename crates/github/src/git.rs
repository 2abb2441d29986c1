//! Git's smart HTTP between a sandbox and GitHub. Both requests and responses are made anew here, so that
//! no path or header of the sandbox's choosing goes out, and no redirect, cookie or challenge comes back.

mod body;
mod push;

use axum::body::Body;
use axum::extract::Request;
use axum::http::header::{CACHE_CONTROL, CONTENT_ENCODING, CONTENT_TYPE, USER_AGENT};
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::clients::{Kind, quote, read};
use crate::{Error, GitHub, Site};
use push::Verdict;

const FETCH: &str = "git-upload-pack";
const PUSH: &str = "git-receive-pack";

/// The user name that goes with an App's token. GitHub takes any with a personal one.
const USER: &str = "x-access-token";

/// A longer explanation from GitHub is left out.
const EXPLANATION_BYTES_MAX: usize = 4 << 10;

/// What a sandbox's `origin` leads to.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    pub site: &'a Site,
    /// `owner/name`.
    pub repository: &'a str,
    pub token: Option<&'a str>,
    /// The one branch that may be pushed.
    pub branch: &'a str,
}

/// A response that git prints as `remote: Towline: MESSAGE`. After a 401 it would ask for a password.
pub fn git_refusal(message: &str) -> Response {
    (StatusCode::FORBIDDEN, format!("Towline: {message}\n")).into_response()
}

impl GitHub {
    /// `asked` is the request's path and query after the repository's URL, such as `/git-upload-pack`.
    pub async fn git(&self, origin: Origin<'_>, asked: &str, request: Request) -> Response {
        self.pass_on(origin, asked, request).await.unwrap_or_else(|error| {
            let mut response = git_refusal(&error.to_string());
            if matches!(error, Error::Unavailable(_)) {
                *response.status_mut() = StatusCode::BAD_GATEWAY;
            }
            response
        })
    }

    async fn pass_on(&self, origin: Origin<'_>, asked: &str, request: Request) -> Result<Response, Error> {
        let (head, sent) = request.into_parts();
        let (service, answer) = match head.method {
            Method::GET => (asked.strip_prefix("/info/refs?service="), "advertisement"),
            Method::POST => (asked.strip_prefix('/'), "result"),
            _ => (None, ""),
        };
        let Some(service @ (FETCH | PUSH)) = service else {
            return Err(Error::Invalid("origin serves only git's fetch and push, and not Git LFS".into()));
        };
        let url = format!("{}/{}.git{asked}", origin.site.url, origin.repository);
        let mut onward = self.clients.request(Kind::Git, head.method.clone(), &url)?;
        onward = onward.header(USER_AGENT, concat!("git/towline-", env!("CARGO_PKG_VERSION")));
        match origin.token {
            Some(token) => onward = onward.basic_auth(USER, Some(token)),
            None if service == PUSH => return Err(Error::sign_in("a push needs a sign-in")),
            None => {}
        }
        if let Some(protocol) = head.headers.get("git-protocol") {
            onward = onward.header("git-protocol", protocol);
        }
        if head.method == Method::POST {
            let mut sent = body::plain(sent, head.headers.get(CONTENT_ENCODING))?;
            if service == PUSH {
                sent = match push::judge(sent, origin.branch).await? {
                    Verdict::Pass(whole) => whole,
                    Verdict::Refuse(report) => return Ok(respond(&content_type(PUSH, answer), report.into())),
                };
            }
            onward = onward.header(CONTENT_TYPE, content_type(service, "request"));
            onward = onward.body(reqwest::Body::wrap_stream(sent));
        }
        let response = onward.send().await.map_err(|error| Error::unanswered(&error))?;
        let expected = content_type(service, answer);
        if response.status() != StatusCode::OK || !has_type(&response, &expected) {
            return Err(self.failure(origin, response).await);
        }
        Ok(respond(&expected, Body::new(reqwest::Body::from(response))))
    }

    async fn failure(&self, Origin { repository, token, .. }: Origin<'_>, response: reqwest::Response) -> Error {
        let status = response.status();
        match status.as_u16() {
            300..=399 => Error::NotReachable(format!("{repository} has moved; start an agent on its new name")),
            401 | 404 if token.is_none() => Error::sign_in(&format!("{repository} is private, or does not exist")),
            401 => {
                self.tokens.forget(token);
                Error::sign_in("GitHub refuses the account's token")
            }
            403 | 404 | 451 => {
                let words = explanation(response, token).await.unwrap_or_else(|| status.to_string());
                Error::NotReachable(format!("check that the account's token has access to {repository}: {words}"))
            }
            200 => Error::Unavailable("the answer is not git's; the operator can check TOWLINE_GITHUB_URL".into()),
            _ => Error::Unavailable(format!("GitHub answered {status}")),
        }
    }
}

/// GitHub explains itself in plain text. A proxy on the way might quote the request that it was sent.
async fn explanation(response: reqwest::Response, token: Option<&str>) -> Option<String> {
    let response = Some(response).filter(|response| has_type(response, "text/plain"))?;
    let words = String::from_utf8(read(response, EXPLANATION_BYTES_MAX).await.ok()?.into()).ok()?;
    let is_quoted = |token| words.contains(token) || words.contains(&BASE64_STANDARD.encode(format!("{USER}:{token}")));
    (!token.is_some_and(is_quoted)).then(|| quote(&words)).filter(|words| !words.is_empty())
}

fn content_type(service: &str, part: &str) -> String {
    format!("application/x-{service}-{part}")
}

fn has_type(response: &reqwest::Response, expected: &str) -> bool {
    response.headers().get(CONTENT_TYPE).is_some_and(|given| given.as_bytes().starts_with(expected.as_bytes()))
}

fn respond(content_type: &str, body: Body) -> Response {
    ([(CONTENT_TYPE, content_type), (CACHE_CONTROL, "no-cache")], body).into_response()
}

#[cfg(fuzzing)]
pub async fn passed_push(pieces: Vec<bytes::Bytes>, branch: &str) -> Option<Vec<u8>> {
    use futures_util::{StreamExt, TryStreamExt, stream};
    let Ok(Verdict::Pass(whole)) = push::judge(stream::iter(pieces).map(Ok).boxed(), branch).await else { return None };
    Some(whole.try_collect::<Vec<_>>().await.ok()?.concat())
}
