//! `POST /vault/VERB`: the channel's request after its tag is the body, and its whole response is the answer.

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use bytes::Bytes;
use towline_wire::channel::{ServerChannel, Vault};

use crate::Relay;
use crate::caller::{NoResponse, QUICK_WAIT_MAX, SLOW_WAIT_MAX};
use crate::limiter::Refusal;

pub fn routes() -> Router<Relay> {
    ["get", "set", "delete", "lock", "unlock"].into_iter().fold(Router::new(), |router, verb| {
        let route = post(move |State(relay), headers, body| serve(relay, verb, headers, body));
        router.route(&format!("/vault/{verb}"), route.clone()).route(&format!("/vault/{verb}/"), route)
    })
}

async fn serve(relay: Relay, verb: &str, headers: HeaderMap, body: Body) -> Result<Bytes, Refusal> {
    let (_slot, body) = relay.limiter.request(&headers, body).await?;
    let request = Vault::new(verb, body).map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))?;
    let wait = if verb == "lock" { SLOW_WAIT_MAX } else { QUICK_WAIT_MAX };
    relay.exchange(ServerChannel::Vault(request), wait).await.map_err(|failure| match failure {
        NoResponse::TimedOut(_) => (StatusCode::GATEWAY_TIMEOUT, failure.explain()),
        NoResponse::NotServed => (StatusCode::BAD_GATEWAY, failure.explain()),
    })
}
