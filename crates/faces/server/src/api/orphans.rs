//! The handlers under `/api/orphans`.

use axum::Json;
use axum::body::Body;
use axum::http::StatusCode;
use towline_wire::api::{AgentAnswer, OrphanList};

use super::Answer;
use super::request::{Asking, BODY_BYTES_MAX, json};

pub(super) async fn list(asking: Asking) -> Answer<Json<OrphanList>> {
    let owner = asking.caller.require_owner("list orphans")?;
    Ok(Json(OrphanList { orphans: asking.host.orphans.list(owner).await? }))
}

pub(super) async fn adopt(asking: Asking, body: Body) -> Answer<(StatusCode, Json<AgentAnswer>)> {
    asking.caller.require_owner("adopt orphans")?;
    let adoption = json(body, BODY_BYTES_MAX).await?;
    let agent = asking.host.orphans.adopt(&asking.caller, asking.path("id"), adoption).await?;
    Ok((StatusCode::CREATED, Json(AgentAnswer { agent })))
}

pub(super) async fn remove(asking: Asking) -> Answer<StatusCode> {
    let owner = asking.caller.require_owner("remove orphans")?;
    asking.host.orphans.remove(owner, asking.path("id")).await?;
    Ok(StatusCode::NO_CONTENT)
}
