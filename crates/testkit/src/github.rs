//! A GitHub on loopback, with one repository: its REST endpoint, and git's smart HTTP through `git http-backend`.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::process::Stdio;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::extract::State;
use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{AppendHeaders, IntoResponse, Response};
use axum::routing::{any, get};
use axum::{Json, Router};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use serde_json::json;
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;
use tokio::process::Command;
use tokio::task::JoinHandle;

use crate::Gate;

const MAKE_REPOSITORY: &str = "
    git init -q -b main work && cd work
    git config user.name Test && git config user.email test@example.com
    echo hello > README && git add . && git commit -qm first && git tag -am release v1
    git checkout -qb feature && echo more > FEATURE && git add . && git commit -qm second && git checkout -q main
    git clone -q --bare . ../acme/shop.git";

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
    api_answer: Option<(u16, Vec<(String, String)>)>,
    git_answer: Option<(u16, Vec<(String, String)>)>,
    gate: Option<Gate>,
    tokens_seen: Vec<String>,
}

enum Access {
    Granted,
    NoToken,
    WrongToken,
}

impl GitHub {
    pub async fn start() -> Self {
        let folder = tempfile::tempdir().expect("a temporary folder");
        let made = isolated("sh", folder.path()).args(["-ec", MAKE_REPOSITORY]).status().await;
        assert!(made.expect("sh runs").success(), "git could not make the repository");
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.expect("a free loopback port");
        let address = listener.local_addr().expect("a bound listener has an address");
        let shared = Arc::new(Shared { address, folder, script: Mutex::default() });
        let routes = Router::new().route("/api/{*path}", get(api)).fallback(any(git)).with_state(shared.clone());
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
            ("TOWLINE_GITHUB_API_URL".into(), self.shared.url("/api")),
            ("TOWLINE_GITHUB_URL".into(), self.shared.url("")),
        ]
    }

    /// Makes the repository private to `token`, or public again.
    pub fn require_token(&self, token: Option<&str>) {
        self.shared.script().token = token.map(String::from);
    }

    /// Makes the API answer with this status and these headers, or as usual again.
    pub fn answer_api_with(&self, answer: Option<(u16, Vec<(&str, &str)>)>) {
        self.shared.script().api_answer = answer.map(owned);
    }

    /// Does the same for git's requests.
    pub fn answer_git_with(&self, answer: Option<(u16, Vec<(&str, &str)>)>) {
        self.shared.script().git_answer = answer.map(owned);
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

    fn admit(&self, headers: &HeaderMap) -> Access {
        let given = token(headers);
        let mut script = self.script();
        script.tokens_seen.extend(given.clone());
        match (&script.token, given) {
            (Some(_), None) => Access::NoToken,
            (Some(required), Some(given)) if *required != given => Access::WrongToken,
            _ => Access::Granted,
        }
    }
}

async fn api(State(shared): State<Arc<Shared>>, request: Parts) -> Response {
    let access = shared.admit(&request.headers);
    let script = shared.script();
    match (script.api_answer.clone(), access) {
        (Some((status, headers)), _) => (AppendHeaders(headers), refusal(status)).into_response(),
        (_, Access::WrongToken) => refusal(401),
        (_, Access::Granted) if request.uri.path() == "/api/repos/acme/shop" => Json(json!({
            "id": 1,
            "name": "shop",
            "full_name": "acme/shop",
            "owner": {"login": "acme", "id": 2, "type": "Organization"},
            "private": script.token.is_some(),
            "html_url": shared.url("/acme/shop"),
            "clone_url": shared.url("/acme/shop.git"),
            "default_branch": "main",
        }))
        .into_response(),
        _ => refusal(404),
    }
}

async fn git(State(shared): State<Arc<Shared>>, request: Parts, body: Bytes) -> Response {
    let access = shared.admit(&request.headers);
    let gate = shared.script().gate.clone();
    if let Some(gate) = gate {
        gate.hold().await;
    }
    let answer = shared.script().git_answer.clone();
    match (answer, access) {
        (Some((status, headers)), _) => (AppendHeaders(headers), refusal(status)).into_response(),
        (_, Access::Granted) => backend(shared.folder.path(), &request, &body).await,
        _ => (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Basic realm=\"GitHub\"")]).into_response(),
    }
}

/// Runs `git http-backend` as a CGI program.
async fn backend(folder: &Path, request: &Parts, body: &[u8]) -> Response {
    let mut cgi = isolated("git", folder);
    cgi.arg("http-backend").env("GIT_PROJECT_ROOT", folder).env("GIT_HTTP_EXPORT_ALL", "1");
    cgi.env("REQUEST_METHOD", request.method.as_str()).env("CONTENT_LENGTH", body.len().to_string());
    cgi.env("PATH_INFO", request.uri.path()).env("QUERY_STRING", request.uri.query().unwrap_or_default());
    for (variable, header) in [
        ("CONTENT_TYPE", "content-type"),
        ("HTTP_CONTENT_ENCODING", "content-encoding"),
        ("GIT_PROTOCOL", "git-protocol"),
    ] {
        cgi.envs(request.headers.get(header).and_then(|value| Some((variable, value.to_str().ok()?))));
    }
    let mut child = cgi.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().expect("git runs");
    let mut stdin = child.stdin.take().expect("it is piped");
    // The program may refuse a request without reading it.
    let (_, output) = tokio::join!(async move { stdin.write_all(body).await }, child.wait_with_output());
    let mut head = output.expect("git is a child").stdout;
    let blank_line = head.windows(4).position(|bytes| bytes == b"\r\n\r\n").expect("CGI output has a head");
    let content = head.split_off(blank_line + 4);
    let mut response = Response::builder();
    for (name, value) in String::from_utf8_lossy(&head).lines().filter_map(|line| line.split_once(": ")) {
        response = if name == "Status" { response.status(&value[..3]) } else { response.header(name, value) };
    }
    response.body(content.into()).expect("git's headers are valid")
}

fn isolated(program: &str, folder: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default()).env("GIT_CONFIG_NOSYSTEM", "1");
    command.current_dir(folder).kill_on_drop(true);
    command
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
