//! Git LFS's batch API with its basic transfers. As on GitHub, the objects are behind a credential of their own.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::header::{ACCEPT, AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use bytes::Bytes;
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use super::{Access, GitHub, Level, Shared};

const MEDIA_TYPE: &str = "application/vnd.git-lfs+json";
const CREDENTIAL: &str = "RemoteAuth for-these-objects";
const BATCH_OBJECTS_MAX: usize = 100;

pub(super) fn routes() -> Router<Arc<Shared>> {
    let routes = Router::new().route("/{owner}/{name}/info/lfs/objects/batch", post(batch));
    routes.route("/lfs/{oid}", get(download).put(upload).post(verify))
}

impl GitHub {
    /// The ids of the objects that it has, in order.
    pub fn lfs_objects(&self) -> Vec<String> {
        let entries = fs::read_dir(self.shared.folder.path().join("lfs")).expect("it was made with the repository");
        let mut ids: Vec<_> = entries.flatten().map(|entry| entry.file_name().to_string_lossy().into()).collect();
        ids.sort();
        ids
    }
}

fn place(shared: &Shared, oid: &str) -> PathBuf {
    shared.folder.path().join("lfs").join(oid.replace(|digit: char| !digit.is_ascii_hexdigit(), ""))
}

fn answer(status: u16, body: Value) -> Response {
    (StatusCode::from_u16(status).expect("a valid status"), [(CONTENT_TYPE, MEDIA_TYPE)], body.to_string())
        .into_response()
}

async fn batch(State(shared): State<Arc<Shared>>, headers: HeaderMap, body: Bytes) -> Response {
    let refusal = |status, message| answer(status, json!({"message": message}));
    let asked: Value = serde_json::from_slice(&body).unwrap_or_default();
    let is_upload = asked["operation"] == "upload";
    let objects = asked["objects"].as_array().cloned().unwrap_or_default();
    match shared.admit(&headers, "contents", if is_upload { Level::Write } else { Level::Read }) {
        Access::NoToken | Access::WrongToken => return refusal(401, "Requires authentication"),
        Access::NotPermitted => return refusal(403, "You must have push access"),
        _ if !headers.get(ACCEPT).is_some_and(|it| it.as_bytes().starts_with(MEDIA_TYPE.as_bytes())) => {
            return refusal(406, "Not Acceptable");
        }
        _ if objects.len() > BATCH_OBJECTS_MAX => return refusal(413, "More than 100 objects specified."),
        Access::Granted => {}
    }
    let describe = |mut object: Value| {
        let oid = object["oid"].as_str().unwrap_or_default();
        let action = json!({"href": shared.url(&format!("/lfs/{oid}")), "header": {"Authorization": CREDENTIAL}});
        match (is_upload, place(&shared, oid).is_file()) {
            (true, true) => {}
            (true, false) => object["actions"] = json!({"upload": action, "verify": action}),
            (false, true) => object["actions"] = json!({"download": action}),
            (false, false) => object["error"] = json!({"code": 404, "message": "Object does not exist on the server"}),
        }
        object
    };
    answer(200, json!({"transfer": "basic", "objects": objects.into_iter().map(describe).collect::<Vec<_>>()}))
}

fn check(headers: &HeaderMap) -> Result<(), StatusCode> {
    if headers.get_all(AUTHORIZATION).iter().eq([CREDENTIAL]) { Ok(()) } else { Err(StatusCode::FORBIDDEN) }
}

async fn download(
    State(shared): State<Arc<Shared>>,
    Path(oid): Path<String>,
    headers: HeaderMap,
) -> Result<Vec<u8>, StatusCode> {
    check(&headers)?;
    fs::read(place(&shared, &oid)).map_err(|_| StatusCode::NOT_FOUND)
}

async fn upload(
    State(shared): State<Arc<Shared>>,
    Path(oid): Path<String>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<(), StatusCode> {
    check(&headers)?;
    headers.get(CONTENT_LENGTH).ok_or(StatusCode::LENGTH_REQUIRED)?;
    if hex::encode(digest(&SHA256, &body)) != oid {
        return Err(StatusCode::BAD_REQUEST);
    }
    fs::write(place(&shared, &oid), body).map_err(|_| StatusCode::INSUFFICIENT_STORAGE)
}

async fn verify(
    State(shared): State<Arc<Shared>>,
    Path(oid): Path<String>,
    headers: HeaderMap,
) -> Result<(), StatusCode> {
    check(&headers)?;
    if place(&shared, &oid).is_file() { Ok(()) } else { Err(StatusCode::NOT_FOUND) }
}
