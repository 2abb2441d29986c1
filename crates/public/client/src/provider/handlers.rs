//! Answering what a container asks of its caller's MCP servers and vault.

use std::collections::{HashMap, VecDeque};
use std::future::poll_fn;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use serde_json::json;
use tokio::task::{AbortHandle, JoinSet};
use towline_wire::channel::{Mcp, Vault};
use towline_wire::{Answer, Failure};

use super::outbox::Responder;

/// Requests of one scope that may be unanswered at once. More are not served.
const OPEN_REQUESTS_MAX: usize = 1024;
/// A server of release 0.1.0 does not say that it has stopped listening, so past this the oldest stream is finished.
const LISTENERS_MAX: usize = 32;
/// The server hangs up on a message of over 4 MiB.
const RESPONSE_BYTES_MAX: usize = 4_000_000;
/// JSON-RPC's code.
const INTERNAL_ERROR: i32 = -32603;

#[derive(Clone, Default)]
pub struct Handlers {
    pub mcp: Option<Arc<dyn Fn(Mcp) -> BoxStream<'static, Answer> + Send + Sync>>,
    pub vault: Option<Arc<dyn Fn(Vault) -> BoxFuture<'static, Bytes> + Send + Sync>>,
}

/// The requests of one scope that are being answered. Dropping it cancels them. A handler runs on a task of its own,
/// and so never under the routes' lock.
pub struct OpenRequests {
    handlers: Handlers,
    open: JoinSet<()>,
    listeners: VecDeque<AbortHandle>,
    /// The tasks that answer MCP requests, by their channels' numbers.
    cancellable: HashMap<u32, AbortHandle>,
}

impl OpenRequests {
    pub fn new(handlers: Handlers) -> Self {
        Self { handlers, open: JoinSet::new(), listeners: VecDeque::new(), cancellable: HashMap::new() }
    }

    pub fn serves_mcp(&self) -> bool {
        self.handlers.mcp.is_some()
    }

    pub fn mcp(&mut self, channel: u32, request: Mcp, mut responder: Responder) {
        let Some(answer) = self.handlers.mcp.clone() else { return };
        let listens = request == Mcp::Notifications;
        let task = self.spawn(async move {
            let mut answers = answer(request);
            while let Some(answer) = answers.next().await {
                let response = Some(answer.encode()).filter(fits).unwrap_or_else(too_large);
                respond(&mut responder, response).await;
            }
        });
        self.cancellable.retain(|_, task| !task.is_finished());
        self.cancellable.extend(task.clone().map(|task| (channel, task)));
        self.listeners.retain(|task| !task.is_finished());
        self.listeners.extend(task.filter(|_| listens));
        if self.listeners.len() > LISTENERS_MAX {
            self.listeners.pop_front().inspect(AbortHandle::abort);
        }
    }

    /// Drops the handler's stream, which finishes the channel.
    pub fn cancel(&mut self, channel: u32) {
        self.cancellable.remove(&channel).inspect(AbortHandle::abort);
    }

    pub fn vault(&mut self, request: Vault, mut responder: Responder) {
        let Some(answer) = self.handlers.vault.clone() else { return };
        self.spawn(async move {
            if let Some(response) = Some(answer(request).await).filter(fits) {
                respond(&mut responder, response).await;
            }
        });
    }

    fn spawn(&mut self, answering: impl Future<Output = ()> + Send + 'static) -> Option<AbortHandle> {
        while self.open.try_join_next().is_some() {}
        (self.open.len() < OPEN_REQUESTS_MAX).then(|| self.open.spawn(answering))
    }
}

fn fits(response: &Bytes) -> bool {
    response.len() <= RESPONSE_BYTES_MAX
}

fn too_large() -> Bytes {
    let message = format!("the answer is over {} MB: ask for less", RESPONSE_BYTES_MAX / 1_000_000);
    Answer(Err(Failure::from_value(&json!({ "code": INTERNAL_ERROR, "message": message })))).encode()
}

async fn respond(responder: &mut Responder, response: Bytes) {
    poll_fn(|context| responder.poll_send(context, &[], &response)).await;
}
