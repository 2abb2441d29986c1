//! Runs the MCP servers of an `mcpServers` file on the caller's machine, and answers the MCP channels for them as one.

mod catalog;
mod changes;
mod child;
mod config;
mod connect;
mod older;
mod server;
mod variables;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::{join_all, try_join_all};
use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::sync::broadcast::{self, error::RecvError};
use towline_wire::Answer;
use towline_wire::channel::Mcp;

use catalog::Catalog;
use server::Running;

/// Notifications that wait for one slow listener. Past this it misses the oldest.
const NOTIFICATIONS_MAX: usize = 256;

/// No message holds a control character other than a line end, or a value that the file marks as secret.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use {} as an MCP file: {cause}", path.display())]
    File { path: PathBuf, cause: String },
    #[error("the MCP server {name:?} did not start: {cause}")]
    Server { name: String, cause: String },
}

/// Dropping it kills the servers' processes.
pub struct Servers {
    running: Vec<Running>,
    catalog: Arc<Catalog>,
    /// The methods of the notifications to pass on.
    changes: broadcast::Sender<&'static str>,
}

impl Servers {
    /// Returns when every server has listed its tools. If one fails, the others are ended.
    pub async fn start(file: &Path) -> Result<Servers, Error> {
        let entries = config::read(file).await?;
        let changes = broadcast::Sender::new(NOTIFICATIONS_MAX);
        let started = try_join_all(entries.into_iter().map(|entry| server::start(entry, changes.clone()))).await?;
        let (running, servers) = started.into_iter().unzip();
        Ok(Servers { running, catalog: Arc::new(Catalog::new(servers)), changes })
    }

    /// Each server's name and number of tools, in the file's order.
    pub fn summary(&self) -> Vec<(String, usize)> {
        self.catalog.servers.iter().map(|server| (server.name.clone(), server.tools().len())).collect()
    }

    /// A handler that turns an MCP channel's request into its stream of responses. Dropping that cancels the request.
    pub fn answerer(&self) -> impl Fn(Mcp) -> BoxStream<'static, Answer> + Clone + Send + Sync + use<> {
        let catalog = self.catalog.clone();
        let changes = self.changes.clone();
        move |request| match (request, catalog.clone()) {
            (Mcp::Notifications, _) => stream::unfold(changes.subscribe(), next_notification).boxed(),
            (request, catalog) => stream::once(async move { catalog.answer(request).await }).boxed(),
        }
    }

    /// Lets each server end by itself before it is killed.
    pub async fn close(self) {
        join_all(self.running.into_iter().map(Running::close)).await;
    }
}

type Changes = broadcast::Receiver<&'static str>;

async fn next_notification(mut changes: Changes) -> Option<(Answer, Changes)> {
    let method = match changes.recv().await {
        Ok(method) => method,
        Err(RecvError::Lagged(_)) => changes::TOOLS_CHANGED,
        Err(RecvError::Closed) => return None,
    };
    Some((Answer(Ok(serde_json::json!({ "method": method }).to_string().into())), changes))
}

impl fmt::Debug for Servers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Servers").field(&self.summary()).finish()
    }
}
