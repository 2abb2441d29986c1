//! Passes on a call that another agent has written, with the server's key added.

use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use http::header::{CONTENT_TYPE, HeaderMap};
use http::{Response, StatusCode};
use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio::time::timeout;

use crate::call::{SILENCE_MAX, error_body};
use crate::endpoint::Api;
use crate::failure::Failure;
use crate::tally::{Cost, Tally};
use crate::{ModelError, ModelId, Models, Providers};

/// Of a request's headers, only these go on. The rest could choose another organisation, project or account.
const ASKED_HEADERS: [&str; 4] = ["accept", "anthropic-version", "anthropic-beta", "openai-beta"];
const ANSWERED_HEADERS: [&str; 6] =
    ["content-type", "retry-after", "retry-after-ms", "x-should-retry", "request-id", "x-request-id"];

const ROUTES: [(&str, Api, &str); 5] = [
    ("/anthropic/v1/messages", Api::Anthropic, "/v1/messages"),
    ("/anthropic/v1/messages/count_tokens", Api::Anthropic, COUNT_TOKENS),
    ("/openai/v1/chat/completions", Api::OpenAi, "/chat/completions"),
    ("/openai/v1/responses", Api::OpenAi, "/responses"),
    ("/openai/v1/responses/compact", Api::OpenAi, "/responses/compact"),
];

const COUNT_TOKENS: &str = "/v1/messages/count_tokens";

/// How long the end of a body is waited for after its reader has left, so that the connection can be used again.
const TRAILER_WAIT_MAX: Duration = Duration::from_millis(100);

/// A call to an inference route.
pub struct Relayed {
    pub model: ModelId,
    /// Whether it offers tools, which a call for a title or the like does not.
    pub is_step: bool,
    route: &'static str,
    headers: HeaderMap,
    body: Bytes,
}

/// A member that is given twice does not decode, so the provider cannot read another model than the one checked.
#[derive(Deserialize)]
struct Asked {
    model: String,
    background: Option<bool>,
    tools: Option<Vec<IgnoredAny>>,
}

pub type RelayedBody = BoxStream<'static, std::io::Result<Bytes>>;

impl Relayed {
    pub fn paths() -> impl Iterator<Item = &'static str> {
        ROUTES.iter().map(|(path, ..)| *path)
    }

    /// The error is for whoever made the call.
    pub fn new(path: &str, headers: &HeaderMap, body: Bytes) -> Result<Self, String> {
        let (_, api, route) = ROUTES.iter().find(|(served, ..)| *served == path).ok_or("this route is not served")?;
        let Asked { model, background, tools } =
            serde_json::from_slice(&body).map_err(|error| format!("the body must be JSON with a model: {error}"))?;
        if background == Some(true) {
            return Err("a background response cannot be counted against the budget: leave `background` out".into());
        }
        let model = if *api == Api::Anthropic { ModelId::Anthropic(model) } else { ModelId::OpenAi(model) };
        let is_step = route != &COUNT_TOKENS && tools.is_some_and(|tools| !tools.is_empty());
        Ok(Self { model, is_step, route, headers: only(headers, &ASKED_HEADERS), body })
    }
}

fn only(headers: &HeaderMap, names: &[&str]) -> HeaderMap {
    let kept = headers.iter().filter(|(name, _)| names.contains(&name.as_str()));
    kept.map(|(name, value)| (name.clone(), value.clone())).collect()
}

impl Models {
    /// Each piece of the answer is passed on as it comes, after `spend` has been told of any usage in it. With an
    /// answer that is no success comes what it means, and `fail` is told of an error inside a stream.
    pub async fn relay(
        &self,
        providers: &Providers,
        Relayed { model, route, headers, body, .. }: Relayed,
        spend: impl FnMut(Cost) + Send + 'static,
        mut fail: impl FnMut(ModelError) + Send + 'static,
    ) -> Result<(Response<RelayedBody>, Option<ModelError>), ModelError> {
        let (api, name) = Api::of(&model).expect("a relayed model has a provider");
        let endpoint = providers.endpoint(api, name).map_err(|error| ModelError::Fatal(error.to_string()))?;
        let client = self.client(&endpoint).await.map_err(|error| Failure::NoClient(error).explain(&endpoint))?;
        // From here a caller that hangs up may have been billed.
        let mut tally = Tally::new(if route == COUNT_TOKENS { 0 } else { body.len() }, spend);
        let request = client.post(endpoint.beside(route)).header(CONTENT_TYPE, "application/json");
        let sent = timeout(SILENCE_MAX, request.headers(headers).headers(endpoint.credentials()).body(body).send());
        let sent = sent.await.map_or(Err(Failure::Stalled(SILENCE_MAX)), |sent| sent.map_err(Failure::Transport));
        let answer = sent.inspect_err(|_| tally.waive()).map_err(|why| why.explain(&endpoint))?;

        let (status, headers) = (answer.status(), only(answer.headers(), &ANSWERED_HEADERS));
        let (body, fault) = if status.is_success() {
            tally.fail = Box::new(move |error| fail(Failure::Reported(error).explain(&endpoint)));
            (counted(answer, tally), None)
        } else {
            tally.waive();
            let body = error_body(answer).await;
            let shown = Bytes::from(endpoint.without_key(&String::from_utf8_lossy(&body)));
            let fault = Failure::Status { status: status.as_u16(), retry_after: None, body }.explain(&endpoint);
            (stream::iter([Ok(shown)]).boxed(), Some(fault))
        };
        let mut response = Response::new(body);
        *response.status_mut() = if status.is_redirection() { StatusCode::BAD_GATEWAY } else { status };
        *response.headers_mut() = headers;
        Ok((response, fault))
    }
}

/// Agents hang up at a stream's last event, often before the body's end has come.
struct Lingering(Option<reqwest::Response>, Tally);

impl Drop for Lingering {
    fn drop(&mut self) {
        if let Some(mut answer) = self.0.take().filter(|_| self.1.is_whole()) {
            tokio::spawn(timeout(TRAILER_WAIT_MAX, async move { while let Ok(Some(_)) = answer.chunk().await {} }));
        }
    }
}

fn counted(answer: reqwest::Response, tally: Tally) -> RelayedBody {
    let pieces = stream::try_unfold(Lingering(Some(answer), tally), async |mut reading| {
        let Lingering(Some(answer), tally) = &mut reading else { return Ok(None) };
        let Some(piece) = timeout(SILENCE_MAX, answer.chunk()).await?.map_err(std::io::Error::other)? else {
            tally.end();
            return std::io::Result::Ok(None);
        };
        tally.feed(&piece);
        Ok(Some((piece, reading)))
    });
    pieces.into_stream().boxed()
}
