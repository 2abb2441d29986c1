//! A GitHub on loopback, with one repository: its REST API, Git LFS, and git's smart HTTP through `git http-backend`.

mod app;
mod lfs;
mod limit;
mod pulls;
mod repository;
mod rest;

use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::extract::DefaultBodyLimit;
use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use axum::{Json, Router};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use crate::Gate;

/// Serves `acme/shop` until it is dropped.
///
/// Its branch `main` has the commit "first", with `README` and the tag `v1`. `feature` adds "second", with `FEATURE`.
pub struct GitHub {
    shared: Arc<Shared>,
    server: JoinHandle<()>,
}

struct Shared {
    address: SocketAddr,
    folder: TempDir,
    script: Mutex<Script>,
}

#[derive(Default)]
struct Script {
    token: Option<String>,
    is_read_only: bool,
    api_answer: Option<(u16, Vec<(String, String)>)>,
    git_answer: Option<(u16, Vec<(String, String)>)>,
    git_faults: VecDeque<GitFault>,
    limit: limit::Limit,
    gate: Option<Gate>,
    tokens_seen: Vec<String>,
    app: app::App,
    pulls: Vec<Value>,
}

#[derive(Clone, Copy)]
pub enum GitFault {
    Status(u16),
    /// The connection ends in the middle of the next pack.
    CutPack,
}

#[derive(Clone, Copy, PartialEq)]
enum Level {
    Read,
    Write,
}

enum Access {
    Granted,
    NoToken,
    WrongToken,
    NotPermitted,
}

impl GitHub {
    pub async fn start() -> Self {
        let folder = tempfile::tempdir().expect("a temporary folder");
        repository::make(folder.path()).await;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.expect("a free loopback port");
        let address = listener.local_addr().expect("a bound listener has an address");
        let shared = Arc::new(Shared { address, folder, script: Mutex::default() });
        let routes = Router::new().route("/api/v3/{*path}", any(limit::answer)).merge(lfs::routes());
        let routes = routes.fallback(any(repository::answer));
        let routes = routes.layer(DefaultBodyLimit::disable()).with_state(shared.clone());
        let server = tokio::spawn(async { axum::serve(listener, routes).await.expect("the stand-in serves") });
        Self { shared, server }
    }

    pub fn address(&self) -> SocketAddr {
        self.shared.address
    }

    /// `http://127.0.0.1:PORT/acme/shop.git`.
    pub fn clone_url(&self) -> String {
        self.shared.url("/acme/shop.git")
    }

    /// The variables that point Towline here.
    pub fn env(&self) -> Vec<(String, String)> {
        vec![
            ("TOWLINE_GITHUB_API_URL".into(), self.shared.url("/api/v3")),
            ("TOWLINE_GITHUB_URL".into(), self.shared.url("")),
        ]
    }

    /// Makes the repository private to `token` and the App, or public again. When it is public, any token may write.
    pub fn require_token(&self, token: Option<&str>) {
        self.shared.script().token = token.map(String::from);
    }

    /// Takes the right to push from every user, or gives it back. The App keeps its own.
    pub fn make_read_only(&self, is_read_only: bool) {
        self.shared.script().is_read_only = is_read_only;
    }

    /// Makes the API answer with this status and these headers, or as usual again.
    pub fn answer_api_with(&self, answer: Option<(u16, Vec<(&str, &str)>)>) {
        self.shared.script().api_answer = answer.map(owned);
    }

    /// Does the same for git's requests.
    pub fn answer_git_with(&self, answer: Option<(u16, Vec<(&str, &str)>)>) {
        self.shared.script().git_answer = answer.map(owned);
    }

    /// Makes git's next requests fail, once in each of these ways.
    pub fn fail_git(&self, faults: &[GitFault]) {
        self.shared.script().git_faults.extend(faults);
    }

    /// Makes git's requests wait at `gate`, those of `ls-remote` too.
    pub fn hold_clones(&self, gate: &Gate) {
        self.shared.script().gate = Some(gate.clone());
    }

    /// The token of each request that had one, in order.
    pub fn tokens_seen(&self) -> Vec<String> {
        self.shared.script().tokens_seen.clone()
    }
}

impl Drop for GitHub {
    fn drop(&mut self) {
        self.server.abort();
    }
}

impl Shared {
    fn script(&self) -> MutexGuard<'_, Script> {
        self.script.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    /// Notes the request's token, and says whether it may do what needs `permission` at `level`.
    fn admit(&self, headers: &HeaderMap, permission: &str, level: Level) -> Access {
        let given = token(headers);
        let mut script = self.script();
        script.tokens_seen.extend(given.clone());
        let Some(given) = given else {
            return if script.token.is_none() && level == Level::Read { Access::Granted } else { Access::NoToken };
        };
        match script.app.admit(&given, permission, level) {
            Some(access) => access,
            None if script.token.as_ref().is_some_and(|required| *required != given) => Access::WrongToken,
            None if script.is_read_only && level == Level::Write => Access::NotPermitted,
            None => Access::Granted,
        }
    }
}

fn token(headers: &HeaderMap) -> Option<String> {
    let (scheme, value) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    if scheme != "Basic" {
        return Some(value.into());
    }
    Some(String::from_utf8(BASE64_STANDARD.decode(value).ok()?).ok()?.split_once(':')?.1.into())
}

fn refusal(status: u16) -> Response {
    let status = StatusCode::from_u16(status).expect("a valid status");
    let message = if status == 401 { "Bad credentials" } else { status.canonical_reason().unwrap_or_default() };
    let body =
        json!({"message": message, "documentation_url": "https://docs.github.com/rest", "status": status.as_str()});
    (status, Json(body)).into_response()
}

fn owned((status, headers): (u16, Vec<(&str, &str)>)) -> (u16, Vec<(String, String)>) {
    (status, headers.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
}

/// The repository as the REST API describes it.
fn repository_json(shared: &Shared) -> Value {
    let script = shared.script();
    json!({
        "id": 1,
        "name": "shop",
        "full_name": "acme/shop",
        "owner": {"login": "acme", "id": 2, "type": "Organization"},
        "private": script.token.is_some(),
        "permissions": {"admin": false, "push": !script.is_read_only, "pull": true},
        "html_url": shared.url("/acme/shop"),
        "clone_url": shared.url("/acme/shop.git"),
        "default_branch": "main",
    })
}
