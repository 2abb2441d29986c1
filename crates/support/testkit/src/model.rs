//! A model on loopback that answers from a script, in all three formats.

mod format;
mod gate;
mod heard;
mod pictures;
mod refusals;
mod reply;

use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::{ConnectInfo, DefaultBodyLimit, State};
use axum::http::{HeaderMap, Uri};
use axum::response::Response;
use axum::routing::post;
use axum::serve::ListenerExt;
use bytes::Bytes;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use format::Format;
pub use gate::Gate;
pub use heard::Heard;
use refusals::Signatures;
pub use reply::Reply;

/// How long a test waits for something to happen before it fails.
const PATIENCE: Duration = Duration::from_secs(60);

type Fallback = Arc<dyn Fn(&Heard) -> Reply + Send + Sync>;

/// Serves `/v1/chat/completions`, `/v1/responses` and `/v1/messages` until it is dropped.
pub struct ScriptedModel {
    address: SocketAddr,
    shared: Arc<Shared>,
    server: JoinHandle<()>,
}

#[derive(Default)]
struct Shared {
    script: Mutex<Script>,
    requests: watch::Sender<Vec<Heard>>,
}

#[derive(Default)]
struct Script {
    replies: VecDeque<Reply>,
    fallback: Option<Fallback>,
    faults: Vec<String>,
    signatures: Signatures,
    answered: usize,
    forgets: bool,
}

impl ScriptedModel {
    /// The key that [`env`](Self::env) gives for both providers.
    pub const KEY: &str = "key-of-the-scripted-model";

    pub async fn start() -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.expect("a free loopback port");
        let address = listener.local_addr().expect("a bound listener has an address");
        let shared = Arc::new(Shared::default());
        let routes = Router::new()
            .route(format::CHAT_PATH, post(answer))
            .route(format::MESSAGES_PATH, post(answer))
            .route(format::RESPONSES_PATH, post(answer))
            .layer(DefaultBodyLimit::disable())
            .with_state(shared.clone());
        // This fails only for a connection that is already closed.
        let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
        let server = tokio::spawn(async {
            let service = routes.into_make_service_with_connect_info::<SocketAddr>();
            axum::serve(listener, service).await.expect("the scripted model serves");
        });
        Self { address, shared, server }
    }

    /// `http://127.0.0.1:PORT`.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The variables that point both providers here.
    pub fn env(&self) -> Vec<(String, String)> {
        vec![
            ("OPENAI_BASE_URL".into(), format!("{}/v1", self.url())),
            ("OPENAI_API_KEY".into(), Self::KEY.into()),
            ("ANTHROPIC_BASE_URL".into(), self.url()),
            ("ANTHROPIC_API_KEY".into(), Self::KEY.into()),
        ]
    }

    /// Adds a reply. Replies are used in order.
    pub fn script(&self, reply: Reply) {
        self.shared.script().replies.push_back(reply);
    }

    /// Sets what is answered while the script is empty. At first that is the text `ok`.
    pub fn otherwise(&self, reply: impl Fn(&Heard) -> Reply + Send + Sync + 'static) {
        self.shared.script().fallback = Some(Arc::new(reply));
    }

    /// For benchmarks: drops the recorded requests and records no more. A request that the script has a reply for is
    /// then not even parsed, so a long history costs the model almost nothing.
    pub fn forget_requests(&self) {
        self.shared.script().forgets = true;
        self.shared.requests.send_replace(Vec::new());
    }

    /// Waits for the request with this number, counted from 0.
    pub async fn request(&self, number: usize) -> Heard {
        let mut requests = self.shared.requests.subscribe();
        if let Ok(Ok(requests)) = tokio::time::timeout(PATIENCE, requests.wait_for(|all| all.len() > number)).await {
            return requests[number].clone();
        }
        panic!("the model waited {PATIENCE:?} for request {number} (from 0), but got only {}", self.answered());
    }

    pub fn requests(&self) -> Vec<Heard> {
        self.shared.requests.borrow().clone()
    }

    /// How many requests have come, recorded or not.
    pub fn answered(&self) -> usize {
        self.shared.script().answered
    }

    /// Why requests were refused, as a real provider would have refused them.
    pub fn faults(&self) -> Vec<String> {
        self.shared.script().faults.clone()
    }
}

impl Drop for ScriptedModel {
    fn drop(&mut self) {
        self.server.abort();
    }
}

impl Shared {
    fn script(&self) -> MutexGuard<'_, Script> {
        self.script.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A request's reply, and the format to write it in.
    fn take(&self, path: &str, hear: impl FnOnce() -> Heard) -> (Reply, Format) {
        let mut script = self.script();
        let format = Format::new(path, script.answered);
        script.answered += 1;
        if script.forgets
            && let Some(reply) = script.replies.pop_front()
        {
            return (reply, format);
        }
        let heard = hear();
        let reply = match refusals::check(&heard).and_then(|()| script.signatures.check(&heard)) {
            Err(fault) => {
                let reply = refusals::reply(&fault);
                script.faults.push(fault);
                Some(reply)
            }
            Ok(()) => script.replies.pop_front(),
        };
        if !script.forgets {
            self.requests.send_modify(|requests| requests.push(heard.clone()));
        }
        let fallback = script.fallback.clone();
        // The fallback may itself use the model.
        drop(script);
        let reply = reply.or_else(|| Some(fallback?(&heard))).unwrap_or_else(|| Reply::new().text("ok"));
        self.script().signatures.note(&heard, &reply);
        (reply, format.answering(&heard.body, heard.tools()))
    }
}

async fn answer(
    State(shared): State<Arc<Shared>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let arrived = Instant::now();
    let (reply, format) = shared.take(uri.path(), || {
        let body = serde_json::from_slice(&body).unwrap_or_default();
        Heard { body, path: uri.path().into(), arrived, headers, peer }
    });
    reply.into_response(format).await
}
