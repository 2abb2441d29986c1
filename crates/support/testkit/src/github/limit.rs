//! The REST API's rate limit and conditional requests, as GitHub documents them.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use axum::Json;
use axum::body::to_bytes;
use axum::extract::State;
use axum::http::header::{AUTHORIZATION, ETAG, IF_NONE_MATCH};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use serde_json::json;

use super::{GitHub, Shared, rest};

const REQUESTS_PER_HOUR: u64 = 5_000;

#[derive(Default)]
pub(super) struct Limit {
    remaining: u64,
    /// In seconds since 1970.
    reset: u64,
    statuses: Vec<u16>,
}

fn now() -> u64 {
    UNIX_EPOCH.elapsed().expect("it is after 1970").as_secs()
}

impl GitHub {
    /// Leaves `remaining` requests to the API, for all tokens together, until `reset` from now.
    pub fn limit_rate(&self, remaining: u64, reset: Duration) {
        let limit = &mut self.shared.script().limit;
        limit.remaining = remaining;
        limit.reset = now() + reset.as_secs();
    }

    /// The status of each answer of the API since the last call of this.
    pub fn take_api_statuses(&self) -> Vec<u16> {
        std::mem::take(&mut self.shared.script().limit.statuses)
    }
}

pub(super) async fn answer(State(shared): State<Arc<Shared>>, request: Parts, body: Bytes) -> Response {
    let is_spent = {
        let limit = &mut shared.script().limit;
        if limit.reset <= now() {
            limit.remaining = REQUESTS_PER_HOUR;
            limit.reset = now() + 3600;
        }
        limit.remaining == 0
    };
    let mut response = if is_spent {
        (StatusCode::FORBIDDEN, Json(json!({"message": "API rate limit exceeded for user ID 1."}))).into_response()
    } else {
        conditional(&request, rest::answer(&shared, &request, body).await).await
    };
    let limit = &mut shared.script().limit;
    limit.statuses.push(response.status().as_u16());
    if response.status() != StatusCode::NOT_MODIFIED || !request.headers.contains_key(AUTHORIZATION) {
        limit.remaining = limit.remaining.saturating_sub(1);
    }
    for (name, value) in [("x-ratelimit-remaining", limit.remaining), ("x-ratelimit-reset", limit.reset)] {
        response.headers_mut().entry(name).or_insert(value.into());
    }
    response
}

async fn conditional(request: &Parts, response: Response) -> Response {
    if request.method != Method::GET || response.status() != StatusCode::OK {
        return response;
    }
    let (head, body) = response.into_parts();
    let body = to_bytes(body, usize::MAX).await.expect("the body is in memory");
    let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one((&body, request.headers.get(AUTHORIZATION)));
    let etag = format!("W/\"{hash:x}\"");
    if request.headers.get(IF_NONE_MATCH).is_some_and(|given| *given == etag) {
        return (StatusCode::NOT_MODIFIED, [(ETAG, etag)]).into_response();
    }
    (head, [(ETAG, etag)], body).into_response()
}
