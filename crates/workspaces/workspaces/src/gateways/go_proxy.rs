//! A Go module proxy on a sandbox's port 80, for the public modules that the user has downloaded.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tokio_util::io::ReaderStream;
use towline_embedded::Lent;

pub(super) const PATH: &str = "/go";

const PIECE_BYTES: usize = 256 << 10;

/// On a 404 Go tries its next proxy.
pub(super) fn router(lent: Arc<Lent>, online: bool) -> Router {
    let handler =
        get(async move |Path(path): Path<String>| answer(&lent, &path, online).await.ok_or(StatusCode::NOT_FOUND));
    Router::new().route(&format!("{PATH}/{{*path}}"), handler)
}

async fn answer(lent: &Lent, path: &str, online: bool) -> Option<Response> {
    match lent.go_module_file(path) {
        Some(file) => {
            let file = tokio::fs::File::open(file).await.ok()?;
            Some(Body::from_stream(ReaderStream::with_capacity(file, PIECE_BYTES)).into_response())
        }
        // Go believes the first list that it gets, and would take the newest cached version for the latest.
        None if online => None,
        None => lent.go_module_versions(path).map(IntoResponse::into_response),
    }
}
