//! One server's address and token, and how a request is made to it.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue};
use reqwest::{Body, Method, RequestBuilder, Response, StatusCode, redirect};
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use towline_http::root_cause;
use towline_wire::api::{AgentId, Refusal, Slug};
use url::Url;

use crate::{Error, Result};

/// For the TCP and TLS handshakes together.
/// That of the `http` crate, on both sides.
const URL_BYTES_MAX: usize = u16::MAX as usize - 1;
const CONNECT_WAIT_MAX: Duration = Duration::from_secs(15);
/// For an answer that is not a stream. The server itself may hold a send for 50 s.
pub(crate) const ANSWER_WAIT_MAX: Duration = Duration::from_secs(120);

/// Talks to one server as one account. Clones share their connections.
#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    /// With no slash at the end.
    url: Arc<str>,
    pub(crate) token: Arc<str>,
    authorization: HeaderValue,
}

impl Client {
    /// `url` is `http://` or `https://`, with a path if a reverse proxy adds one. Nothing is sent yet.
    pub fn new(url: impl AsRef<str>, token: impl AsRef<str>) -> Result<Self> {
        let url = checked_url(url.as_ref())?;
        let token = token.as_ref().trim_start_matches('\u{feff}').trim();
        let mut authorization = HeaderValue::try_from(format!("Bearer {token}"))
            .map_err(|_| Error::Settings("the token holds a control character: copy it again, as one line".into()))?;
        authorization.set_sensitive(true);

        let mut http = towline_http::client_for(&url)
            .connect_timeout(CONNECT_WAIT_MAX)
            .redirect(redirect::Policy::none())
            // The WebSocket upgrade needs it.
            .http1_only();
        if url.scheme() == "http" {
            // Reading the CA store takes longer than most requests, and small images have none.
            http = http.tls_certs_only([]);
        }
        let http = http.build().map_err(|error| {
            Error::Settings(format!("cannot set up TLS ({}): install the CA certificates", root_cause(&error)))
        })?;
        Ok(Self { http, url: url.as_str().trim_end_matches('/').into(), token: token.into(), authorization })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub(crate) fn request(&self, method: Method, path: impl fmt::Display) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url)).header(AUTHORIZATION, self.authorization.clone())
    }

    /// A request to a route under `/api/agents/{id}`.
    pub(crate) fn about(&self, method: Method, id: AgentId, rest: &str) -> RequestBuilder {
        self.request(method, format_args!("/api/agents/{id}{rest}"))
    }

    /// Sends the request, and turns any answer but a success into an error.
    pub(crate) async fn open(&self, request: RequestBuilder) -> Result<Response> {
        let response = request.send().await.map_err(|error| match error {
            _ if error.is_connect() => Error::Unreachable { url: self.url.to_string(), cause: root_cause(&error) },
            _ if error.url().is_some_and(|url| url.as_str().len() > URL_BYTES_MAX) => {
                let cause = "the request's address is over 64 KiB: name fewer paths or words, such as folders or globs";
                Slug::InvalidRequest.because(cause).into()
            }
            _ => Error::lost(error),
        })?;
        let status = response.status();
        if status.is_success() || status == StatusCode::SWITCHING_PROTOCOLS {
            return Ok(response);
        }
        Err(match response.json::<Refusal>().await {
            Ok(refusal) => refusal.into(),
            // A reverse proxy answers for a server that is restarting.
            Err(_) if matches!(status.as_u16(), 502..=504) => Error::Disconnected(format!("HTTP {status}")),
            Err(_) => Error::Unexpected(format!("HTTP {status} from {}", self.url)),
        })
    }

    pub(crate) async fn fetch<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        Self::read(self.open(request.timeout(ANSWER_WAIT_MAX)).await?).await
    }

    pub(crate) async fn read<T: DeserializeOwned>(response: Response) -> Result<T> {
        serde_json::from_slice(&response.bytes().await.map_err(Error::lost)?).map_err(Error::unexpected)
    }

    pub(crate) async fn send_tar(
        &self,
        request: RequestBuilder,
        tar: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
    ) -> Result<Response> {
        self.send_stream(request, "application/x-tar", tar).await
    }

    pub(crate) async fn send_stream(
        &self,
        request: RequestBuilder,
        media_type: &str,
        content: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
    ) -> Result<Response> {
        // The HTTP layer would report the caller's error as a broken connection.
        let (report, mut reported) = mpsc::channel(1);
        let body = Body::wrap_stream(content.map_err(move |error| {
            let _ = report.try_send(error);
            io::Error::other("the upload was abandoned")
        }));
        let sent = self.open(request.header(CONTENT_TYPE, media_type).body(body)).await;
        sent.map_err(|error| reported.try_recv().map_or(error, Error::Content))
    }

    pub(crate) async fn perform(&self, request: RequestBuilder) -> Result<()> {
        self.open(request.timeout(ANSWER_WAIT_MAX)).await.map(drop)
    }
}

/// Leaves the token out.
impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("url", &self.url).finish_non_exhaustive()
    }
}

fn checked_url(text: &str) -> Result<Url> {
    let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https")).ok_or_else(|| {
        Error::Settings(format!("{text:?} is not a server's address: write it as http://HOST:PORT or https://HOST"))
    })?;
    if url.query().is_some() || url.fragment().is_some() || url.password().is_some() || !url.username().is_empty() {
        return Err(Error::Settings("a server's address has no login, `?` or `#`: give the token by itself".into()));
    }
    Ok(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_taken_as_people_write_it() {
        for url in ["http://localhost:7000/t", " HTTP://LocalHost:7000/t/\r\n", "http://localhost:7000/t//"] {
            let client = Client::new(url, "\u{feff}secret\r\n").unwrap();
            assert_eq!((client.url(), &*client.token), ("http://localhost:7000/t", "secret"));
            assert!(!format!("{client:?}").contains("secret"));
        }
    }

    #[tokio::test]
    async fn too_many_paths_are_not_blamed_on_the_server() {
        let mut query = towline_wire::api::DiffQuery::default();
        query.paths = vec!["a".repeat(100); 700];
        let id = towline_wire::api::AgentId(Default::default());
        let error = Client::new("http://127.0.0.1:1", "t").unwrap().diffstat(id, &query).await.unwrap_err();
        assert!(!error.is_transient() && error.to_string().contains("name fewer paths"), "{error}");
    }

    #[test]
    fn a_bad_address_names_the_remedy_and_no_password() {
        let error = |url| Client::new(url, "t").unwrap_err().to_string();
        assert!(error("localhost:7000").contains("http://HOST:PORT"));
        assert!(!error("http://me:hunter2@localhost").contains("hunter2"));
    }
}
