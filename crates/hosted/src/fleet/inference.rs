//! The model gateway: a guest calls it with a dummy key, and it adds the real one within the agent's budget and grants.

use std::sync::Arc;

use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use futures_util::StreamExt;
use serde_json::json;
use tokio::sync::Semaphore;
use towline_agent::{DUMMY_KEY, Meter, Sponsor};
use towline_model::{Models, Relayed};
use towline_wire::api::{FailureReason, TurnFailure};

use crate::Caller;

/// The providers' own limit.
const REQUEST_BYTES_MAX: usize = 32 << 20;

/// Of one sandbox. A further call waits its turn.
const CALLS_MAX: usize = 16;

pub(crate) struct Inference {
    pub meter: Arc<Meter>,
    models: Models,
    sponsor: Arc<dyn Sponsor>,
    caller: Caller,
    calls: Arc<Semaphore>,
}

/// For each provider, the variables that lead its clients here. `services` is the sandbox's port 80.
pub(super) fn variables(services: &str) -> [[(&'static str, String); 2]; 2] {
    [
        [("ANTHROPIC_BASE_URL", format!("{services}/anthropic")), ("ANTHROPIC_API_KEY", DUMMY_KEY.into())],
        [("OPENAI_BASE_URL", format!("{services}/openai/v1")), ("OPENAI_API_KEY", DUMMY_KEY.into())],
    ]
}

impl Inference {
    pub fn new(models: Models, sponsor: Arc<dyn Sponsor>, caller: Caller) -> Arc<Self> {
        Arc::new(Self { meter: Arc::default(), models, sponsor, caller, calls: Semaphore::new(CALLS_MAX).into() })
    }

    pub(super) fn router(self: &Arc<Self>) -> Router {
        let gateway = self.clone();
        let handler = post(async move |request: Request| {
            gateway.call(request).await.unwrap_or_else(|(status, fault)| gateway.refuse(status, fault))
        });
        Relayed::paths().fold(Router::new(), |router, path| router.route(path, handler.clone()))
    }

    /// In a shape that the clients of both providers show.
    fn refuse(&self, status: StatusCode, fault: TurnFailure) -> Response {
        let kind = if status.is_server_error() { "api_error" } else { "invalid_request_error" };
        let body =
            json!({ "type": "error", "error": { "type": kind, "message": format!("Towline: {}", fault.message) } });
        self.meter.set_fault(Some(fault));
        (status, Json(body)).into_response()
    }

    async fn call(&self, request: Request) -> Result<Response, (StatusCode, TurnFailure)> {
        // Agents retry a 401, a 403 or a 429, or take it for a lapsed sign-in.
        let refused = |fault| (StatusCode::BAD_REQUEST, fault);
        let invalid = |cause: String| refused(FailureReason::Model.because(cause));
        let turn = self.calls.clone().acquire_owned().await;
        let (head, body) = request.into_parts();
        let too_large =
            |_| invalid(format!("a request must come whole, and be at most {} MiB", REQUEST_BYTES_MAX >> 20));
        let body = to_bytes(body, REQUEST_BYTES_MAX).await.map_err(too_large)?;
        let relayed = Relayed::new(head.uri.path(), &head.headers, body).map_err(invalid)?;
        self.meter.allow_call().map_err(refused)?;
        let providers = self.sponsor.allow_call().await.map_err(refused)?;
        self.caller.require_model(relayed.model(), &providers).map_err(|refusal| invalid(refusal.message))?;

        let (meter, sponsor) = (self.meter.clone(), self.sponsor.clone());
        let spend = move |cost| {
            let (tokens, sponsor) = (meter.spend(cost), sponsor.clone());
            tokio::spawn(async move { sponsor.charge(tokens).await });
        };
        let (response, fault) = self.models.relay(&providers, relayed, spend).await.map_err(|error| match error {
            towline_model::ModelError::Transient { .. } => {
                (StatusCode::BAD_GATEWAY, FailureReason::Model.because(error))
            }
            error => invalid(error.to_string()),
        })?;
        self.meter.set_fault(fault.map(|error| FailureReason::Model.because(error)));
        Ok(response.map(|pieces| Body::from_stream(pieces.inspect(move |_| _ = &turn))))
    }
}
