//! Proxies git's smart HTTP from a sandbox to GitHub. Requests and responses are rebuilt here, so that no path or
//! header of the sandbox's choosing goes out, and no redirect, cookie or challenge comes back.

mod body;
mod guard;
mod pack;
mod packet;
mod push;

use axum::body::Body;
use axum::extract::Request;
use axum::http::header::{CACHE_CONTROL, CONTENT_ENCODING, CONTENT_TYPE, USER_AGENT};
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reqwest::RequestBuilder;

use crate::clients::{Kind, quote, read};
use crate::limits::Key;
use crate::{Error, GitHub, Site};
use body::ByteStream;
pub use guard::{PushLog, Tip};
use push::Verdict;

const FETCH: &str = "git-upload-pack";
const PUSH: &str = "git-receive-pack";

/// The user name that goes with an App's token. GitHub takes any with a personal one.
const USER: &str = "x-access-token";

/// A longer explanation from GitHub is left out.
const EXPLANATION_BYTES_MAX: usize = 4 << 10;

/// How much of GitHub's answer to a push is searched for its outcome.
const REPORT_BYTES_MAX: usize = 1 << 20;

/// What a sandbox's `origin` leads to.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    pub site: &'a Site,
    /// `owner/name`.
    pub repository: &'a str,
    pub token: Option<&'a str>,
    /// The one branch that may be pushed.
    pub branch: &'a str,
    pub pushes: &'a dyn PushLog,
}

/// A response that git prints as `remote: Towline: MESSAGE`. After a 401 it would ask for a password.
pub fn git_refusal(message: &str) -> Response {
    (StatusCode::FORBIDDEN, format!("Towline: {message}\n")).into_response()
}

impl GitHub {
    /// `requested` is the request's path and query after the repository's URL, such as `/git-upload-pack`.
    pub async fn git(&self, origin: Origin<'_>, requested: &str, request: Request) -> Response {
        self.proxy(origin, requested, request).await.unwrap_or_else(|error| {
            let mut response = git_refusal(&error.to_string());
            if matches!(error, Error::Unavailable(_) | Error::Paused { .. }) {
                *response.status_mut() = StatusCode::BAD_GATEWAY;
            }
            response
        })
    }

    /// Asks whether a push would be let in, and sends none.
    pub async fn check_push(&self, origin: Origin<'_>) -> Result<(), Error> {
        self.send_git_request(origin, self.git_request(origin, Method::GET, PUSH)?, Method::GET, PUSH).await.map(drop)
    }

    async fn proxy(&self, origin: Origin<'_>, requested: &str, request: Request) -> Result<Response, Error> {
        let (head, sent) = request.into_parts();
        let service = match head.method {
            Method::GET => requested.strip_prefix("/info/refs?service="),
            Method::POST => requested.strip_prefix('/'),
            _ => None,
        };
        let Some(service @ (FETCH | PUSH)) = service else {
            let advice = "Opening or updating the pull request through Towline uploads LFS files too";
            return Err(Error::Invalid(format!("origin serves only git's fetch and push, and not Git LFS. {advice}")));
        };
        let mut upstream = self.git_request(origin, head.method.clone(), service)?;
        if let Some(protocol) = head.headers.get("git-protocol") {
            upstream = upstream.header("git-protocol", protocol);
        }
        let answer_type = answer_type(&head.method, service);
        if head.method == Method::POST {
            let sent = body::decoded(sent, head.headers.get(CONTENT_ENCODING))?;
            if service == PUSH {
                return Ok(respond(&answer_type, self.push(origin, upstream, sent).await?));
            }
            upstream = upstream.body(reqwest::Body::wrap_stream(sent));
        }
        let response = self.send_git_request(origin, upstream, head.method, service).await?;
        Ok(respond(&answer_type, Body::new(reqwest::Body::from(response))))
    }

    /// Checks a push and forwards it. Returns git's status report: GitHub's, or Towline's own if it refuses the push.
    async fn push(&self, origin: Origin<'_>, upstream: RequestBuilder, sent: ByteStream) -> Result<Body, Error> {
        let branch = origin.branch;
        let mut push = match push::check_refs(sent, branch).await? {
            Verdict::Pass(push) => push,
            Verdict::Refuse(report) => return Ok(report.into()),
        };
        let update = push.update();
        let mut protected = None;
        if let Some(update) = &update {
            protected = self.protected_commit(origin, update).await?;
            if let Some(protected) = &protected
                && !self.keeps_commit(origin, &mut push, update, protected).await?
            {
                let reason = format!(
                    "Towline will not erase {protected:.8}, which someone else pushed. Merge it, then push: \
                     git pull --no-rebase --no-edit origin {branch} && git push origin HEAD:refs/heads/{branch}"
                );
                return Ok(push.refuse(reason).await?.into());
            }
        }
        let upstream = upstream.body(reqwest::Body::wrap_stream(push.into_stream()));
        let answer = body::answer(self.send_git_request(origin, upstream, Method::POST, PUSH).await?);
        let (report, answer) = body::peek(answer, REPORT_BYTES_MAX).await.map_err(|error| Error::transport(&error))?;
        // Recorded only after GitHub has accepted it, so that a failed push cannot mark a commit as the agent's own.
        if let Some(update) = update.filter(|update| update.is_done(&report)) {
            origin.pushes.record(&update.new, protected.as_deref()).await;
        }
        Ok(Body::from_stream(answer))
    }

    /// Builds the request to GitHub. A GET lists the refs, and a POST fetches or pushes.
    fn git_request(&self, origin: Origin<'_>, method: Method, service: &str) -> Result<RequestBuilder, Error> {
        let url = format!("{}/{}.git", origin.site.url, origin.repository);
        let upstream = if method == Method::GET {
            self.clients.request(Kind::Git, method, &format!("{url}/info/refs?service={service}"))?
        } else {
            let request_type = format!("application/x-{service}-request");
            self.clients.request(Kind::Git, method, &format!("{url}/{service}"))?.header(CONTENT_TYPE, request_type)
        };
        let upstream = upstream.header(USER_AGENT, concat!("git/towline-", env!("CARGO_PKG_VERSION")));
        match origin.token {
            Some(token) => Ok(upstream.basic_auth(USER, Some(token))),
            None if service == PUSH => Err(Error::sign_in("a push needs a sign-in")),
            None => Ok(upstream),
        }
    }

    /// Sends a request, and fails unless the answer is git's.
    async fn send_git_request(
        &self,
        origin: Origin<'_>,
        upstream: RequestBuilder,
        method: Method,
        service: &str,
    ) -> Result<reqwest::Response, Error> {
        let limit = Key::new(&origin.site.url, origin.token);
        self.limits.check(limit)?;
        let response = upstream.send().await.map_err(|error| Error::transport(&error))?;
        self.limits.note(limit, response.status(), response.headers(), false)?;
        if response.status() != StatusCode::OK || !has_type(&response, &answer_type(&method, service)) {
            return Err(self.failure(origin, response).await);
        }
        Ok(response)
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
                let message = explanation(response, token).await.unwrap_or_else(|| status.to_string());
                Error::NotReachable(format!("check that the account's token has access to {repository}: {message}"))
            }
            200 => Error::Unavailable("the answer is not git's; the operator can check TOWLINE_GITHUB_URL".into()),
            _ => Error::Unavailable(format!("GitHub answered {status}")),
        }
    }
}

/// GitHub explains itself in plain text. A proxy on the way might quote the request that it was sent.
async fn explanation(response: reqwest::Response, token: Option<&str>) -> Option<String> {
    let response = Some(response).filter(|response| has_type(response, "text/plain"))?;
    let message = String::from_utf8(read(response, EXPLANATION_BYTES_MAX).await.ok()?.into()).ok()?;
    let is_quoted =
        |token| message.contains(token) || message.contains(&BASE64_STANDARD.encode(format!("{USER}:{token}")));
    (!token.is_some_and(is_quoted)).then(|| quote(&message)).filter(|message| !message.is_empty())
}

fn answer_type(method: &Method, service: &str) -> String {
    format!("application/x-{service}-{}", if method == Method::GET { "advertisement" } else { "result" })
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
    let Ok(Verdict::Pass(push)) = push::check_refs(stream::iter(pieces).map(Ok).boxed(), branch).await else {
        return None;
    };
    Some(push.into_stream().try_collect::<Vec<_>>().await.ok()?.concat())
}
