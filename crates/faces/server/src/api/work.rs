//! The handlers by which an agent's files go in, and its work comes out.

use axum::Json;
use axum::body::{Body, Bytes};
use axum::http::{StatusCode, Uri, header};
use axum::response::IntoResponse;
use futures_util::{Stream, TryStreamExt};
use serde::Deserialize;
use towline_wire::api::{AgentId, Progress, PullRequestAnswer, Refusal, Slug, Synced, Unsaved};

use super::Answer;
use super::request::{Asking, BODY_BYTES_MAX, LARGE_BODY_BYTES_MAX, Upload, json, query};

fn archive(body: Body) -> impl Stream<Item = Result<Bytes, Refusal>> {
    Upload::pieces(body)
        .map_err(|error| Slug::InvalidRequest.because(format!("the archive did not arrive whole: {error}")))
}

pub(super) async fn upload(asking: Asking, body: Body) -> Answer<StatusCode> {
    let archive = archive(body);
    asking.host.uploads.upload(&asking.caller, &asking.agent().await?, None, archive).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Building {
    base: AgentId,
}

pub(super) async fn upload_changes(asking: Asking, uri: Uri, body: Body) -> Answer<StatusCode> {
    let archive = archive(body);
    let agent = asking.agent().await?;
    asking.host.uploads.upload(&asking.caller, &agent, Some(query::<Building>(&uri)?.base), archive).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn progress(asking: Asking) -> Answer<Json<Progress>> {
    Ok(Json(asking.host.work.progress(&asking.agent().await?).await))
}

pub(super) async fn sync_with_remote(asking: Asking) -> Answer<Json<Synced>> {
    Ok(Json(asking.host.work.sync_with_remote(&asking.caller, &asking.agent().await?).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Syncing {
    digest: String,
    base: Option<AgentId>,
}

pub(super) async fn sync_with_upload(asking: Asking, uri: Uri, body: Body) -> Answer<Json<Synced>> {
    let archive = archive(body);
    let agent = asking.agent().await?;
    let Syncing { digest, base } = query(&uri)?;
    Ok(Json(asking.host.work.sync_with_upload(&asking.caller, &agent, &digest, base, archive).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fetching {
    #[serde(default)]
    whole: bool,
}

pub(super) async fn commits(asking: Asking, uri: Uri) -> Answer<impl IntoResponse> {
    let agent = asking.agent().await?;
    let commits = asking.host.work.commits(&asking.caller, &agent, query::<Fetching>(&uri)?.whole).await?;
    Ok(([(header::CONTENT_TYPE, "application/octet-stream")], Body::from_stream(commits)))
}

pub(super) async fn versions(asking: Asking) -> Answer<impl IntoResponse> {
    let versions = asking.host.work.versions(&asking.caller, &asking.agent().await?).await?;
    Ok(([(header::CONTENT_TYPE, "application/octet-stream")], Body::from_stream(versions)))
}

pub(super) async fn mark_applied(asking: Asking, body: Body) -> Answer<StatusCode> {
    let agent = asking.agent().await?;
    asking.host.work.mark_applied(&asking.caller, &agent, json(body, BODY_BYTES_MAX).await?).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn unsaved(asking: Asking) -> Answer<Json<Unsaved>> {
    Ok(Json(asking.host.work.unsaved(&asking.caller, &asking.agent().await?).await))
}

pub(super) async fn pull_request(asking: Asking) -> Answer<Json<PullRequestAnswer>> {
    let pull_request = asking.host.work.pull_request(&asking.caller, &asking.agent().await?).await?;
    Ok(Json(PullRequestAnswer { pull_request, pushed: None }))
}

pub(super) async fn open_pull_request(asking: Asking, body: Body) -> Answer<(StatusCode, Json<PullRequestAnswer>)> {
    let agent = asking.agent().await?;
    let new = json(body, LARGE_BODY_BYTES_MAX).await?;
    let (answer, is_new) = asking.host.work.open_pull_request(&asking.caller, &agent, &new).await?;
    Ok((if is_new { StatusCode::CREATED } else { StatusCode::OK }, Json(answer)))
}
