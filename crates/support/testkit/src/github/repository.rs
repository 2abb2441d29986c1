//! The repository itself, which real git makes, serves and looks into.

use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;

use axum::body::{Body, to_bytes};
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_LENGTH, WWW_AUTHENTICATE};
use axum::http::request::Parts;
use axum::response::{AppendHeaders, IntoResponse, Response};
use bytes::Bytes;
use futures_util::stream;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::{Access, GitFault, GitHub, Level, Shared, refusal};

const MAKE_REPOSITORY: &str = "
    git init -q -b main work && cd work
    git config user.name Test && git config user.email test@example.com
    echo hello > README && git add . && git commit -qm first && git tag -am release v1
    git checkout -qb feature && echo more > FEATURE && git add . && git commit -qm second && git checkout -q main
    git clone -q --bare . ../acme/shop.git && git -C ../acme/shop.git config http.receivepack true";

/// Refuses a push with a file over 100 MiB, or with a pointer to an object that LFS lacks.
const PRE_RECEIVE: &str = r#"#!/bin/sh
cut -d ' ' -f 2 | grep -v '^0*$' | git rev-list --objects --stdin --not --all |
git cat-file --batch-check='%(objecttype) %(objectsize) %(objectname) %(rest)' | while read -r type size id path; do
    [ "$type" = blob ] || continue
    [ "$size" -le 104857600 ] || { echo "error: GH001: Large files detected: $path"; exit 1; }
    [ "$size" -gt 120 ] && [ "$size" -lt 200 ] || continue
    oid=$(git cat-file blob "$id" | sed -n 's/^oid sha256://p')
    [ -e "../../lfs/$oid" ] || { echo "error: GH008: Your push referenced at least 1 unknown Git LFS object"; exit 1; }
done"#;

const ADD_TO_MAIN: &str = "git add -A && git commit -qm files && git push -q ../acme/shop.git main";

impl GitHub {
    /// Commits these paths and their contents to `main`.
    pub async fn add_files(&self, files: &[(&str, &str)]) {
        let work = self.shared.folder.path().join("work");
        for (path, content) in files {
            let path = work.join(path);
            fs::create_dir_all(path.parent().expect("it is in a folder")).expect("a folder for the file");
            fs::write(path, content).expect("room for the file");
        }
        run(&work, ADD_TO_MAIN).await;
    }

    /// Pushes a commit that adds `file` to `branch`, as a reviewer would. Its subject is the file's name.
    pub async fn push_as_reviewer(&self, branch: &str, file: &str) {
        let script = format!(
            "git fetch -q ../acme/shop.git {branch}; git checkout -q FETCH_HEAD; echo review > {file}; git add -A
             git commit -qm {file}; git push -q ../acme/shop.git HEAD:{branch}; git checkout -q main"
        );
        run(&self.shared.folder.path().join("work"), &script).await;
    }

    /// Runs a script in a maintainer's clone, which is on `main`. The repository is `../acme/shop.git` from there, and
    /// any other that the script puts beside it is served by git too.
    pub async fn maintain(&self, script: &str) {
        run(&self.shared.folder.path().join("work"), script).await;
    }

    /// The repository's branches, in order of name.
    pub async fn branches(&self) -> Vec<String> {
        self.git(&["branch", "--format=%(refname:short)"]).await.lines().map(String::from).collect()
    }

    /// What git prints in the repository, trimmed, as for `["show", "BRANCH:FILE"]`. Panics if it fails.
    pub async fn git(&self, arguments: &[&str]) -> String {
        self.shared.git(arguments).await.unwrap_or_else(|words| panic!("git {arguments:?}: {words}"))
    }
}

impl Shared {
    pub(super) async fn git(&self, arguments: &[&str]) -> Result<String, String> {
        let output = isolated("git", &self.folder.path().join("acme/shop.git")).args(arguments).output().await;
        let output = output.expect("git runs");
        let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
    }
}

pub(super) async fn make(folder: &Path) {
    run(folder, MAKE_REPOSITORY).await;
    let hooks = folder.join("acme/shop.git/hooks");
    // A shell writes it, since a program that this process has open for writing cannot be run from another thread.
    let script = "mkdir -p lfs \"$1\"; printf %s \"$2\" >\"$1/pre-receive\"; chmod +x \"$1/pre-receive\"";
    let written = isolated("sh", folder).args(["-ec", script, "sh"]).arg(hooks).arg(PRE_RECEIVE).status().await;
    assert!(written.expect("sh runs").success());
}

async fn run(folder: &Path, script: &str) {
    let status = isolated("sh", folder).args(["-ec", script]).status().await;
    assert!(status.expect("sh runs").success(), "this failed: {script}");
}

pub(super) async fn answer(State(shared): State<Arc<Shared>>, request: Parts, body: Bytes) -> Response {
    let level = if request.uri.to_string().ends_with("git-receive-pack") { Level::Write } else { Level::Read };
    let access = shared.admit(&request.headers, "contents", level);
    let gate = shared.script().gate.clone();
    if let Some(gate) = gate {
        gate.hold().await;
    }
    let is_due =
        |fault: &mut GitFault| matches!(fault, GitFault::Status(_)) || body.windows(5).any(|word| word == b"want ");
    let fault = shared.script().git_faults.pop_front_if(is_due);
    match fault {
        Some(GitFault::Status(status)) => return refusal(status),
        Some(GitFault::CutPack) => return cut(backend(shared.folder.path(), &request, &body).await).await,
        None => {}
    }
    let answer = shared.script().git_answer.clone();
    match (answer, access) {
        (Some((status, headers)), _) => (AppendHeaders(headers), refusal(status)).into_response(),
        (_, Access::Granted) => backend(shared.folder.path(), &request, &body).await,
        (_, Access::NotPermitted) => (StatusCode::FORBIDDEN, "Write access to repository not granted.").into_response(),
        _ => (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Basic realm=\"GitHub\"")]).into_response(),
    }
}

/// Sends half of the body. As that is less than it has announced, the connection is closed.
async fn cut(response: Response) -> Response {
    let (head, body) = response.into_parts();
    let whole = to_bytes(body, usize::MAX).await.expect("the body is in memory");
    let half = stream::iter([std::io::Result::Ok(whole.slice(..whole.len() / 2))]);
    (head, [(CONTENT_LENGTH, whole.len())], Body::from_stream(half)).into_response()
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
