//! What answers a sandbox's loopback ports: the gateways, which run here, and its caller's database, tools and vault.

use std::sync::Arc;
use std::time::Duration;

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
use towline_harness::{Publisher, RefusedHosts, SandboxInfo};
use towline_link::{Connection, Link, Port};
use towline_relay::Relay;
use towline_wire::channel::ServerChannel;
use towline_wire::endpoint::Network;

use super::Image;
use super::Inference;
use super::go_proxy;
use super::handlers::Handlers;
use crate::agent_spec::Container;
use crate::origin::{ORIGIN_PATH, Origin};
use crate::{LiveSettings, Settings};

const HEAD_WAIT_MAX: Duration = Duration::from_secs(120);

/// A server channel to open on a scope. Dropping it with no response says "not served".
pub struct Question {
    pub request: ServerChannel,
    pub responses: mpsc::Sender<Bytes>,
}

#[derive(Default)]
pub(crate) struct CallerSide {
    pub postgres: Handlers<Connection>,
    pub mcp: Handlers<Question>,
    pub vault: Handlers<Question>,
}

pub(super) struct Ports {
    caller: Arc<CallerSide>,
    relay: Relay,
    gateway: Gateway,
    origin: Option<Arc<Origin>>,
    inference: Option<axum::Router>,
    lent: Arc<Lent>,
    online: bool,
}

/// A loopback name that the operator has admitted means the server's machine. These others still mean the sandbox.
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
pub(super) fn services_url(settings: &Settings) -> String {
    format!("http://{}", own_names(settings)[0])
}

/// The variables that lead a sandbox's programs to its gateway.
pub(super) fn proxy_variables(settings: &Settings) -> Vec<(String, String)> {
    let gateway = format!("http://127.0.0.1:{}", Port::Gateway.number());
    let own = own_names(settings);
    let mut variables = Vec::new();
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

impl Ports {
    pub fn new(
        settings: Arc<LiveSettings>,
        container: &Container,
        image: Option<&Image>,
        caller: Arc<CallerSide>,
        origin: Option<Arc<Origin>>,
        inference: Option<Arc<Inference>>,
        lent: Arc<Lent>,
    ) -> (Self, SandboxInfo) {
        let asked = caller.clone();
        let relay = Relay::new(move |request| {
            let asked = asked.clone();
            let (responses, mut answered) = mpsc::channel(1);
            let answers = async move {
                let handlers = if matches!(request, ServerChannel::Vault(_)) { &asked.vault } else { &asked.mcp };
                handlers.hand_over(Question { request, responses }).await;
                stream::poll_fn(move |context| answered.poll_recv(context))
            };
            answers.flatten_stream().boxed()
        });
        let sandbox_info = SandboxInfo {
            network: container.network.clone(),
            system_is_writable: image.is_some(),
            refused: Arc::new(RefusedHosts::default()),
            relay: relay.clone(),
            publisher: origin.clone().map(|origin| origin as Arc<dyn Publisher>),
            services: services_url(&settings.current()),
            meter: inference.as_ref().map(|inference| inference.meter.clone()).unwrap_or_default(),
        };
        let refused = sandbox_info.refused.clone();
        let reach = container.reach().unwrap_or(Reach::None);
        let gateway = Gateway::new(move || settings.current().egress.clone(), reach, move |host| refused.add(host));
        let inference = inference.map(|inference| inference.router(&container.network));
        let online = container.network != Network::None;
        (Self { caller, relay, gateway, origin, inference, lent, online }, sandbox_info)
    }

    /// Returns when the link closes. Dropping it ends every connection.
    pub async fn serve(&self, link: &Link) {
        let postgres = accept(link, Port::Postgres, |connection| {
            let caller = self.caller.clone();
            async move { caller.postgres.hand_over(connection).await }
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
        let router = self.relay.router().merge(self.inference.clone().unwrap_or_default());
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
