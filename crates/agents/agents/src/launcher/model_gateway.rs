//! The model gateway: a guest calls it with a dummy key, and it adds the real one within the agent's budget and grants.

use std::sync::{Arc, OnceLock, Weak};

use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use futures_util::StreamExt;
use serde_json::json;
use tokio::sync::Semaphore;
use towline_accounts::Caller;
use towline_harness::{DUMMY_KEY, Fault, Meter, ModelAccess, Shortfall, StepBarrier};
use towline_model::{Cost, ModelError, Models, Relayed, RelayedBody};
use towline_wire::api::{ContextUse, FailureReason, TurnFailure};
use towline_wire::endpoint::Network;
use towline_workspaces::Checkpointer;

/// The providers' own limit.
const REQUEST_BYTES_MAX: usize = 32 << 20;

/// How many calls one sandbox may make at once. A further one waits.
const CALLS_MAX: usize = 16;

/// Agents retry a 401, a 403 or a 429, or take it for a lapsed sign-in.
const REFUSED: StatusCode = StatusCode::BAD_REQUEST;

pub(super) struct ModelGateway {
    pub meter: Arc<Meter>,
    pub step_barrier: Arc<StepBarrier>,
    /// Set for a hosted agent, once its sandbox has started.
    pub checkpointer: OnceLock<Weak<Checkpointer>>,
    models: Models,
    model_access: Arc<dyn ModelAccess>,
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

impl ModelGateway {
    pub fn new(models: Models, model_access: Arc<dyn ModelAccess>, caller: Caller) -> Arc<Self> {
        Arc::new(Self {
            meter: Arc::default(),
            step_barrier: Arc::default(),
            checkpointer: OnceLock::new(),
            models,
            model_access,
            caller,
            calls: Semaphore::new(CALLS_MAX).into(),
        })
    }

    pub(super) fn router(self: Arc<Self>, network: &Network) -> Router {
        let is_confined = *network != Network::Public;
        let handler = post(async move |request: Request| self.call(request, is_confined).await);
        Relayed::paths().fold(Router::new(), |router, path| router.route(&path, handler.clone()))
    }

    /// With `is_confined`, the provider may not reach the network for the sandbox either.
    async fn call(&self, request: Request, is_confined: bool) -> Response {
        let place = self.calls.clone().acquire_owned().await;
        let (head, body) = request.into_parts();
        let too_large = |_| format!("a request must come whole, and be at most {} MiB", REQUEST_BYTES_MAX >> 20);
        let body = to_bytes(body, REQUEST_BYTES_MAX).await.map_err(too_large);
        let relayed = body.and_then(|body| Relayed::new(head.uri.path(), &head.headers, body));
        // A request that cannot be read may have been a step.
        let is_step = relayed.as_ref().map_or(true, |relayed| relayed.is_step);
        let answer = match relayed {
            Ok(Relayed { network_use: Some(what), .. }) if is_confined => {
                let cause = format!(
                    "the request has {what}, by which the provider might reach the network, and this sandbox's network \
                     is restricted: leave that out, or start the agent with the network `public`"
                );
                Err((REFUSED, FailureReason::Model.because(cause)))
            }
            Ok(mut relayed) if is_step => {
                let calls = std::mem::take(&mut relayed.answered_calls);
                let (answer, ()) = tokio::join!(self.relay(relayed), self.store_work_of(calls));
                self.step_barrier.pass().await;
                answer
            }
            Ok(relayed) => self.relay(relayed).await,
            Err(cause) => Err((REFUSED, FailureReason::Model.because(cause))),
        };
        match answer {
            Ok(response) => response.map(|pieces| Body::from_stream(pieces.inspect(move |_| _ = &place))),
            Err((status, failure)) => {
                let response = refusal(status, &failure.message);
                if is_step || failure.reason == FailureReason::Budget {
                    self.meter.set_fault(Some(Fault::Failed(failure)));
                }
                response
            }
        }
    }

    /// A guest runs its own tools, so only holding the model's answer back keeps the next one from starting before the
    /// last step's files are stored, even if it reports that step late. The agent's actor reports a failure, when it
    /// makes that step's checkpoint.
    async fn store_work_of(&self, calls: Vec<String>) {
        if let Some(checkpointer) = self.checkpointer.get().and_then(Weak::upgrade)
            && (calls.is_empty() || !self.step_barrier.pass_after(calls).await)
        {
            checkpointer.capture().await.ok();
        }
    }

    async fn relay(&self, relayed: Relayed) -> Result<Response<RelayedBody>, (StatusCode, TurnFailure)> {
        self.meter.allow_call().map_err(|fault| (REFUSED, fault))?;
        let providers = self.model_access.allow_call().await.map_err(|fault| (REFUSED, fault))?;
        let granted = self.caller.require_model(&relayed.model, &providers);
        granted.map_err(|refusal| (REFUSED, FailureReason::Model.because(refusal.message)))?;

        let meter = self.meter.clone();
        let model_access = self.model_access.clone();
        let limit = providers.facts(&relayed.model).context_tokens;
        let mut context = relayed.is_step.then_some(ContextUse { tokens: 0, limit });
        let spend = move |cost| {
            if let (Cost::Reported(usage), Some(context)) = (&cost, &mut context) {
                context.tokens =
                    context.tokens.saturating_add(usage.prompt_tokens).saturating_add(usage.completion_tokens);
                meter.set_context(*context);
            }
            let tokens = meter.spend(cost);
            let model_access = model_access.clone();
            tokio::spawn(async move { model_access.charge(tokens).await });
        };
        let meter = relayed.is_step.then(|| self.meter.clone());
        meter.iter().for_each(|meter| meter.set_fault(None));
        let ended = move |ending| {
            if let Some(meter) = &meter {
                meter.set_fault(match ending {
                    Ok(finish) => Shortfall::of(finish).map(Fault::Unfinished),
                    Err(ModelError::Refused(_)) => Some(Fault::Unfinished(Shortfall::Refused)),
                    Err(error) => Some(Fault::Failed(FailureReason::Model.because(error))),
                });
            }
        };
        match self.models.relay(&providers, relayed, spend, ended).await {
            Ok(response) => Ok(response),
            Err(error @ ModelError::Transient { .. }) => {
                Err((StatusCode::BAD_GATEWAY, FailureReason::Model.because(error)))
            }
            Err(error) => Err((REFUSED, FailureReason::Model.because(error))),
        }
    }
}

/// In a shape that the clients of both providers show.
fn refusal(status: StatusCode, cause: &str) -> Response {
    let kind = if status.is_server_error() { "api_error" } else { "invalid_request_error" };
    let body = json!({ "type": "error", "error": { "type": kind, "message": format!("Towline: {cause}") } });
    (status, Json(body)).into_response()
}
