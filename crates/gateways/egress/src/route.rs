//! Resolves a target, checks its addresses against the policy, and chooses between a direct route and an upstream
//! proxy.

use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::Policy;
use crate::address::is_public;
use crate::failure::Failure;
use crate::target::Target;
use crate::upstream::Upstream;

const LOOKUP_WAIT_MAX: Duration = Duration::from_secs(20);

/// Behind a proxy there is often no DNS, and then every request waits this long.
const LOOKUP_WAIT_WITH_UPSTREAM_MAX: Duration = Duration::from_secs(2);

/// A look-up holds a thread and cannot be cancelled, so slow names could take every thread that the server has.
const LOOKUPS_MAX: usize = 128;

/// The most look-ups that one gateway has running.
const GATEWAY_LOOKUPS_MAX: usize = 16;

static LOOKUPS: Semaphore = Semaphore::const_new(LOOKUPS_MAX);

#[derive(Debug, PartialEq)]
pub(crate) enum Route {
    /// Connect to these, and not to the name, which may change its answer.
    Direct(Vec<SocketAddr>),
    Proxied(Upstream),
}

pub(crate) struct Resolver {
    permits: Arc<Semaphore>,
}

impl Resolver {
    pub fn new() -> Self {
        Self { permits: Arc::new(Semaphore::new(GATEWAY_LOOKUPS_MAX)) }
    }

    /// `secure` chooses between the upstream proxies for https and for http.
    pub async fn route(&self, policy: &Policy, target: &Target, secure: bool) -> Result<Route, Failure> {
        let upstream = policy.upstreams.by_name(target, secure);
        let wait = if upstream.is_some() { LOOKUP_WAIT_WITH_UPSTREAM_MAX } else { LOOKUP_WAIT_MAX };
        match (self.look_up(target, wait).await, upstream) {
            (Ok(found), _) => {
                let own = own_addresses(&found).map_err(|error| {
                    Failure::Unreachable(target.clone(), format!("the server cannot list its own addresses: {error}"))
                })?;
                choose_route(policy, target, upstream, found, &own)
            }
            (Err(_), Some(upstream)) if policy.allows_unresolved(target) => Ok(Route::Proxied(upstream.clone())),
            (Err(_), Some(_)) => Err(Failure::NotPublic(target.clone())),
            (Err(error), None) => Err(Failure::Unresolved(target.clone(), error.to_string())),
        }
    }

    pub async fn addresses(&self, target: &Target) -> io::Result<Vec<SocketAddr>> {
        self.look_up(target, LOOKUP_WAIT_MAX).await
    }

    async fn look_up(&self, target: &Target, wait: Duration) -> io::Result<Vec<SocketAddr>> {
        if let Some(address) = target.literal() {
            return Ok(vec![SocketAddr::new(address, target.port)]);
        }
        let name_and_port = (target.name(), target.port);
        let lookup = async {
            let permits = (self.permits.clone().acquire_owned().await, LOOKUPS.acquire().await);
            tokio::task::spawn_blocking(move || {
                let _permits = permits;
                name_and_port.to_socket_addrs().map(Vec::from_iter)
            })
            .await?
        };
        timeout(wait, lookup).await.map_err(|_| io::Error::other("DNS did not answer in time"))?
    }
}

/// This machine's addresses. They are read at each request, as interfaces come and go, and only if one of `found` is
/// public.
fn own_addresses(found: &[SocketAddr]) -> io::Result<Vec<IpAddr>> {
    if !found.iter().any(|address| is_public(address.ip())) {
        return Ok(Vec::new());
    }
    Ok(if_addrs::get_if_addrs()?.iter().map(if_addrs::Interface::ip).collect())
}

fn choose_route(
    policy: &Policy,
    target: &Target,
    upstream: Option<&Upstream>,
    found: Vec<SocketAddr>,
    own: &[IpAddr],
) -> Result<Route, Failure> {
    let (allowed, refused): (Vec<_>, Vec<_>) = found.iter().partition(|address| policy.allows(target, **address, own));
    match upstream.filter(|_| !allowed.iter().all(|address| policy.upstreams.exempts(address))) {
        None if !allowed.is_empty() => Ok(Route::Direct(allowed)),
        // The proxy is given the name, for its own rules, and may choose any of the addresses.
        Some(upstream) if refused.is_empty() => Ok(Route::Proxied(upstream.clone())),
        _ => Err(Failure::NotPublic(target.clone())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn route(proxy: Option<&str>, found: &[&str]) -> Option<Route> {
        let var = |name: &str| proxy.filter(|_| name == "ALL_PROXY").map(String::from);
        let policy = Policy::admitting(&["127.0.0.1:80".into()]).unwrap().with_upstream(var).unwrap();
        let target = Target::parse("a.example", Some(80)).unwrap();
        let found = found.iter().map(|address| SocketAddr::new(address.parse().unwrap(), 80)).collect();
        choose_route(&policy, &target, policy.upstreams.by_name(&target, true), found, &[]).ok()
    }

    fn direct(address: &str) -> Option<Route> {
        Some(Route::Direct(vec![address.parse().unwrap()]))
    }

    #[test]
    fn only_the_allowed_addresses_of_a_name_are_tried() {
        assert_eq!(route(None, &["10.0.0.1", "1.1.1.1"]), direct("1.1.1.1:80"));
        assert_eq!(route(None, &["10.0.0.1", "::1"]), None);
    }

    #[test]
    fn an_upstream_gets_a_name_only_if_all_of_its_addresses_are_allowed() {
        assert!(matches!(route(Some("p:1"), &["1.1.1.1"]), Some(Route::Proxied(_))));
        assert_eq!(route(Some("p:1"), &["10.0.0.1", "1.1.1.1"]), None);
        assert_eq!(route(Some("p:1"), &["10.0.0.1"]), None);
        assert_eq!(route(Some("p:1"), &["::1", "127.0.0.1"]), direct("127.0.0.1:80"));
    }
}
