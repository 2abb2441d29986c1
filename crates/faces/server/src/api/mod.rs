//! The HTTP API. One table of operations gives both the router and the OpenAPI document.

mod accounts;
mod agents;
mod attachments;
mod chatgpt;
mod checkpoints;
mod disk;
mod document;
mod events;
mod images;
mod inside;
mod operations;
mod orphans;
mod request;
mod work;

use std::collections::HashMap;
use std::sync::Arc;

use axum::Extension;
use axum::Router;
use axum::body::Body;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Request, State};
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use futures_util::StreamExt;
use towline_accounts::Caller;
use towline_agents::Host;
use towline_wire::api::Slug;

pub use self::document::openapi;
use self::operations::{Operation, Served};
use crate::console::{self, Arrival};
use crate::forward::forward;
use crate::health;
use crate::refused::Refused;

type Answer<T> = Result<T, Refused>;

pub(crate) fn router(host: Arc<Host>) -> Router {
    let open = health::router()
        .route("/openapi.json", get(async || ([(header::CONTENT_TYPE, "application/json")], openapi())));
    let add = |router: Router<Arc<Host>>, Operation { name, path, mut handler, served, .. }| {
        if served != Served::Anywhere && host.replicas.is_replica() {
            handler = handler.route_layer(middleware::from_fn_with_state((host.clone(), served), at_owner));
        }
        router.route(path, handler.route_layer(middleware::from_fn_with_state(name, health::time)))
    };
    operations::all()
        .into_iter()
        .fold(open, add)
        .fallback(async || Refused(Slug::NotFound.because("there is no such route: /openapi.json lists them")))
        .method_not_allowed_fallback(async || {
            Refused(Slug::MethodNotAllowed.because("this route does not take that method"))
        })
        .layer(middleware::from_fn_with_state(host.clone(), authenticate))
        .with_state(host)
}

/// Guards by the path and not by the route, so that no route under `/api` can be left open.
async fn authenticate(State(host): State<Arc<Host>>, mut request: Request, next: Next) -> Answer<Response> {
    let mut session = None;
    if request.uri().path().split('/').nth(1) == Some("api") {
        let token = console::bearer(request.headers());
        let token = token.ok_or_else(|| Slug::InvalidToken.because("send the header `Authorization: Bearer TOKEN`"))?;
        let arrival = Arrival::of(request.extensions(), request.headers());
        let caller;
        (caller, session) = console::authenticate(&host, token, &arrival).await?;
        if session.is_some() && request.uri().path().split('/').nth(2) == Some("accounts") {
            return Err(console::needs_token().into());
        }
        request.extensions_mut().insert(caller);
    }
    let mut response = next.run(request).await;
    // Here, and not where the events are made, as that may be on another replica.
    if let Some(session) = session
        && response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind == "text/event-stream")
    {
        response = response
            .map(|body| Body::from_stream(body.into_data_stream().take_until(host.sessions.clone().ended(session))));
    }
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    Ok(response)
}

async fn at_owner(
    State((host, served)): State<(Arc<Host>, Served)>,
    Extension(caller): Extension<Caller>,
    path: Result<Path<HashMap<String, String>>, PathRejection>,
    request: Request,
    next: Next,
) -> Answer<Response> {
    let id = path.ok().and_then(|Path(mut path)| path.remove("id")).unwrap_or_default();
    let holder = host.replicas.holder(&caller, &id, served == Served::ByOwner).await;
    if served == Served::ByOwner {
        return Ok(match holder? {
            Some(peer) => forward(peer, request).await?,
            None => next.run(request).await,
        });
    }
    let (head, _) = request.into_parts();
    let request = || Request::from_parts(head.clone(), Body::empty());
    let Ok(Some(peer)) = holder else { return Ok(next.run(request()).await) };
    if let Ok(response) = forward(peer, request()).await {
        return Ok(response);
    }
    let response = next.run(request()).await;
    // The agent was there a moment ago, so its owner has erased it, and died before it could say so.
    let is_erased = head.method == Method::DELETE && response.status() == StatusCode::NOT_FOUND;
    Ok(if is_erased { StatusCode::NO_CONTENT.into_response() } else { response })
}
