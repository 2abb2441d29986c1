//! The two routes of the API that a plan's token may use, with the limits of OpenAI's preview.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::Shared;
use super::oauth::PLAN_SCOPE;
use crate::ScriptedModel;

const UNSUPPORTED: &str = "background conversation max_output_tokens max_tool_calls metadata moderation multi_agent \
    previous_response_id prompt prompt_cache_retention safety_identifier temperature top_logprobs top_p truncation user";

/// `None` if the request's token may use the plan.
fn unauthorized(site: &Shared, headers: &HeaderMap) -> Option<Response> {
    let token = headers.get("authorization").and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    let state = site.state();
    let session = state.sessions.iter().find(|session| Some(session.access_token.as_str()) == token);
    let may = session.is_some_and(|session| session.is_live && session.scope.contains(PLAN_SCOPE));
    (!may).then(|| (StatusCode::UNAUTHORIZED, Json(json!({"detail": "Unauthorized"}))).into_response())
}

pub async fn models(State(site): State<Arc<Shared>>, headers: HeaderMap) -> Response {
    let models = [("internal", "hide"), ("scripted", "list"), ("scripted-mini", "list")]
        .map(|(slug, visibility)| json!({"slug": slug, "display_name": slug, "visibility": visibility}));
    unauthorized(&site, &headers).unwrap_or_else(|| Json(json!({"models": models})).into_response())
}

/// The parameter that a plan does not take, if there is one.
fn unsupported(request: &Value) -> Option<&'static str> {
    let has = |list: &str, test: fn(&Value) -> bool| request[list].as_array().is_some_and(|list| list.iter().any(test));
    let rules = [
        ("store", request["store"] != false),
        ("stream", request["stream"] != true),
        ("input", !request["input"].is_array() || has("input", |item| item["role"] == "system")),
        ("tools", has("tools", |tool| tool["type"] != "namespace" && tool["type"] != "web_search")),
    ];
    let broken = rules.into_iter().find_map(|(parameter, is_broken)| is_broken.then_some(parameter));
    broken.or_else(|| UNSUPPORTED.split(' ').find(|field| request.get(field).is_some()))
}

pub async fn respond(State(site): State<Arc<Shared>>, headers: HeaderMap, Json(mut request): Json<Value>) -> Response {
    if let Some(refusal) = unauthorized(&site, &headers) {
        return refusal;
    }
    if let Some(param) = unsupported(&request) {
        let code = "subscription_sharing_unsupported_capability";
        let error = json!({"code": code, "param": param, "message": format!("Unsupported: {param}")});
        return (StatusCode::BAD_REQUEST, Json(json!({"error": error}))).into_response();
    }
    // The scripted model finds the tools where other callers put them.
    if request["input"][0]["type"] == "additional_tools" && request["input"][0]["role"] == "developer" {
        request["tools"] = request["input"].as_array_mut().expect("it was checked").remove(0)["tools"].take();
    }
    let call = site.client.post(format!("{}/v1/responses", site.model_url)).bearer_auth(ScriptedModel::KEY);
    let answer = call.json(&request).send().await.expect("the scripted model outlives its stand-in");
    (answer.status(), Body::from_stream(answer.bytes_stream())).into_response()
}
