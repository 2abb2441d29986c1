//! The handlers for server-sent events: one agent's transcript, and all of an account's agents.

use std::convert::Infallible;

use axum::body::Body;
use axum::http::{HeaderMap, Uri};
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use towline_agents::{AccountEvent, Event};
use towline_wire::api::Erased;

use super::Answer;
use super::agents::Reading;
use super::request::{Asking, query};

const EVENTS_PER_WRITE_MAX: usize = 256;

fn named(name: &str) -> sse::Event {
    sse::Event::default().event(name)
}

fn respond(asking: Asking, events: impl Stream<Item = Result<sse::Event, axum::Error>> + Send + 'static) -> Response {
    let events = events.map(|event| Ok::<_, Infallible>(event.expect("events have string keys")));
    let stream = Sse::new(events.take_until(asking.until_cut_off())).keep_alive(KeepAlive::default());
    // All that has been read from the store goes out as one piece, where the limit on unsent answers counts it.
    let in_batches = |body: Body| {
        let batches = body.into_data_stream().try_ready_chunks(EVENTS_PER_WRITE_MAX);
        Body::from_stream(batches.map_ok(|events| events.concat()).map_err(|failed| failed.1))
    };
    // Tells nginx and its like not to hold events back.
    ([("x-accel-buffering", "no")], stream.into_response().map(in_batches)).into_response()
}

pub(super) async fn of_agent(asking: Asking, uri: Uri, headers: HeaderMap) -> Answer<Response> {
    let agent = asking.agent().await?;
    let after = match headers.get("last-event-id").filter(|id| !id.is_empty()) {
        Some(id) => String::from_utf8_lossy(id.as_bytes()).parse()?,
        None => query::<Reading>(&uri)?.after,
    };
    let events = asking.host.agents.events(&agent, after).await?.map(|event| match event {
        Event::Row(cursor, row) => named("row").id(cursor.to_string()).json_data(row),
        Event::Delta(delta) => named("delta").json_data(delta),
        Event::Status(cursor, agent) => named("status").id(cursor.to_string()).json_data(agent),
    });
    Ok(respond(asking, events))
}

pub(super) async fn of_account(asking: Asking) -> Response {
    let events = asking.host.listing.follow(&asking.caller).map(|event| match event {
        AccountEvent::Agent(agent) => named("agent").json_data(agent),
        AccountEvent::Erased(id) => named("erased").json_data(Erased { id }),
    });
    respond(asking, stream::iter([Ok(named("ready").data("{}"))]).chain(events))
}
