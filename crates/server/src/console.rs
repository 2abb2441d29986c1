//! The console's routes: its files, its sign-in, and the rendering of Markdown and code.
//!
//! No cookie is set. A page proves itself by a token that only its own origin can read, so another site, another port
//! of this host and a name that has been pointed at this address all arrive as strangers.

mod links;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, FromRequest, FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router, middleware};
use futures_util::TryFutureExt;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use towline_console::{ASSETS, HEADERS, Piece, Rendered};
use towline_hosted::Host;
use towline_wire::api::{Refusal, Slug};

pub(crate) use self::links::Links;
use crate::forward::HTTP;

const PEER_WAIT_MAX: Duration = Duration::from_secs(2);
const SIGN_IN_BYTES_MAX: usize = 1 << 10;
const RENDER_BYTES_MAX: usize = 4 << 20;

/// More wait, so that rendering cannot take every core from the agents.
const RENDERS_AT_ONCE_MAX: usize = 2;

#[derive(Clone)]
struct Console {
    host: Host,
    links: Arc<Links>,
    renders: Arc<Semaphore>,
}

pub(crate) fn router(host: Host, links: Arc<Links>) -> Router {
    let files = ASSETS.iter().fold(Router::new(), |router, asset| {
        router.route(asset.path, get(([(header::CONTENT_TYPE, asset.content_type())], asset.text)))
    });
    files
        .route("/console/links", post(link))
        .route("/console/sign-in", post(sign_in).layer(DefaultBodyLimit::max(SIGN_IN_BYTES_MAX)))
        .route("/console/render", post(render).layer(DefaultBodyLimit::max(RENDER_BYTES_MAX)))
        .route_layer(middleware::map_response(async |mut response: Response| {
            for (name, value) in HEADERS {
                response.headers_mut().insert(*name, HeaderValue::from_static(value));
            }
            response
        }))
        .with_state(Console { host, links, renders: Semaphore::new(RENDERS_AT_ONCE_MAX).into() })
}

struct Refused(Refusal);

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.0.error.status()).expect("every slug has a valid status");
        (status, Json(self.0)).into_response()
    }
}

/// The token of an account.
struct Token(String);

impl FromRequestParts<Console> for Token {
    type Rejection = Refused;

    async fn from_request_parts(parts: &mut Parts, console: &Console) -> Result<Self, Refused> {
        let given = parts.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let token = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map_or("", |(_, it)| it.trim());
        console.host.authenticate(token).await.map_err(Refused)?;
        Ok(Self(token.into()))
    }
}

async fn body<T: DeserializeOwned>(request: Request) -> Result<T, Refused> {
    let read = Json::from_request(request, &()).await;
    read.map(|Json(body)| body).map_err(|error| Refused(Slug::InvalidRequest.because(error.body_text())))
}

async fn link(State(console): State<Console>, Token(token): Token) -> Json<Value> {
    Json(json!({ "path": console.links.issue(&token) }))
}

#[derive(Deserialize)]
struct SignIn {
    code: String,
    /// Set by a replica that asks the others.
    #[serde(default)]
    here: bool,
}

/// A link is known only to the replica that made it.
async fn sign_in(State(console): State<Console>, request: Request) -> Result<Json<Value>, Refused> {
    let SignIn { code, here } = body(request).await?;
    if let Some(token) = console.links.redeem(&code) {
        return Ok(Json(json!({ "token": token })));
    }
    for url in console.host.peer_urls().iter().filter(|_| !here) {
        let asked = HTTP.post(format!("{url}/console/sign-in")).json(&json!({ "code": code, "here": true }));
        if let Ok(answer) =
            asked.timeout(PEER_WAIT_MAX).send().and_then(async |answer| answer.error_for_status()?.json().await).await
        {
            return Ok(Json(answer));
        }
    }
    Err(Refused(Slug::InvalidToken.because("this link has been used or is too old: get a new one")))
}

async fn render(State(console): State<Console>, _: Token, request: Request) -> Result<Json<Vec<Rendered>>, Refused> {
    let pieces: Vec<Piece> = body(request).await?;
    let permit = console.renders.acquire_owned().await;
    let rendered = tokio::task::spawn_blocking(move || {
        // Held here, as the work goes on when the request has gone away.
        let _permit = permit;
        towline_console::render(&pieces)
    });
    rendered.await.map(Json).map_err(|panic| Refused(Slug::Unavailable.because(panic)))
}
