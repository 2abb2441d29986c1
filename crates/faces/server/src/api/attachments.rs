//! The handlers under `/api/attachments`.

use axum::Json;
use axum::body::Body;
use axum::http::{StatusCode, Uri, header};
use axum::response::IntoResponse;
use serde::Deserialize;
use towline_wire::api::{ATTACHMENT_BYTES_MAX, AttachmentAnswer};

use super::Answer;
use super::request::{Asking, query, whole};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Named {
    name: String,
}

pub(super) async fn upload(asking: Asking, uri: Uri, body: Body) -> Answer<(StatusCode, Json<AttachmentAnswer>)> {
    let _place = asking.host.attachments.place_for_upload(&asking.caller).await;
    let bytes = whole(body, ATTACHMENT_BYTES_MAX).await?;
    let attachment = asking.host.attachments.upload(&asking.caller, &query::<Named>(&uri)?.name, bytes.into()).await?;
    Ok((StatusCode::CREATED, Json(AttachmentAnswer { attachment })))
}

pub(super) async fn download(asking: Asking) -> Answer<impl IntoResponse> {
    let (attachment, bytes) = asking.host.attachments.download(&asking.caller, asking.path("attachmentId")).await?;
    Ok(([(header::CONTENT_TYPE, attachment.media_type), (header::CONTENT_DISPOSITION, "attachment".into())], bytes))
}
