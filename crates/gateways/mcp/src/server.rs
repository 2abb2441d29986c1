//! The session with one MCP server.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use reqwest::header::HeaderMap;
use reqwest::{Url, redirect};
use rmcp::model::{ClientConfig, Implementation, ProtocolVersion, Resource, Tool};
use rmcp::service::{ClientInitializeError, NotificationContext, RunningService};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{ClientHandler, Peer, RoleClient, ServiceError, ServiceExt};
use tokio::sync::{broadcast, watch};
use tokio::time::timeout;

use crate::Error;
use crate::child::Child;
use crate::config::{Entry, Transport};

pub const TOOLS_CHANGED: &str = "notifications/tools/list_changed";
const RESOURCES_CHANGED: &str = "notifications/resources/list_changed";

/// `npx` and `uvx` may download the server first.
const START_WAIT_MAX: Duration = Duration::from_secs(120);
/// For all the pages of one list.
const LIST_WAIT_MAX: Duration = Duration::from_secs(30);
const PAGES_MAX: usize = 100;
/// How long closing a session may take.
const CLOSE_WAIT_MAX: Duration = Duration::from_secs(2);
/// Redirects within the server's origin. Any other would take its headers elsewhere, and is not followed.
const REDIRECTS_MAX: usize = 5;
/// The cause in an error, which may quote a whole web page.
const CAUSE_BYTES_MAX: usize = 1 << 10;

type Session = RunningService<RoleClient, ChangeListener>;

/// A server's session and process. Dropping it ends both.
pub struct Running {
    session: Session,
    child: Option<Child>,
}

/// The handle through which requests reach a server.
pub struct Server {
    pub name: String,
    pub peer: Peer<RoleClient>,
    tools: watch::Sender<Arc<[Tool]>>,
    /// The URIs of the resources that it last listed.
    uris: watch::Sender<HashSet<String>>,
}

struct ChangeListener(broadcast::Sender<&'static str>);

impl ClientHandler for ChangeListener {
    fn get_info(&self) -> ClientConfig {
        let mut config = ClientConfig::default();
        // The channels carry results in the shape that revisions up to this one have.
        config.protocol_version = ProtocolVersion::V_2025_11_25;
        config.client_info = Implementation::new("towline", env!("CARGO_PKG_VERSION"));
        config
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        let _ = self.0.send(TOOLS_CHANGED);
    }

    async fn on_resource_list_changed(&self, _: NotificationContext<RoleClient>) {
        let _ = self.0.send(RESOURCES_CHANGED);
    }
}

pub async fn start(entry: Entry, changes: broadcast::Sender<&'static str>) -> Result<(Running, Server), Error> {
    let Entry { name, transport, secrets } = entry;
    let mut child = None;
    let connect = async {
        let session = match transport {
            Transport::Program(program) => {
                let (started, pipes) = Child::start(&program)?;
                child = Some(started);
                ChangeListener(changes).serve(pipes).await
            }
            Transport::Http { url, headers } => ChangeListener(changes).serve(http(url, &headers)?).await,
        };
        let session = session.map_err(|error| explain(&error, child.is_some()))?;
        let peer = session.peer().clone();
        let tools = Default::default();
        let uris = Default::default();
        let server = Server { name: name.clone(), peer, tools, uris };
        server.refresh_tools().await.map_err(|error| format!("it did not list its tools: {error}"))?;
        Ok::<_, String>((session, server))
    };
    let timed_out = |_| Err(format!("it did not answer within {} s", START_WAIT_MAX.as_secs()));
    match timeout(START_WAIT_MAX, connect).await.unwrap_or_else(timed_out) {
        Ok((session, server)) => Ok((Running { session, child }, server)),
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

fn explain(error: &ClientInitializeError, is_program: bool) -> String {
    use ClientInitializeError::{ConnectionClosed, TransportError};
    use rmcp::transport::streamable_http_client::StreamableHttpError;
    match error {
        ConnectionClosed(_) | TransportError { .. } if is_program => "it ended before it had answered".into(),
        _ if error.auth_challenge().is_some() => "it wants a login: give it a valid token in \"headers\"".into(),
        TransportError { error, .. } => match error.error.downcast_ref() {
            Some(StreamableHttpError::<reqwest::Error>::Client(error)) => {
                let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
                format!("cannot reach it: {}", causes.last().unwrap_or(error))
            }
            _ => error.error.to_string(),
        },
        _ => error.to_string(),
    }
}

fn http(url: Url, headers: &HeaderMap) -> Result<StreamableHttpClientTransport<reqwest::Client>, String> {
    let origin = url.origin();
    let client = towline_http::client_for(&url).redirect(redirect::Policy::custom(move |attempt| {
        let stays = attempt.url().origin() == origin && attempt.previous().len() <= REDIRECTS_MAX;
        if stays { attempt.follow() } else { attempt.stop() }
    }));
    let headers = headers.iter().map(|(name, value)| (name.clone(), value.clone())).collect();
    let config = StreamableHttpClientTransportConfig::with_uri(url.as_str()).custom_headers(headers);
    Ok(StreamableHttpClientTransport::with_client(client.build().map_err(|error| error.to_string())?, config))
}

impl Running {
    pub async fn close(mut self) {
        let _ = self.session.close_with_timeout(CLOSE_WAIT_MAX).await;
        if let Some(child) = self.child {
            child.close().await;
        }
    }
}

impl Server {
    /// Its tools, as it last listed them.
    pub fn tools(&self) -> Arc<[Tool]> {
        self.tools.borrow().clone()
    }

    pub async fn refresh_tools(&self) -> Result<(), ServiceError> {
        if self.peer.peer_info().is_some_and(|info| info.capabilities.tools.is_some()) {
            let listed = with_timeout(LIST_WAIT_MAX, self.peer.list_all_tools_with_max_pages(PAGES_MAX)).await?;
            self.tools.send_replace(listed.items.into());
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
