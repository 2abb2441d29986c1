//! The console's routes: its files, its sign-in, and the rendering of Markdown and code.
//!
//! No cookie is set. A page proves itself by a secret that only its own origin can read, so another site, another port
//! of this host and a name that has been pointed at this address are all unauthenticated.

mod binding;
mod session;

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, FromRequest, FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router, middleware};
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;
use towline_accounts::Caller;
use towline_agents::Host;
use towline_console::{ASSETS, HEADERS, Piece, Rendered};
use towline_wire::api::Slug;
use uuid::Uuid;

pub(crate) use self::binding::{Arrival, Ends};
pub(crate) use self::session::{authenticate, link_path, needs_token};
use crate::refused::Refused;

const SIGN_IN_BYTES_MAX: usize = 1 << 10;
const RENDER_BYTES_MAX: usize = 4 << 20;

/// Further requests wait, so that rendering cannot take every core from the agents.
const RENDERS_AT_ONCE_MAX: usize = 2;

#[derive(Clone)]
struct Console {
    host: Arc<Host>,
    renders: Arc<Semaphore>,
}

pub(crate) fn router(host: Arc<Host>) -> Router {
    let files = ASSETS.iter().fold(Router::new(), |router, asset| {
        router.route(asset.path, get(([(header::CONTENT_TYPE, asset.content_type())], asset.text)))
    });
    files
        .route("/console/links", post(session::link))
        .route("/console/sign-in", post(session::sign_in).layer(DefaultBodyLimit::max(SIGN_IN_BYTES_MAX)))
        .route("/console/resume", post(session::resume).layer(DefaultBodyLimit::max(SIGN_IN_BYTES_MAX)))
        .route("/console/sign-out", post(session::sign_out))
        .route("/console/render", post(render).layer(DefaultBodyLimit::max(RENDER_BYTES_MAX)))
        .route_layer(middleware::map_response(async |mut response: Response| {
            for (name, value) in HEADERS {
                response.headers_mut().insert(*name, HeaderValue::from_static(value));
            }
            response
        }))
        .with_state(Console { host, renders: Semaphore::new(RENDERS_AT_ONCE_MAX).into() })
}

/// The console has no service worker, so a browser that asks for one's update got it from an earlier holder of the port.
/// A plain 404 would leave it installed, where it could answer in the console's place.
pub(crate) async fn evict_service_worker(request: Request, next: Next) -> Response {
    if request.headers().contains_key("service-worker") {
        return (StatusCode::NOT_FOUND, [("clear-site-data", r#""cache", "storage""#)]).into_response();
    }
    next.run(request).await
}

pub(crate) fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

/// A caller that has presented an account's token or a session's ticket.
struct Visitor {
    caller: Caller,
    session: Option<Uuid>,
}

impl FromRequestParts<Console> for Visitor {
    type Rejection = Refused;

    async fn from_request_parts(parts: &mut Parts, console: &Console) -> Result<Self, Refused> {
        let arrival = Arrival::of(&parts.extensions, &parts.headers);
        let (caller, session) =
            authenticate(&console.host, bearer(&parts.headers).unwrap_or_default(), &arrival).await?;
        Ok(Self { caller, session })
    }
}

async fn body<T: DeserializeOwned>(request: Request) -> Result<T, Refused> {
    let read = Json::from_request(request, &()).await;
    read.map(|Json(body)| body).map_err(|error| Refused(Slug::InvalidRequest.because(error.body_text())))
}

async fn render(State(console): State<Console>, _: Visitor, request: Request) -> Result<Json<Vec<Rendered>>, Refused> {
    let pieces: Vec<Piece> = body(request).await?;
    let permit = console.renders.acquire_owned().await;
    let rendered = tokio::task::spawn_blocking(move || {
        // Held here, because the work continues even if the request is dropped.
        let _permit = permit;
        towline_console::render(&pieces)
    });
    rendered.await.map(Json).map_err(|panic| Refused(Slug::Unavailable.because(panic)))
}
