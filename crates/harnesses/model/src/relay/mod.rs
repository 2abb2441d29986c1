//! Passes on a call that another agent has written, with the server's key added.

mod answered;
mod json;
mod outcome;
mod request;
mod screen;
mod tally;

use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use http::header::{CONTENT_TYPE, HeaderMap};
use http::{Response, StatusCode};
use tokio::time::timeout;

use self::request::COUNT_TOKENS;
pub use self::request::Relayed;
pub use self::tally::Cost;
pub(crate) use self::tally::Tally;
use crate::call::{SILENCE_MAX, error_body};
use crate::failure::Failure;
use crate::target::Target;
use crate::{Finish, ModelError, Models, Providers};

const ANSWERED_HEADERS: [&str; 6] =
    ["content-type", "retry-after", "retry-after-ms", "x-should-retry", "request-id", "x-request-id"];

/// How long the end of a body is waited for after its reader has left, so that the connection can be used again.
const TRAILER_WAIT_MAX: Duration = Duration::from_millis(100);

pub type RelayedBody = BoxStream<'static, std::io::Result<Bytes>>;

fn only(headers: &HeaderMap, names: &[&str]) -> HeaderMap {
    let kept = headers.iter().filter(|(name, _)| names.contains(&name.as_str()));
    kept.map(|(name, value)| (name.clone(), value.clone())).collect()
}

impl Models {
    /// Each piece of the answer is passed on as it comes, after `spend` is called with any usage in it, and `ended` with
    /// a finish or an error. `ended` is not called if the caller hangs up first.
    pub async fn relay(
        &self,
        providers: &Providers,
        Relayed { model, api, route, headers, body, .. }: Relayed,
        spend: impl FnMut(Cost) + Send + 'static,
        mut ended: impl FnMut(Result<Finish, ModelError>) + Send + 'static,
    ) -> Result<Response<RelayedBody>, ModelError> {
        let endpoint = providers.endpoint(&model).map_err(|error| ModelError::Fatal(error.to_string()))?;
        if endpoint.api != api {
            let provider = model.provider();
            return Err(ModelError::Fatal(format!("the provider {provider} does not serve {route}: see its `api`")));
        }
        let client = self.client(&endpoint).await.map_err(|error| Failure::NoClient(error).explain(&endpoint))?;
        // From here a caller that hangs up may have been billed.
        let mut tally = Tally::new(&body, Target::new(&model, &endpoint, &providers.added_models).tariff(), spend);
        if route == COUNT_TOKENS {
            tally.waive();
        }
        let request = client.post(endpoint.beside(route)).header(CONTENT_TYPE, "application/json");
        let sent = timeout(SILENCE_MAX, request.headers(endpoint.with_credentials(headers)).body(body).send());
        let sent = sent.await.map_or(Err(Failure::Stalled(SILENCE_MAX)), |sent| sent.map_err(Failure::Transport));
        if sent.as_ref().is_err_and(|why| !why.may_be_billed()) {
            tally.waive();
        }
        let answer = sent.map_err(|why| why.explain(&endpoint))?;

        let status = answer.status();
        let headers = only(answer.headers(), &ANSWERED_HEADERS);
        let body = if status.is_success() {
            tally.ended = Box::new(move |ending| ended(ending.map_err(|why| why.explain(&endpoint))));
            counted(answer, tally)
        } else {
            tally.waive();
            let body = error_body(answer).await;
            let shown = Bytes::from(endpoint.without_key(&String::from_utf8_lossy(&body)));
            ended(Err(Failure::Status { status: status.as_u16(), retry_after: None, body }.explain(&endpoint)));
            stream::iter([Ok(shown)]).boxed()
        };
        let mut response = Response::new(body);
        *response.status_mut() = if status.is_redirection() { StatusCode::BAD_GATEWAY } else { status };
        *response.headers_mut() = headers;
        Ok(response)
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
        let piece = async { timeout(SILENCE_MAX, answer.chunk()).await?.map_err(std::io::Error::other) };
        let Some(piece) = piece.await.inspect_err(|_| tally.end())? else {
            tally.end();
            return std::io::Result::Ok(None);
        };
        tally.feed(&piece);
        Ok(Some((piece, reading)))
    });
    pieces.into_stream().boxed()
}
