//! Ties a session to the way by which the browser came, so that one who steals it cannot use it.
//!
//! Whoever holds the port after the server can serve a script on the page's origin, and so read all that the browser
//! keeps. What they cannot do is connect as another user of this machine, or make a browser lie about an origin.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::http::header::{HOST, ORIGIN};
use axum::http::{Extensions, HeaderMap};
use reqwest::Url;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use crate::peer_uid;

/// The two ends of an accepted connection. Each of its requests has this as an extension.
pub(crate) struct Ends {
    local: SocketAddr,
    peer: SocketAddr,
    user: OnceCell<User>,
}

/// Who has the other end.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
enum User {
    Remote,
    /// On this machine, by a socket that the kernel does not list, as for a Windows browser and a server in WSL.
    Unlisted,
    Local(u32),
}

impl Ends {
    pub fn new(local: SocketAddr, peer: SocketAddr) -> Arc<Self> {
        Arc::new(Self { local, peer, user: OnceCell::new() })
    }

    async fn user(&self) -> User {
        let Self { local, peer, .. } = *self;
        if !peer.ip().to_canonical().is_loopback() && peer.ip() != local.ip() {
            return User::Remote;
        }
        let look_up = async || match tokio::task::spawn_blocking(move || peer_uid(local, peer)).await {
            Ok(Ok(Some(uid))) => User::Local(uid),
            _ => User::Unlisted,
        };
        *self.user.get_or_init(look_up).await
    }
}

/// How one request arrived.
pub(crate) struct Arrival {
    ends: Arc<Ends>,
    host: String,
    /// A browser leaves it out of a GET to the page's own origin.
    origin: Option<String>,
}

impl Arrival {
    pub fn of(extensions: &Extensions, headers: &HeaderMap) -> Self {
        let text = |name| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).to_lowercase());
        let ends = extensions.get::<Arc<Ends>>().expect("the listener adds it to every request").clone();
        Self { ends, host: text(HOST).unwrap_or_default(), origin: text(ORIGIN) }
    }

    fn socket(&self) -> (String, SocketAddr) {
        (self.host.clone(), self.ends.local)
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Binding {
    origin: Option<String>,
    /// The `Host` and the server's own address. Left out behind a proxy, which may choose among replicas.
    socket: Option<(String, SocketAddr)>,
    /// Left out where it would be a proxy's that serves anyone.
    user: Option<User>,
}

impl Binding {
    pub async fn to(arrival: &Arrival) -> Self {
        let user = arrival.ends.user().await;
        let page = arrival.origin.as_deref().and_then(|origin| Url::parse(origin).ok());
        let is_direct = page.as_ref().is_some_and(|page| {
            let is_own_port = page.port_or_known_default() == Some(arrival.ends.local.port());
            user != User::Remote && page.scheme() == "http" && page.authority() == arrival.host && is_own_port
        });
        let is_personal = user != User::Remote && (is_direct || page.as_ref().is_none_or(is_loopback));
        Self {
            origin: arrival.origin.clone(),
            socket: is_direct.then(|| arrival.socket()),
            user: is_personal.then_some(user),
        }
    }

    pub async fn admits(&self, arrival: &Arrival) -> bool {
        (arrival.origin.is_none() || arrival.origin == self.origin)
            && self.socket.as_ref().is_none_or(|socket| *socket == arrival.socket())
            && (self.user.is_none() || self.user == Some(arrival.ends.user().await))
    }
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arrival(user: User, port: u16, host: &str, origin: Option<&str>) -> Arrival {
        let peer = if user == User::Remote { [192, 0, 2, 1] } else { [127, 0, 0, 1] };
        let ends = Ends { local: ([127, 0, 0, 1], port).into(), peer: (peer, 1).into(), user: user.into() };
        Arrival { ends: ends.into(), host: host.into(), origin: origin.map(String::from) }
    }

    #[tokio::test]
    async fn a_session_from_this_machine_serves_one_user_socket_and_origin() {
        let me = User::Local(1000);
        let host = "localhost:7477";
        let origin = Some("http://localhost:7477");
        let binding = Binding::to(&arrival(me, 7477, host, origin)).await;
        for (arrival, is_admitted) in [
            (arrival(me, 7477, host, origin), true),
            (arrival(me, 7477, host, None), true),
            (arrival(User::Local(1001), 7477, host, origin), false),
            (arrival(User::Unlisted, 7477, host, origin), false),
            (arrival(User::Remote, 7477, host, origin), false),
            (arrival(me, 7478, host, origin), false),
            (arrival(me, 7477, "rebound.test:7477", None), false),
            (arrival(me, 7477, host, Some("http://other.test")), false),
            (arrival(me, 7477, host, Some("null")), false),
        ] {
            assert_eq!(binding.admits(&arrival).await, is_admitted, "{} {:?}", arrival.host, arrival.origin);
        }
    }

    #[tokio::test]
    async fn a_session_through_a_proxy_serves_on_any_replica_and_one_through_a_tunnel_keeps_its_user() {
        let origin = Some("https://towline.test");
        let proxied = Binding::to(&arrival(User::Local(33), 7477, "127.0.0.1:7477", origin)).await;
        assert!(proxied.admits(&arrival(User::Remote, 7478, "10.0.0.2:7478", origin)).await);

        let tunnel = |uid| arrival(User::Local(uid), 7477, "localhost:8000", Some("http://localhost:8000"));
        let binding = Binding::to(&tunnel(1000)).await;
        assert!(binding.admits(&tunnel(1000)).await && !binding.admits(&tunnel(1001)).await);
    }
}
