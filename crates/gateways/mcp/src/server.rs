//! The session with one MCP server.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use rmcp::model::{Resource, Tool};
use rmcp::{ClientCacheConfig, Peer, RoleClient, ServiceError};
use tokio::sync::{broadcast, watch};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::changes::ChangeListener;
use crate::child::Child;
use crate::config::{Entry, Transport};
use crate::connect::{self, Session};
use crate::{Error, older};

/// `npx` and `uvx` may download the server first.
const START_WAIT_MAX: Duration = Duration::from_secs(120);
/// For all the pages of one list.
const LIST_WAIT_MAX: Duration = Duration::from_secs(30);
const PAGES_MAX: usize = 100;
/// How long closing a session may take.
const CLOSE_WAIT_MAX: Duration = Duration::from_secs(2);
/// The cause in an error, which may quote a whole web page.
const CAUSE_BYTES_MAX: usize = 1 << 10;

/// A server's session and process. Dropping it ends both.
pub struct Running {
    session: Session,
    child: Option<Child>,
    subscription: Option<AbortOnDropHandle<()>>,
}

/// The handle through which requests reach a server.
pub struct Server {
    pub name: String,
    pub peer: Peer<RoleClient>,
    tools: watch::Sender<Arc<[Tool]>>,
    /// The URIs of the resources that it last listed.
    uris: watch::Sender<HashSet<String>>,
}

pub async fn start(entry: Entry, changes: broadcast::Sender<&'static str>) -> Result<(Running, Server), Error> {
    let Entry { name, transport, secrets } = entry;
    let mut child = None;
    let listener = ChangeListener(changes);
    let connect = async {
        let session = match transport {
            Transport::Program(program) => connect::program(&program, &listener, &mut child).await?,
            Transport::Http { url, headers } => connect::url(&url, &headers, &listener).await?,
        };
        let peer = session.peer().clone();
        // What a sandbox asks for, it gets afresh.
        peer.set_response_cache_config(ClientCacheConfig::disabled()).await;
        let subscription = listener.subscribe(peer.clone()).await;
        let tools = Default::default();
        let uris = Default::default();
        let server = Server { name: name.clone(), peer, tools, uris };
        server.refresh_tools().await.map_err(|error| format!("it did not list its tools: {error}"))?;
        Ok::<_, String>((session, subscription, server))
    };
    let timed_out = |_| Err(format!("it did not answer within {} s", START_WAIT_MAX.as_secs()));
    match timeout(START_WAIT_MAX, connect).await.unwrap_or_else(timed_out) {
        Ok((session, subscription, server)) => Ok((Running { session, child, subscription }, server)),
        Err(cause) => {
            let mut cause = secrets.clean(&cause);
            cause.truncate(cause.floor_char_boundary(CAUSE_BYTES_MAX));
            if let Some(child) = child {
                cause += &secrets.clean(&child.kill_and_describe().await);
            }
            Err(Error::Server { name, cause })
        }
    }
}

impl Running {
    pub async fn close(mut self) {
        drop(self.subscription);
        let _ = self.session.close_with_timeout(CLOSE_WAIT_MAX).await;
        if let Some(child) = self.child {
            child.close().await;
        }
    }
}

impl Server {
    /// Its tools, as it last listed them, sorted by name.
    pub fn tools(&self) -> Arc<[Tool]> {
        self.tools.borrow().clone()
    }

    pub async fn refresh_tools(&self) -> Result<(), ServiceError> {
        if self.peer.peer_info().is_some_and(|info| info.capabilities.tools.is_some()) {
            let listed = with_timeout(LIST_WAIT_MAX, self.peer.list_all_tools_with_max_pages(PAGES_MAX)).await?;
            let mut tools: Vec<_> = listed.items.into_iter().map(older::tool).collect();
            tools.sort_by(|a, b| a.name.cmp(&b.name));
            // Providers cache a request by its bytes. Lists are equal whatever the order of their schemas' members,
            // so keeping the old one keeps that order too.
            if *self.tools() != *tools {
                self.tools.send_replace(tools.into());
            }
        }
        Ok(())
    }

    pub fn has_resources(&self) -> bool {
        self.peer.peer_info().is_some_and(|info| info.capabilities.resources.is_some())
    }

    pub async fn resources(&self) -> Result<Vec<Resource>, ServiceError> {
        let listed = with_timeout(LIST_WAIT_MAX, self.peer.list_all_resources_with_max_pages(PAGES_MAX)).await?.items;
        self.uris.send_replace(listed.iter().map(|resource| resource.uri.clone()).collect());
        Ok(listed)
    }

    pub fn has_listed(&self, uri: &str) -> bool {
        self.uris.borrow().contains(uri)
    }
}

pub async fn with_timeout<T>(
    wait: Duration,
    request: impl Future<Output = Result<T, ServiceError>>,
) -> Result<T, ServiceError> {
    timeout(wait, request).await.unwrap_or(Err(ServiceError::Timeout { timeout: wait }))
}
