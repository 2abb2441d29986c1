//! The handlers for signing in with ChatGPT.

use axum::Json;
use axum::body::Body;
use towline_wire::api::{ChatgptAttempt, ChatgptSignOut, ChatgptStatus};

use super::Answer;
use super::request::{Asking, BODY_BYTES_MAX, json};

const ACT: &str = "use a ChatGPT plan";

pub(super) async fn status(asking: Asking) -> Answer<Json<ChatgptStatus>> {
    Ok(Json(asking.host.chatgpt.status(asking.caller.require_owner(ACT)?).await?))
}

pub(super) async fn begin(asking: Asking, body: Body) -> Answer<Json<ChatgptAttempt>> {
    let owner = asking.caller.require_owner(ACT)?;
    Ok(Json(asking.host.chatgpt.begin(owner, json(body, BODY_BYTES_MAX).await?).await?))
}

pub(super) async fn finish(asking: Asking, body: Body) -> Answer<Json<ChatgptStatus>> {
    let owner = asking.caller.require_owner(ACT)?;
    Ok(Json(asking.host.chatgpt.finish(owner, json(body, BODY_BYTES_MAX).await?).await?))
}

pub(super) async fn sign_out(asking: Asking) -> Answer<Json<ChatgptSignOut>> {
    Ok(Json(asking.host.chatgpt.sign_out(asking.caller.require_owner(ACT)?).await?))
}
