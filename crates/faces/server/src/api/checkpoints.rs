//! The handlers for an agent's checkpoints, forks and diffs.

use axum::Json;
use axum::body::Body;
use axum::http::{StatusCode, Uri, header};
use axum::response::IntoResponse;
use towline_wire::api::{AgentAnswer, AgentList, CheckpointList, CheckpointQuery, DiffQuery, Diffstat};

use super::Answer;
use super::request::{Asking, BODY_BYTES_MAX, json, query};

pub(super) async fn list(asking: Asking, uri: Uri) -> Answer<Json<CheckpointList>> {
    let agent = asking.agent().await?;
    let wanted = CheckpointQuery::from_pairs(query::<Vec<_>>(&uri)?)?;
    Ok(Json(asking.host.checkpoints.list(&agent, wanted).await?))
}

pub(super) async fn save(asking: Asking) -> Answer<Json<AgentAnswer>> {
    Ok(Json(AgentAnswer { agent: asking.host.checkpoints.save(&asking.agent().await?).await? }))
}

pub(super) async fn rewind(asking: Asking, body: Body) -> Answer<Json<AgentAnswer>> {
    let agent = asking.agent().await?;
    let rewind = json(body, BODY_BYTES_MAX).await?;
    Ok(Json(AgentAnswer { agent: asking.host.checkpoints.rewind(&asking.caller, &agent, rewind).await? }))
}

pub(super) async fn fork(asking: Asking, body: Body) -> Answer<(StatusCode, Json<AgentAnswer>)> {
    let parent = asking.agent().await?;
    let fork = json(body, BODY_BYTES_MAX).await?;
    let (agent, is_new) = asking.host.checkpoints.fork(&asking.caller, &parent, fork).await?;
    Ok((if is_new { StatusCode::CREATED } else { StatusCode::OK }, Json(AgentAnswer { agent })))
}

pub(super) async fn attempts(asking: Asking) -> Answer<Json<AgentList>> {
    Ok(Json(asking.host.checkpoints.attempts(&asking.caller, &asking.agent().await?).await?))
}

pub(super) async fn diff(asking: Asking, uri: Uri) -> Answer<impl IntoResponse> {
    let patch = asking.host.work.diff(&asking.caller, &asking.agent().await?, diff_query(&uri)?).await?;
    Ok(([(header::CONTENT_TYPE, "text/x-patch")], Body::from_stream(patch)))
}

pub(super) async fn diffstat(asking: Asking, uri: Uri) -> Answer<Json<Diffstat>> {
    Ok(Json(asking.host.work.diffstat(&asking.caller, &asking.agent().await?, diff_query(&uri)?).await?))
}

fn diff_query(uri: &Uri) -> Answer<DiffQuery> {
    Ok(DiffQuery::from_pairs(query::<Vec<_>>(uri)?)?)
}
