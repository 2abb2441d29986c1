//! The caller's notifications as a stream of events: for a `GET`, and for `subscriptions/listen`, which replaces it.

use std::convert::Infallible;
use std::future::ready;
use std::time::Duration;

use axum::http::HeaderMap;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use towline_wire::Answer;
use towline_wire::channel::{Mcp, ServerChannel};

use crate::Relay;
use crate::rpc::{Params, refuse};

/// The wait before the caller is asked again. Its notifications end at once while none is attached.
const RECONNECT_WAIT: Duration = Duration::from_secs(10);
/// What a subscription may ask for, and the method that each stands for.
const TOPICS: [(&str, &str); 2] = [
    ("toolsListChanged", "notifications/tools/list_changed"),
    ("resourcesListChanged", "notifications/resources/list_changed"),
];

/// It is parsed and serialized again, so that it is one line and can only be a notification.
#[derive(Serialize, Deserialize)]
struct Notification {
    #[serde(skip_deserializing)]
    jsonrpc: &'static str,
    method: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    params: Option<Value>,
}

impl Notification {
    fn into_event(self) -> Event {
        Event::default().json_data(Self { jsonrpc: "2.0", ..self }).expect("JSON serializes")
    }
}

/// Ends when the caller leaves. The client then opens it again.
pub fn all(relay: &Relay, headers: &HeaderMap) -> Response {
    let retry = stream::once(ready(Event::default().retry(RECONNECT_WAIT)));
    serve(relay, headers, || retry.chain(from_caller(relay).map(Notification::into_event)))
}

/// Goes on from one caller to the next, since a client need not subscribe again.
pub fn listen(relay: &Relay, headers: &HeaderMap, id: &RawValue, params: &Params) -> Response {
    let asked = params.get("notifications").unwrap_or(&Value::Null);
    let topics: Vec<_> = TOPICS.into_iter().filter(|(topic, _)| asked[*topic] == true).collect();
    let meta = json!({ "io.modelcontextprotocol/subscriptionId": id });
    let granted: Params = topics.iter().map(|(topic, _)| (topic.to_string(), true.into())).collect();
    let acknowledgment = Notification {
        jsonrpc: "2.0",
        method: "notifications/subscriptions/acknowledged".into(),
        params: Some(json!({ "_meta": meta, "notifications": granted })),
    };
    serve(relay, headers, || {
        let later = stream::repeat(relay.clone()).then(|relay| async move {
            tokio::time::sleep(RECONNECT_WAIT).await;
            from_caller(&relay)
        });
        let changes = from_caller(relay)
            .chain(later.flatten())
            .filter(move |change| ready(topics.iter().any(|(_, method)| change.method == *method)))
            .map(move |change| Notification { params: Some(json!({ "_meta": meta })), ..change });
        stream::once(ready(acknowledgment)).chain(changes).map(Notification::into_event)
    })
}

fn from_caller(relay: &Relay) -> impl Stream<Item = Notification> + Send + use<> {
    (relay.ask)(ServerChannel::Mcp(Mcp::Notifications))
        .map(|response| Answer::decode(response).ok()?.0.ok())
        .take_while(|body| ready(body.is_some()))
        .filter_map(|body| ready(body.and_then(|body| serde_json::from_slice(&body).ok())))
}

/// `open` is called only if the limits admit another stream.
fn serve<S>(relay: &Relay, headers: &HeaderMap, open: impl FnOnce() -> S) -> Response
where
    S: Stream<Item = Event> + Send + 'static,
{
    let slot = match relay.limiter.stream(headers) {
        Ok(slot) => slot,
        Err(refusal) => return refuse(refusal),
    };
    let events = open().map(move |event| {
        let _held = &slot;
        Ok::<_, Infallible>(event)
    });
    Sse::new(events).keep_alive(KeepAlive::new()).into_response()
}
