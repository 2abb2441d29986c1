//! The REST API's routes, and who may use them.

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::{LOCATION, USER_AGENT};
use axum::http::request::Parts;
use axum::response::{AppendHeaders, IntoResponse, Response};
use bytes::Bytes;
use serde_json::{Value, json};

use super::{Access, Level, Shared, pulls, refusal, repository_json, token};

pub(super) async fn answer(shared: &Shared, request: &Parts, body: Bytes) -> Response {
    // GitHub's names are the same in any case.
    let path = request.uri.path().to_lowercase();
    let path: Vec<&str> = path.split('/').skip(3).collect();
    let permission = if path.get(3) == Some(&"pulls") { "pull_requests" } else { "metadata" };
    let level = if request.method.is_safe() { Level::Read } else { Level::Write };
    let access = shared.admit(&request.headers, permission, level);
    let scripted = shared.script().api_answer.clone();
    if let Some((status, headers)) = scripted {
        return (AppendHeaders(headers), refusal(status)).into_response();
    }
    if !request.headers.contains_key(USER_AGENT) {
        return refusal(403);
    }
    let body = serde_json::from_slice(&body).unwrap_or(Value::Null);
    let jwt = token(&request.headers);
    match (request.method.as_str(), &path[..], access) {
        ("GET", ["repos", owner, name, "installation"], _) => shared.script().app.installation(jwt, [owner, name]),
        ("POST", ["app", "installations", id, "access_tokens"], _) => shared.script().app.issue(jwt, id, &body),
        (_, _, Access::WrongToken) => refusal(401),
        (_, _, Access::NotPermitted) => {
            (StatusCode::FORBIDDEN, Json(json!({"message": "Resource not accessible by integration"}))).into_response()
        }
        (_, _, Access::NoToken) => refusal(404),
        // The repository's former name.
        ("GET", ["repos", "acme", "store"], _) => {
            ([(LOCATION, shared.url("/api/v3/repositories/1"))], refusal(301)).into_response()
        }
        ("GET", ["repos", "acme", "shop"] | ["repositories", "1"], _) => Json(repository_json(shared)).into_response(),
        ("GET", ["repos", "acme", "shop", "pulls"], _) => pulls::list(shared, &request.uri),
        ("POST", ["repos", "acme", "shop", "pulls"], _) => pulls::create(shared, &body).await,
        ("PATCH", ["repos", "acme", "shop", "pulls", number], _) => pulls::update(shared, number, &body).await,
        _ => refusal(404),
    }
}
