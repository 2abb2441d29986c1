//! The handlers for agents and their conversations.

use axum::Json;
use axum::body::Body;
use axum::http::{StatusCode, Uri};
use serde::Deserialize;
use towline_agents::ListQuery;
use towline_wire::api::{Agent, AgentAnswer, AgentList, AgentResult, Cursor, Page, Refusal, Sent, Slug, Tail};

use super::Answer;
use super::request::{Asking, BODY_BYTES_MAX, LARGE_BODY_BYTES_MAX, json, query};

type Shown = Answer<Json<AgentAnswer>>;

fn shown(agent: Result<Agent, Refusal>) -> Shown {
    Ok(Json(AgentAnswer { agent: agent? }))
}

pub(super) async fn start(asking: Asking, body: Body) -> Answer<(StatusCode, Json<AgentAnswer>)> {
    let (agent, new) = asking.host.starter.start(&asking.caller, json(body, LARGE_BODY_BYTES_MAX).await?).await?;
    Ok((if new { StatusCode::CREATED } else { StatusCode::OK }, Json(AgentAnswer { agent })))
}

pub(super) async fn list(asking: Asking, uri: Uri) -> Answer<Json<AgentList>> {
    Ok(Json(asking.host.listing.list(&asking.caller, ListQuery::from_pairs(query(&uri)?)?).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Waiting {
    #[serde(default)]
    wait: String,
}

pub(super) async fn result(asking: Asking, uri: Uri) -> Answer<Json<AgentResult>> {
    let agent = asking.agent().await?;
    let seconds = match query::<Waiting>(&uri)?.wait.trim() {
        "" => 0,
        wait => wait
            .parse()
            .map_err(|_| Slug::InvalidRequest.because(format!("`wait` is in whole seconds, not {wait:?}")))?,
    };
    Ok(Json(asking.unless_revoked(asking.host.agents.result(&agent, seconds)).await?))
}

pub(super) async fn show(asking: Asking) -> Shown {
    shown(Ok(asking.agent().await?))
}

pub(super) async fn stop(asking: Asking) -> Shown {
    shown(asking.host.controls.stop(&asking.agent().await?).await)
}

pub(super) async fn resume(asking: Asking) -> Shown {
    shown(asking.host.controls.resume(&asking.agent().await?).await)
}

pub(super) async fn change(asking: Asking, body: Body) -> Shown {
    let agent = asking.agent().await?;
    shown(asking.host.controls.change(&asking.caller, &agent, json(body, BODY_BYTES_MAX).await?).await)
}

pub(super) async fn retire(asking: Asking) -> Shown {
    shown(asking.host.controls.retire(&asking.agent().await?).await)
}

pub(super) async fn set_variables(asking: Asking, body: Body) -> Answer<StatusCode> {
    let agent = asking.agent().await?;
    asking.host.controls.set_variables(&asking.caller, &agent, json(body, BODY_BYTES_MAX).await?).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn erase(asking: Asking) -> Answer<StatusCode> {
    asking.host.controls.erase(&asking.agent().await?).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn send(asking: Asking, body: Body) -> Answer<(StatusCode, Json<Sent>)> {
    // The body is read first, so that the agent's status is fresh, and judged second.
    let message = json(body, BODY_BYTES_MAX).await;
    let agent = asking.host.messages.recipient(&asking.caller, asking.path("id")).await?;
    Ok((StatusCode::ACCEPTED, Json(asking.host.messages.send(&asking.caller, &agent, message?).await?)))
}

pub(super) async fn edit(asking: Asking, body: Body) -> Shown {
    let agent = asking.agent().await?;
    shown(asking.host.messages.edit(&agent, asking.path("messageId"), json(body, BODY_BYTES_MAX).await?).await)
}

pub(super) async fn withdraw(asking: Asking) -> Shown {
    shown(asking.host.messages.withdraw(&asking.agent().await?, asking.path("messageId")).await)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Reading {
    #[serde(default)]
    pub after: Cursor,
}

pub(super) async fn page(asking: Asking, uri: Uri) -> Answer<Json<Page>> {
    let agent = asking.agent().await?;
    Ok(Json(asking.unless_revoked(asking.host.agents.page(&agent, query::<Reading>(&uri)?.after)).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Backwards {
    before: Option<u64>,
}

pub(super) async fn tail(asking: Asking, uri: Uri) -> Answer<Json<Tail>> {
    Ok(Json(asking.host.agents.tail(&asking.agent().await?, query::<Backwards>(&uri)?.before).await?))
}
