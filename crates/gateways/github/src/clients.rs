//! The HTTP clients for GitHub, and reading a response up to a size limit.

use std::sync::OnceLock;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use reqwest::redirect::{Action, Attempt, Policy};
use reqwest::{Body, Client, Method, RequestBuilder, Response};
use url::Url;

use crate::Error;

/// For the whole of a REST call, and for git's connection. A transfer takes as long as its client waits.
const WAIT_MAX: Duration = Duration::from_secs(15);

/// How much of GitHub's own explanation is passed on.
const QUOTE_CHARS_MAX: usize = 400;

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Rest,
    Git,
}

/// One client for each `Kind`, with and without the proxy variables (loopback bypasses them). Each is built at its
/// first use, since that reads the system's certificates.
#[derive(Default)]
pub(crate) struct Clients([[OnceLock<reqwest::Result<Client>>; 2]; 2]);

impl Clients {
    pub fn request(&self, kind: Kind, method: Method, url: &str) -> Result<RequestBuilder, Error> {
        let url = Url::parse(url).map_err(|error| Error::Unavailable(format!("GitHub's address is wrong: {error}")))?;
        let is_loopback = towline_http::is_loopback(&url);
        match self.0[kind as usize][usize::from(is_loopback)].get_or_init(|| build(kind, &url)) {
            Ok(client) => Ok(client.request(method, url)),
            Err(error) => Err(Error::transport(error)),
        }
    }
}

fn build(kind: Kind, url: &Url) -> reqwest::Result<Client> {
    let builder = towline_http::client_for(url);
    match kind {
        Kind::Rest => builder.timeout(WAIT_MAX).redirect(Policy::custom(within_origin)),
        // With a connection each, a sandbox that stops reading holds up nobody else.
        Kind::Git => builder.connect_timeout(WAIT_MAX).redirect(Policy::none()).http1_only(),
    }
    .build()
}

/// A renamed repository redirects within the API. Any other host must not be sent the token.
fn within_origin(attempt: Attempt) -> Action {
    let is_within = attempt.previous().first().is_some_and(|first| first.origin() == attempt.url().origin());
    if is_within { Policy::default().redirect(attempt) } else { attempt.stop() }
}

pub(crate) async fn read(response: Response, bytes_max: usize) -> Result<Bytes, Error> {
    let body = Limited::new(Body::from(response), bytes_max).collect().await;
    Ok(body.map_err(|error| Error::transport(&*error))?.to_bytes())
}

/// GitHub's message as one short line.
pub(crate) fn quote(message: &str) -> String {
    message.trim().replace(char::is_control, " ").chars().take(QUOTE_CHARS_MAX).collect()
}
