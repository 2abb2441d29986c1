//! The HTTP proxy: reads a client's requests, checks each against the rules, and forwards or tunnels it.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use http::header::PROXY_AUTHORIZATION;
use http::{HeaderValue, Method, Request, Response};
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::{TokioIo, TokioTimer};
use subtle::ConstantTimeEq;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Mutex, Semaphore};

use crate::dial::{Duplex, Purpose, Stream, dial};
use crate::failure::Failure;
use crate::forward::{Body, Destination, OriginConnection, forward};
use crate::idle::Activity;
use crate::relay::{BUFFER_BYTES_MAX, relay};
use crate::route::Resolver;
use crate::target::Target;
use crate::{LocalProxy, Policy, Reach};

/// The most connections that one gateway serves at once. Past it, a request is answered 503.
pub(crate) const CONNECTIONS_MAX: usize = 512;

/// How long a client may take to send a request's head, or stay between requests.
const HEAD_WAIT_MAX: Duration = Duration::from_secs(60);

/// How long an origin may take to begin its response, from the last byte of the request.
const RESPONSE_WAIT_MAX: Duration = Duration::from_secs(10 * 60);

/// A connection that carries nothing for this long is closed.
const IDLE_MAX: Duration = Duration::from_secs(30 * 60);

/// Clones share their limits.
#[derive(Clone)]
pub struct Gateway(Arc<State>);

struct State {
    policy: Box<dyn Fn() -> Policy + Send + Sync>,
    reach: Reach,
    refused: Box<dyn Fn(&str) + Send + Sync>,
    resolver: Resolver,
    connections: Semaphore,
}

/// One client's connection.
struct Client<'a> {
    gateway: &'a State,
    password: Option<&'a HeaderValue>,
    has_permit: bool,
    activity: Activity,
    origin_connection: Mutex<Option<OriginConnection>>,
    tunnel: Mutex<Option<(OnUpgrade, Stream)>>,
}

impl Gateway {
    /// `policy` is asked at each request. `refused` is told the `host:port` of each request that a rule stops.
    pub fn new(
        policy: impl Fn() -> Policy + Send + Sync + 'static,
        reach: Reach,
        refused: impl Fn(&str) + Send + Sync + 'static,
    ) -> Self {
        let policy = Box::new(policy);
        let refused = Box::new(refused);
        let connections = Semaphore::new(CONNECTIONS_MAX);
        Self(Arc::new(State { policy, reach, refused, resolver: Resolver::new(), connections }))
    }

    /// Serves one client's connection to its end. Dropping the future closes all that it opened.
    pub async fn serve(&self, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        self.serve_with_password(Box::new(stream), None).await;
    }

    /// The same gateway on a loopback port, behind a random password, for programs and clients that take a proxy's URL.
    pub async fn listen(&self) -> io::Result<LocalProxy> {
        LocalProxy::start(self.clone()).await
    }

    pub(crate) async fn serve_with_password(&self, stream: Stream, password: Option<&HeaderValue>) {
        let permit = self.0.connections.try_acquire();
        let (stream, activity) = Activity::watch(stream);
        let client = Client {
            gateway: &self.0,
            password,
            has_permit: permit.is_ok(),
            activity,
            origin_connection: Mutex::default(),
            tunnel: Mutex::default(),
        };
        tokio::select! {
            () = client.serve(stream) => {}
            () = client.activity.quiet_for(IDLE_MAX) => {}
        }
    }
}

impl Client<'_> {
    async fn serve(&self, stream: impl Duplex + 'static) {
        let service = service_fn(|request| async {
            Ok::<_, Infallible>(self.answer(request).await.unwrap_or_else(|failure| {
                if let Some(target) = failure.refused() {
                    (self.gateway.refused)(&target.to_string());
                }
                failure.response().map(Either::Right)
            }))
        });
        let mut builder = Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(HEAD_WAIT_MAX).max_buf_size(BUFFER_BYTES_MAX);
        builder.half_close(true).keep_alive(self.has_permit).preserve_header_case(true).title_case_headers(true);
        let served = builder.serve_connection(TokioIo::new(stream), service).with_upgrades().await;
        *self.origin_connection.lock().await = None;
        let tunnel = self.tunnel.lock().await.take();
        if let (Ok(()), Some((upgrade, origin))) = (served, tunnel)
            && let Ok(client) = upgrade.await
        {
            relay(TokioIo::new(client), origin).await;
        }
    }

    async fn answer(&self, request: Request<Incoming>) -> Result<Response<Body>, Failure> {
        let given = request.headers().get(PROXY_AUTHORIZATION).map(HeaderValue::as_bytes).unwrap_or_default();
        if self.password.is_some_and(|password| password.as_bytes().ct_ne(given).into()) {
            return Err(Failure::Unauthorized);
        }
        if !self.has_permit {
            return Err(Failure::Busy);
        }
        let State { policy, reach, resolver, .. } = self.gateway;
        let (target, purpose) = requested_target(&request).ok_or(Failure::Malformed)?;
        reach.check(&target)?;
        let route = resolver.route(&policy(), &target, purpose != Purpose::Http).await?;
        if purpose == Purpose::Tunnel {
            let origin = dial(resolver, &route, &target, purpose).await?;
            *self.tunnel.lock().await = Some((hyper::upgrade::on(request), origin));
            return Ok(Response::new(Either::Right(Full::default())));
        }
        let mut origin_connection = self.origin_connection.lock().await;
        let destination = Destination { target: target.clone(), purpose, route };
        tokio::select! {
            response = forward(resolver, &mut origin_connection, destination, request) => response,
            () = self.activity.quiet_for(RESPONSE_WAIT_MAX) => Err(Failure::TimedOut(target)),
        }
    }
}

fn requested_target(request: &Request<Incoming>) -> Option<(Target, Purpose)> {
    let (purpose, default_port) = match (request.method(), request.uri().scheme_str()) {
        (&Method::CONNECT, None) => (Purpose::Tunnel, None),
        // An upstream proxy would answer a TRACE with the password that it was sent.
        (&Method::CONNECT | &Method::TRACE, _) => return None,
        (_, Some("http")) => (Purpose::Http, Some(80)),
        (_, Some("https")) => (Purpose::Https, Some(443)),
        _ => return None,
    };
    let host_and_port = request.uri().authority()?.as_str().rsplit('@').next()?;
    Some((Target::parse(host_and_port, default_port)?, purpose))
}
