//! What answers a sandbox's loopback ports: the gateways, which run here, and its caller's database, tools and vault.

mod go_proxy;
mod handlers;

use std::sync::Arc;
use std::time::Duration;

use self::handlers::Handlers;
use crate::Container;
use crate::origin::{ORIGIN_PATH, Origin};
use axum::extract::Request;
use axum::routing::any;
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use towline_egress::{Gateway, Reach};
use towline_embedded::Lent;
use towline_link::{Connection, Link, Port};
use towline_relay::Relay;
use towline_settings::{LiveSettings, Settings};
use towline_wire::channel::ServerChannel;
use towline_wire::endpoint::Network;

const HEAD_WAIT_MAX: Duration = Duration::from_secs(120);

/// A server channel to open on a scope. Dropping it with no response says "not served".
pub struct Question {
    pub request: ServerChannel,
    pub responses: mpsc::Sender<Bytes>,
}

pub struct Gateways {
    /// The scopes that serve the caller's database, MCP servers and vault.
    pub postgres: Arc<Handlers<Connection>>,
    pub mcp: Arc<Handlers<Question>>,
    pub vault: Arc<Handlers<Question>>,
    pub relay: Relay,
    gateway: Gateway,
    origin: Option<Arc<Origin>>,
    services: axum::Router,
    pub(crate) lent: Arc<Lent>,
    online: bool,
}

/// The loopback names that mean the sandbox itself. One that the operator has admitted means the server's machine.
fn own_names(settings: &Settings) -> Vec<&'static str> {
    let is_own = |name: &&str| !settings.admitted_hosts.iter().any(|host| host.trim_matches(['[', ']']) == *name);
    ["127.0.0.1", "localhost"]
        .into_iter()
        .filter(is_own)
        .chain(["0.0.0.0"])
        .chain(["::1"].into_iter().filter(is_own))
        .collect()
}

/// The sandbox's port 80, by a name that its programs do not send to the egress gateway.
pub fn services_url(settings: &Settings) -> String {
    format!("http://{}", own_names(settings)[0])
}

/// The variables that lead a sandbox's programs to its gateways.
pub(crate) fn variables(settings: &Settings, lent: &Lent, online: bool) -> Vec<(String, String)> {
    let gateway = format!("http://127.0.0.1:{}", Port::Gateway.number());
    let own = own_names(settings);
    let mut variables = lent.go_variables(&(services_url(settings) + go_proxy::PATH), online);
    for (name, value) in [("HTTP_PROXY", &gateway), ("HTTPS_PROXY", &gateway), ("NO_PROXY", &own.join(","))] {
        variables.extend([name.to_owned(), name.to_lowercase()].map(|name| (name, value.clone())));
    }
    variables.push(("NODE_USE_ENV_PROXY".into(), "1".into()));
    if !own.contains(&"127.0.0.1") {
        let direct = [
            ("GIT_CONFIG_COUNT", "1"),
            ("GIT_CONFIG_KEY_0", "http.http://127.0.0.1/.proxy"),
            ("GIT_CONFIG_VALUE_0", ""),
        ];
        variables.extend(direct.map(|(name, value)| (name.into(), value.into())));
    }
    variables
}

impl Gateways {
    pub(crate) fn new(
        settings: Arc<LiveSettings>,
        container: &Container,
        origin: Option<Arc<Origin>>,
        services: axum::Router,
        lent: Lent,
        on_refused_host: Arc<dyn Fn(&str) + Send + Sync>,
    ) -> Self {
        let mcp = Arc::<Handlers<Question>>::default();
        let vault = Arc::<Handlers<Question>>::default();
        let relay = Relay::new({
            let mcp = mcp.clone();
            let vault = vault.clone();
            move |request| {
                let handlers = if matches!(request, ServerChannel::Vault(_)) { vault.clone() } else { mcp.clone() };
                let (responses, mut answered) = mpsc::channel(1);
                let answers = async move {
                    handlers.hand_over(Question { request, responses }).await;
                    stream::poll_fn(move |context| answered.poll_recv(context))
                };
                answers.flatten_stream().boxed()
            }
        });
        let reach = container.reach().unwrap_or(Reach::None);
        let gateway = Gateway::new(move || settings.current().egress.clone(), reach, move |host| on_refused_host(host));
        let online = container.network != Network::None;
        Self { postgres: Arc::default(), mcp, vault, relay, gateway, origin, services, lent: lent.into(), online }
    }

    /// Returns when the link closes. Dropping it ends every connection.
    pub(crate) async fn serve(&self, link: &Link) {
        let postgres = accept(link, Port::Postgres, |connection| {
            let handlers = self.postgres.clone();
            async move { handlers.hand_over(connection).await }
        });
        let gateway = accept(link, Port::Gateway, |connection| {
            let gateway = self.gateway.clone();
            async move { gateway.serve(connection.into_stream()).await }
        });
        let services = accept(link, Port::Services, |connection| {
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(HEAD_WAIT_MAX);
            http.serve_connection(TokioIo::new(connection.into_stream()), TowerToHyperService::new(self.services()))
                .map(drop)
        });
        tokio::select! {
            _ = async { tokio::join!(postgres, gateway, services) } => {}
            () = link.closed() => {}
        }
    }

    fn services(&self) -> axum::Router {
        let router = self.relay.router().merge(self.services.clone());
        let router = router.merge(go_proxy::router(self.lent.clone(), self.online));
        let Some(origin) = self.origin.clone() else { return router };
        let git = any(async move |request: Request| origin.git(request).await);
        router.route(&format!("{ORIGIN_PATH}/{{*rest}}"), git)
    }
}

/// The link bounds how many are open at once.
async fn accept<F: Future<Output = ()> + Send + 'static>(link: &Link, port: Port, serve: impl Fn(Connection) -> F) {
    let mut served = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = served.join_next() => {}
            connection = link.next_connection(port) => match connection {
                Some(connection) => drop(served.spawn(serve(connection))),
                None => return,
            },
        }
    }
}
