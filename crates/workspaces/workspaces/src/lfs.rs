//! A client of Git LFS's batch API, with its basic transfers.
//!
//! The `git-lfs` program would have to be on the server, and goes around a proxy for some addresses.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use reqwest::header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE};
use reqwest::{Body, Client, Method, Proxy, RequestBuilder, Response};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use towline_checkout::Remote;
use towline_checkout::lfs::Pointer;
use url::Url;

const MEDIA_TYPE: &str = "application/vnd.git-lfs+json";
/// GitHub takes no more in one request.
const BATCH_OBJECTS_MAX: usize = 100;
const ANSWER_BYTES_MAX: usize = 4 << 20;
const PARALLEL_DOWNLOADS: usize = 8;
/// A transfer that makes no progress for this long is given up.
const STALL_TIME_MAX: Duration = Duration::from_secs(120);
/// For one upload, during which nothing is read.
const UPLOAD_TIME_MAX: Duration = Duration::from_secs(3600);
/// How much of a server's own explanation is passed on.
const QUOTE_CHARS_MAX: usize = 300;

/// Why it failed, in words that never have a token or an address in them.
type Result<T> = std::result::Result<T, String>;

pub(crate) struct LfsServer {
    http: Client,
    batch_url: Url,
    token: Option<String>,
}

#[derive(Deserialize)]
struct Batch {
    objects: Vec<Object>,
}

#[derive(Deserialize)]
struct Object {
    oid: String,
    actions: Option<HashMap<String, Action>>,
    error: Option<Value>,
}

#[derive(Deserialize)]
struct Action {
    href: String,
    header: Option<HashMap<String, String>>,
}

fn failed(error: reqwest::Error) -> String {
    format!("the LFS server did not answer ({})", error.without_url())
}

impl LfsServer {
    /// The one that goes with a repository at an http(s) URL.
    pub fn of(remote: &Remote) -> Result<Self> {
        let location = remote.location.trim_end_matches('/');
        let url = format!("{}.git/info/lfs/objects/batch", location.strip_suffix(".git").unwrap_or(location));
        let batch_url = Url::parse(&url).map_err(|error| error.to_string())?;
        let http = match &remote.proxy {
            Some(proxy) => towline_http::client().proxy(Proxy::all(proxy).map_err(failed)?),
            None => towline_http::client_for(&batch_url),
        };
        Ok(Self {
            http: http.connect_timeout(STALL_TIME_MAX).build().map_err(failed)?,
            batch_url,
            token: remote.token.clone(),
        })
    }

    /// Puts the objects in `storage`, unchecked. It goes on after one that cannot be had, and then says why.
    pub async fn download(&self, pointers: &[Pointer], storage: &Path) -> Result<()> {
        let mut outcome = Ok(());
        for pointers in pointers.chunks(BATCH_OBJECTS_MAX) {
            let actions = self.batch("download", pointers).await?;
            let downloads = pointers.iter().zip(actions).map(async |(pointer, actions)| {
                let action = actions?.remove("download").ok_or("the LFS server offers no download")?;
                self.save(&action, pointer, storage).await
            });
            let downloads: Vec<_> = downloads.collect();
            let mut downloads = stream::iter(downloads).buffer_unordered(PARALLEL_DOWNLOADS);
            while let Some(saved) = downloads.next().await {
                outcome = outcome.and(saved);
            }
        }
        outcome
    }

    /// Sends those of the objects that the server lacks. `content` is asked for each of them.
    pub async fn upload<S>(&self, pointers: &[Pointer], content: impl Fn(Pointer) -> S) -> Result<()>
    where
        S: Stream<Item = std::io::Result<Bytes>> + Send + 'static,
    {
        for pointers in pointers.chunks(BATCH_OBJECTS_MAX) {
            for (pointer, actions) in pointers.iter().zip(self.batch("upload", pointers).await?) {
                let actions = actions?;
                let Some(upload) = actions.get("upload") else { continue };
                let request = self.act(Method::PUT, upload)?.header(CONTENT_LENGTH, pointer.size);
                let request = request.body(Body::wrap_stream(content(pointer.clone())));
                self.send(with_type(request, upload, "application/octet-stream"), UPLOAD_TIME_MAX).await?;
                if let Some(verify) = actions.get("verify") {
                    let request = self.act(Method::POST, verify)?.body(describe(pointer).to_string());
                    self.send(with_type(request, verify, MEDIA_TYPE), STALL_TIME_MAX).await?;
                }
            }
        }
        Ok(())
    }

    /// For each of the pointers, what to do by the action's name.
    async fn batch(&self, operation: &str, pointers: &[Pointer]) -> Result<Vec<Result<HashMap<String, Action>>>> {
        let objects: Vec<_> = pointers.iter().map(describe).collect();
        let asked = json!({"operation": operation, "transfers": ["basic"], "objects": objects});
        let request = self.signed(self.http.post(self.batch_url.clone())).body(asked.to_string());
        let response = self.send(request.header(ACCEPT, MEDIA_TYPE).header(CONTENT_TYPE, MEDIA_TYPE), STALL_TIME_MAX);
        let batch: Batch =
            serde_json::from_slice(&read(response.await?).await?).map_err(|_| "the host serves no LFS")?;
        let mut objects: HashMap<_, _> = batch.objects.into_iter().map(|it| (it.oid, (it.actions, it.error))).collect();
        let actions = pointers.iter().map(|pointer| match objects.remove(&pointer.oid) {
            Some((actions, None)) => Ok(actions.unwrap_or_default()),
            Some((_, Some(error))) => Err(format!("the LFS server says: {}", self.quote(&error))),
            None => Err("the LFS server passed over an object".into()),
        });
        Ok(actions.collect())
    }

    async fn save(&self, action: &Action, pointer: &Pointer, storage: &Path) -> Result<()> {
        let mut response = self.send(self.act(Method::GET, action)?, STALL_TIME_MAX).await?;
        let path = storage.join(pointer.path());
        let cannot_write = |error| format!("the server cannot store it: {error}");
        tokio::fs::create_dir_all(path.parent().unwrap_or(storage)).await.map_err(cannot_write)?;
        let mut file = tokio::fs::File::create(&path).await.map_err(cannot_write)?;
        let mut left = pointer.size;
        while let Some(piece) = in_time(STALL_TIME_MAX, response.chunk()).await? {
            left = left.checked_sub(piece.len() as u64).ok_or("the LFS server sent more than the pointer says")?;
            file.write_all(&piece).await.map_err(cannot_write)?;
        }
        file.flush().await.map_err(cannot_write)
    }

    fn act(&self, method: Method, action: &Action) -> Result<RequestBuilder> {
        let url = Url::parse(&action.href).map_err(|_| "the LFS server names no address")?;
        let headers = action.header.iter().flatten();
        // An action brings its own credentials, unless it is on the repository's host.
        let is_signed = url.origin() == self.batch_url.origin() && !has_header(action, "authorization");
        let request =
            headers.fold(self.http.request(method, url), |request, (name, value)| request.header(name, value));
        Ok(if is_signed { self.signed(request) } else { request })
    }

    fn signed(&self, request: RequestBuilder) -> RequestBuilder {
        match &self.token {
            Some(token) => request.basic_auth("x-access-token", Some(token)),
            None => request,
        }
    }

    async fn send(&self, request: RequestBuilder, time_max: Duration) -> Result<Response> {
        let response = in_time(time_max, request.send()).await?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let answer = serde_json::from_slice(&read(response).await.unwrap_or_default()).unwrap_or_default();
        Err(format!("the LFS server answered {status} {}", self.quote(&answer)).trim_end().into())
    }

    fn quote(&self, answer: &Value) -> String {
        let message = answer["message"].as_str().unwrap_or_default();
        let message = self.token.iter().fold(message.to_owned(), |message, token| message.replace(token, "***"));
        message.replace(char::is_control, " ").chars().take(QUOTE_CHARS_MAX).collect()
    }
}

fn describe(pointer: &Pointer) -> Value {
    json!({"oid": pointer.oid, "size": pointer.size})
}

fn has_header(action: &Action, name: &str) -> bool {
    action.header.iter().flatten().any(|(given, _)| given.eq_ignore_ascii_case(name))
}

fn with_type(request: RequestBuilder, action: &Action, media_type: &str) -> RequestBuilder {
    if has_header(action, "content-type") { request } else { request.header(CONTENT_TYPE, media_type) }
}

async fn in_time<T>(time_max: Duration, work: impl Future<Output = reqwest::Result<T>>) -> Result<T> {
    tokio::time::timeout(time_max, work).await.map_err(|_| "the LFS server stalled")?.map_err(failed)
}

async fn read(response: Response) -> Result<Vec<u8>> {
    let mut pieces = response.bytes_stream();
    let mut bytes = Vec::new();
    while let Some(piece) = in_time(STALL_TIME_MAX, pieces.try_next()).await? {
        bytes.extend_from_slice(&piece);
        if bytes.len() > ANSWER_BYTES_MAX {
            return Err("the LFS server's answer is too long".into());
        }
    }
    Ok(bytes)
}
