//! The handlers under `/api/images`.

use std::convert::Infallible;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::http::{StatusCode, Uri, header};
use axum::response::IntoResponse;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use tokio_util::io::StreamReader;
use towline_wire::api::{ImageAnswer, ImageList, Pull, PullEvent};

use super::Answer;
use super::request::{Asking, BODY_BYTES_MAX, Upload, json, query};

/// A pull that has nothing to say for this long sends an empty line.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(15);

/// In the query, as a name may hold slashes.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Named {
    name: String,
}

pub(super) async fn list(asking: Asking) -> Answer<Json<ImageList>> {
    Ok(Json(ImageList { images: asking.host.images.list(&asking.caller)? }))
}

pub(super) async fn pull(asking: Asking, body: Body) -> Answer<impl IntoResponse> {
    let Pull { reference } = json(body, BODY_BYTES_MAX).await?;
    let events = asking.host.images.pull_with_progress(&asking.caller, reference).boxed();
    let lines = stream::unfold(Some(events), async |events| {
        let mut events = events?;
        let Ok(event) = tokio::time::timeout(KEEP_ALIVE_INTERVAL, events.next()).await else {
            return Some((Ok::<_, Infallible>("\n".to_owned()), Some(events)));
        };
        let line = serde_json::to_string(event.as_ref()?).expect("an event has string keys") + "\n";
        Some((Ok(line), matches!(event, Some(PullEvent::Layer { .. })).then_some(events)))
    });
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines.take_until(asking.until_cut_off()))))
}

pub(super) async fn import(asking: Asking, uri: Uri, body: Body) -> Answer<Json<ImageAnswer>> {
    let archive = StreamReader::new(Upload::pieces(body).map_err(std::io::Error::other));
    let owner = asking.caller.require_owner("import images")?;
    Ok(Json(ImageAnswer { image: asking.host.images.import(owner, &query::<Named>(&uri)?.name, archive).await? }))
}

pub(super) async fn remove(asking: Asking, uri: Uri) -> Answer<StatusCode> {
    let owner = asking.caller.require_owner("remove images")?;
    asking.host.images.remove(owner, &query::<Named>(&uri)?.name).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn check_public(asking: Asking, uri: Uri) -> Answer<StatusCode> {
    asking.host.images.check_public(&asking.caller, &query::<Named>(&uri)?.name).await?;
    Ok(StatusCode::NO_CONTENT)
}
