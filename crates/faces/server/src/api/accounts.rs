//! The handlers for accounts, and for the server itself.

use axum::Json;
use axum::body::Body;
use axum::http::StatusCode;
use towline_wire::api::{AccountGrants, AccountList, CreatedAccount, GithubToken, ServerInfo};

use super::Answer;
use super::request::{Asking, BODY_BYTES_MAX, json};

pub(super) async fn create(asking: Asking, body: Body) -> Answer<(StatusCode, Json<CreatedAccount>)> {
    let owner = asking.caller.require_owner("manage accounts")?;
    Ok((StatusCode::CREATED, Json(asking.host.accounts.create(owner, json(body, BODY_BYTES_MAX).await?).await?)))
}

pub(super) async fn list(asking: Asking) -> Answer<Json<AccountList>> {
    let owner = asking.caller.require_owner("manage accounts")?;
    Ok(Json(AccountList { accounts: asking.host.accounts.list(owner).await? }))
}

pub(super) async fn grants(asking: Asking) -> Answer<Json<AccountGrants>> {
    let owner = asking.caller.require_owner("manage accounts")?;
    Ok(Json(AccountGrants { grants: asking.host.accounts.grants(owner, asking.path("id")).await? }))
}

pub(super) async fn set_grants(asking: Asking, body: Body) -> Answer<StatusCode> {
    let owner = asking.caller.require_owner("manage accounts")?;
    let AccountGrants { grants } = json(body, BODY_BYTES_MAX).await?;
    asking.host.accounts.set_grants(owner, asking.path("id"), &grants).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn delete(asking: Asking) -> Answer<StatusCode> {
    let owner = asking.caller.require_owner("manage accounts")?;
    asking.host.controls.delete_account(owner, asking.path("id")).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn set_github_token(asking: Asking, body: Body) -> Answer<StatusCode> {
    let GithubToken { token } = json(body, BODY_BYTES_MAX).await?;
    asking.host.repositories.set_github_token(&asking.caller, &token).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn end_sessions(asking: Asking) -> Answer<StatusCode> {
    asking.host.sessions.end_all(&asking.caller).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn server(asking: Asking) -> Answer<Json<ServerInfo>> {
    Ok(Json(asking.host.info(&asking.caller)?))
}

pub(super) async fn set_variables(asking: Asking, body: Body) -> Answer<StatusCode> {
    let owner = asking.caller.require_owner("set the server's variables")?;
    asking.host.variables.set(owner, json(body, BODY_BYTES_MAX).await?).await?;
    Ok(StatusCode::NO_CONTENT)
}
