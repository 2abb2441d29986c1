//! An image registry on loopback, with the pulling half of the OCI distribution API and Docker's token login.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::body::Body;
use axum::extract::State;
use axum::http::header::{AUTHORIZATION, CONTENT_RANGE, RANGE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use axum::{Json, Router};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use crate::{Gate, gzip, sha256};

const TOKEN: &str = "pull-token";
const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";

/// Serves until it is dropped. Every repository has every blob.
pub struct Registry {
    contents: Arc<Mutex<Contents>>,
    address: SocketAddr,
    server: JoinHandle<()>,
}

#[derive(Default)]
struct Contents {
    blobs: HashMap<String, Bytes>,
    /// From `NAME:TAG` to a digest.
    tags: HashMap<String, String>,
    /// The header that the token service wants, and that service's URL.
    login: Option<(String, String)>,
    blobs_at: Option<String>,
    gates: HashMap<String, Gate>,
    fetched: Vec<String>,
    /// Each is used up by the next request whose path holds its text.
    faults: VecDeque<(String, Fault)>,
    ignores_ranges: bool,
    manifest_downloads: usize,
    blob_bytes_served: usize,
}

enum Fault {
    Refusal { status: StatusCode, retry_after: Option<String> },
    Cut,
}

impl Registry {
    /// This machine's architecture, as OCI images name it.
    pub const ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

    pub async fn start() -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.expect("a free loopback port");
        let address = listener.local_addr().expect("a bound listener has an address");
        let contents = Arc::default();
        let routes = Router::new().fallback(answer).with_state(Arc::clone(&contents));
        let server = tokio::spawn(async { axum::serve(listener, routes).await.expect("the stand-in serves") });
        Self { contents, address, server }
    }

    /// `host:port`, which is what `TOWLINE_EGRESS_ALLOW` takes.
    pub fn host(&self) -> String {
        self.address.to_string()
    }

    /// Serves an image as `NAME:TAG`, and returns its reference. `layers` are plain tars, the lowest first, and `config`
    /// holds such members as `Env` and `Cmd`.
    pub fn push(&self, name: &str, layers: &[&[u8]], config: Value) -> String {
        self.tag(name, &self.image(layers, gzip, config))
    }

    /// Stores an image whose layers are compressed by `pack`, and returns its manifest.
    pub fn image(&self, layers: &[&[u8]], pack: fn(&[u8]) -> Vec<u8>, config: Value) -> Value {
        let rootfs = json!({"type": "layers", "diff_ids": Vec::from_iter(layers.iter().map(|tar| sha256(tar)))});
        let config = json!({"os": "linux", "architecture": Self::ARCHITECTURE, "config": config, "rootfs": rootfs});
        let config = self.store("application/vnd.oci.image.config.v1+json", config.to_string().into());
        let layers = layers.iter().map(|tar| self.store("application/vnd.oci.image.layer.v1.tar+gzip", pack(tar)));
        json!({"schemaVersion": 2, "mediaType": MANIFEST_TYPE, "config": config, "layers": Vec::from_iter(layers)})
    }

    /// An index of manifests, each for Linux on one architecture.
    pub fn index(&self, manifests: &[(&str, &Value)]) -> Value {
        let entries = manifests.iter().map(|(architecture, manifest)| {
            let mut entry = self.store(MANIFEST_TYPE, manifest.to_string().into());
            entry["platform"] = json!({"os": "linux", "architecture": architecture});
            entry
        });
        json!({"schemaVersion": 2, "manifests": Vec::from_iter(entries)})
    }

    /// Serves a manifest or an index as `NAME:TAG`, and returns its reference.
    pub fn tag(&self, name: &str, manifest: &Value) -> String {
        let text = manifest.to_string();
        lock(&self.contents).tags.insert(name.into(), sha256(text.as_bytes()));
        self.store(MANIFEST_TYPE, text.into());
        format!("{}/{name}", self.address)
    }

    pub fn require_login(&self, user: &str, password: &str) {
        let header = format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")));
        lock(&self.contents).login = Some((header, format!("http://{}/token", self.address)));
    }

    /// Answers requests for blobs with a redirect to the same path at `origin`.
    pub fn redirect_blobs(&self, origin: &str) {
        lock(&self.contents).blobs_at = Some(origin.into());
    }

    /// Serves `bytes` under a digest, whether or not it is theirs.
    pub fn replace_blob(&self, digest: &str, bytes: Vec<u8>) {
        lock(&self.contents).blobs.insert(digest.into(), bytes.into());
    }

    /// Makes downloads of a blob wait half-way.
    pub fn pause_blob(&self, digest: &str) -> Gate {
        lock(&self.contents).gates.entry(digest.into()).or_default().clone()
    }

    /// Refuses the next request whose path holds `path`. Calls add up.
    pub fn refuse_once(&self, path: &str, status: u16, retry_after: Option<&str>) {
        let status = StatusCode::from_u16(status).expect("an HTTP status");
        let fault = Fault::Refusal { status, retry_after: retry_after.map(str::to_owned) };
        lock(&self.contents).faults.push_back((path.into(), fault));
    }

    /// Breaks the connection half-way through the next download of a blob. Calls add up.
    pub fn cut_once(&self, digest: &str) {
        lock(&self.contents).faults.push_back((digest.into(), Fault::Cut));
    }

    /// Serves whole blobs from now on, as the specification allows.
    pub fn ignore_ranges(&self) {
        lock(&self.contents).ignores_ranges = true;
    }

    /// How many refusals and cuts no request has met yet.
    pub fn faults_left(&self) -> usize {
        lock(&self.contents).faults.len()
    }

    /// The GETs of manifests, which Docker Hub counts against its limit.
    pub fn manifest_downloads(&self) -> usize {
        lock(&self.contents).manifest_downloads
    }

    pub fn blob_bytes_served(&self) -> usize {
        lock(&self.contents).blob_bytes_served
    }

    pub fn downloads_of(&self, digest: &str) -> usize {
        lock(&self.contents).fetched.iter().filter(|fetched| *fetched == digest).count()
    }

    fn store(&self, media_type: &str, bytes: Vec<u8>) -> Value {
        let digest = sha256(&bytes);
        let size = bytes.len();
        self.replace_blob(&digest, bytes);
        json!({"mediaType": media_type, "digest": digest, "size": size})
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn answer(State(contents): State<Arc<Mutex<Contents>>>, request: Parts) -> Response {
    let mut contents = lock(&contents);
    let path = request.uri.path();
    let fault = contents.faults.iter().position(|(text, _)| path.contains(text));
    let is_cut = match fault.and_then(|place| contents.faults.remove(place)) {
        Some((_, Fault::Refusal { status, retry_after })) => {
            let code = if status == StatusCode::TOO_MANY_REQUESTS { "TOOMANYREQUESTS" } else { "UNAVAILABLE" };
            return (retry_after.map(|wait| [(RETRY_AFTER, wait)]), refusal(status, code)).into_response();
        }
        other => other.is_some(),
    };
    let presents = |wanted: &str| request.headers.get(AUTHORIZATION).is_some_and(|given| given == wanted);
    if let Some((login, realm)) = &contents.login {
        if path == "/token" && presents(login) {
            return Json(json!({"token": TOKEN})).into_response();
        }
        if !presents(&format!("Bearer {TOKEN}")) {
            let challenge = [(WWW_AUTHENTICATE, format!("Bearer realm=\"{realm}\",service=\"testkit\""))];
            return (challenge, refusal(StatusCode::UNAUTHORIZED, "UNAUTHORIZED")).into_response();
        }
    }
    if let Some((name, tag)) = path.trim_start_matches("/v2/").split_once("/manifests/") {
        contents.manifest_downloads += usize::from(request.method == Method::GET);
        let digest = contents.tags.get(&format!("{name}:{tag}")).map_or(tag, String::as_str);
        let Some(manifest) = contents.blobs.get(digest) else {
            return refusal(StatusCode::NOT_FOUND, "MANIFEST_UNKNOWN");
        };
        let is_index = serde_json::from_slice::<Value>(manifest).is_ok_and(|it| it.get("manifests").is_some());
        let media_type = if is_index { "application/vnd.oci.image.index.v1+json" } else { MANIFEST_TYPE };
        return ([("docker-content-digest", digest), ("content-type", media_type)], manifest.clone()).into_response();
    }
    let Some((_, digest)) = path.split_once("/blobs/") else { return Json(json!({})).into_response() };
    if let Some(origin) = &contents.blobs_at {
        return Redirect::temporary(&format!("{origin}{path}")).into_response();
    }
    let Some(mut first) = contents.blobs.get(digest).cloned() else {
        return refusal(StatusCode::NOT_FOUND, "BLOB_UNKNOWN");
    };
    contents.fetched.push(digest.into());
    let length = first.len();
    let range = request.headers.get(RANGE).filter(|_| !contents.ignores_ranges);
    let start = range.and_then(|range| range.to_str().ok()?.strip_prefix("bytes=")?.strip_suffix('-')?.parse().ok());
    if start.is_some_and(|start: usize| start >= length) {
        return StatusCode::RANGE_NOT_SATISFIABLE.into_response();
    }
    first = first.slice(start.unwrap_or(0)..);
    let second = first.split_off(first.len() / 2);
    contents.blob_bytes_served += first.len() + if is_cut { 0 } else { second.len() };
    let gate = contents.gates.get(digest).cloned();
    let second = stream::once(async move {
        if let Some(gate) = gate {
            gate.hold().await;
        }
        // The server sends what it has while the body is pending.
        tokio::task::yield_now().await;
        if is_cut { Err(io::Error::other("cut")) } else { Ok(second) }
    });
    let body = Body::from_stream(stream::iter([Ok(first)]).chain(second));
    match start {
        Some(start) => {
            let range = [(CONTENT_RANGE, format!("bytes {start}-{}/{length}", length - 1))];
            (StatusCode::PARTIAL_CONTENT, range, body).into_response()
        }
        None => body.into_response(),
    }
}

fn refusal(status: StatusCode, code: &str) -> Response {
    (status, Json(json!({"errors": [{"code": code, "message": code.to_lowercase()}]}))).into_response()
}

fn lock(contents: &Mutex<Contents>) -> MutexGuard<'_, Contents> {
    contents.lock().unwrap_or_else(PoisonError::into_inner)
}
