//! The handlers for one command, or one file, in an agent's sandbox.

use axum::Json;
use axum::body::Body;
use axum::http::{StatusCode, Uri, header};
use axum::response::IntoResponse;
use futures_util::TryStreamExt;
use serde::Deserialize;
use towline_wire::api::{Agent, ExecResult, Slug};

use super::Answer;
use super::request::{Asking, BODY_BYTES_MAX, Upload, json, query};

pub(super) async fn exec(asking: Asking, body: Body) -> Answer<Json<ExecResult>> {
    let agent = asking.agent().await?;
    let request = json(body, BODY_BYTES_MAX).await?;
    let result = asking.unless_revoked(asking.host.work.exec(&asking.caller, &agent, request)).await?;
    keep_changes(&asking, &agent).await;
    Ok(Json(result))
}

/// What was changed in an idle agent becomes a checkpoint, and counts in its `changes`. If that fails, the request has
/// still been carried out, and the next turn makes the checkpoint.
async fn keep_changes(asking: &Asking, agent: &Agent) {
    if !agent.status.is_active() {
        asking.host.checkpoints.save(agent).await.ok();
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    path: String,
}

pub(super) async fn read_file(asking: Asking, uri: Uri) -> Answer<impl IntoResponse> {
    let agent = asking.agent().await?;
    let content = asking.host.work.read_file(&asking.caller, &agent, &query::<File>(&uri)?.path).await?;
    Ok(([(header::CONTENT_TYPE, "application/octet-stream")], Body::from_stream(content)))
}

pub(super) async fn write_file(asking: Asking, uri: Uri, body: Body) -> Answer<StatusCode> {
    let content = Upload::pieces(body)
        .map_err(|error| Slug::InvalidRequest.because(format!("the file did not arrive whole: {error}")));
    let agent = asking.agent().await?;
    asking.host.work.write_file(&asking.caller, &agent, &query::<File>(&uri)?.path, content).await?;
    keep_changes(&asking, &agent).await;
    Ok(StatusCode::NO_CONTENT)
}
