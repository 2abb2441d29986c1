//! The handlers under `/api/disk`.

use axum::Json;
use towline_wire::api::DiskUsage;

use super::Answer;
use super::request::Asking;

pub(super) async fn usage(asking: Asking) -> Answer<Json<DiskUsage>> {
    Ok(Json(asking.host.disk.usage(&asking.caller).await?))
}

pub(super) async fn prune(asking: Asking) -> Answer<Json<DiskUsage>> {
    Ok(Json(asking.host.disk.prune(&asking.caller).await?))
}
