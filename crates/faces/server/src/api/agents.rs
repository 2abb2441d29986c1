//! The handlers for agents and their conversations.

use std::convert::Infallible;

use axum::Json;
use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::IntoResponse;
use axum::response::sse::{self, KeepAlive, Sse};
use futures_util::{StreamExt, TryStreamExt};
use serde::Deserialize;
use towline_agents::Event;
use towline_wire::api::{Agent, AgentAnswer, AgentList, Cursor, Page, Refusal, Sent, Slug, Tail};

use super::Answer;
use super::request::{Asking, BODY_BYTES_MAX, LARGE_BODY_BYTES_MAX, json, query};

const EVENTS_PER_WRITE_MAX: usize = 256;

type Shown = Answer<Json<AgentAnswer>>;

fn shown(agent: Result<Agent, Refusal>) -> Shown {
    Ok(Json(AgentAnswer { agent: agent? }))
}

pub(super) async fn start(asking: Asking, body: Body) -> Answer<(StatusCode, Json<AgentAnswer>)> {
    let (agent, new) = asking.host.starter.start(&asking.caller, json(body, LARGE_BODY_BYTES_MAX).await?).await?;
    Ok((if new { StatusCode::CREATED } else { StatusCode::OK }, Json(AgentAnswer { agent })))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Listing {
    after: Option<u64>,
    limit: Option<u64>,
    #[serde(default)]
    prefix: String,
}

pub(super) async fn list(asking: Asking, uri: Uri) -> Answer<Json<AgentList>> {
    let Listing { after, limit, prefix } = query(&uri)?;
    Ok(Json(asking.host.agents.list(&asking.caller, &prefix, after, limit).await?))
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

pub(super) async fn change_model(asking: Asking, body: Body) -> Shown {
    let agent = asking.agent().await?;
    shown(asking.host.controls.change_model(&asking.caller, &agent, json(body, BODY_BYTES_MAX).await?).await)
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
struct Reading {
    #[serde(default)]
    after: Cursor,
}

pub(super) async fn page(asking: Asking, uri: Uri) -> Answer<Json<Page>> {
    let agent = asking.agent().await?;
    tokio::select! {
        page = asking.host.agents.page(&agent, query::<Reading>(&uri)?.after) => Ok(Json(page?)),
        () = asking.caller.revoked() => Err(Slug::InvalidToken.because("the token has been revoked").into()),
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Backwards {
    before: Option<u64>,
}

pub(super) async fn tail(asking: Asking, uri: Uri) -> Answer<Json<Tail>> {
    Ok(Json(asking.host.agents.tail(&asking.agent().await?, query::<Backwards>(&uri)?.before).await?))
}

pub(super) async fn events(asking: Asking, uri: Uri, headers: HeaderMap) -> Answer<impl IntoResponse> {
    let agent = asking.agent().await?;
    let after = match headers.get("last-event-id").filter(|id| !id.is_empty()) {
        Some(id) => String::from_utf8_lossy(id.as_bytes()).parse()?,
        None => query::<Reading>(&uri)?.after,
    };
    let events = asking.host.agents.events(&agent, after).await?.map(|event| {
        let named = |name| sse::Event::default().event(name);
        let encoded = match event {
            Event::Row(cursor, row) => named("row").id(cursor.to_string()).json_data(row),
            Event::Delta(delta) => named("delta").json_data(delta),
            Event::Status(cursor, agent) => named("status").id(cursor.to_string()).json_data(agent),
        };
        Ok::<_, Infallible>(encoded.expect("events have string keys"))
    });
    let stream = Sse::new(events.take_until(asking.until_cut_off())).keep_alive(KeepAlive::default());
    // All that has been read from the store goes out as one piece, where the limit on unsent answers counts it.
    let in_batches = |body: Body| {
        let batches = body.into_data_stream().try_ready_chunks(EVENTS_PER_WRITE_MAX);
        Body::from_stream(batches.map_ok(|events| events.concat()).map_err(|failed| failed.1))
    };
    // Tells nginx and its like not to hold events back.
    Ok(([("x-accel-buffering", "no")], stream.into_response().map(in_batches)))
}
