//! The operator's rule: public addresses, and the private ones that are named. No I/O.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use url::Host;

use crate::address::is_public;
use crate::target::{Target, is_subdomain};
use crate::upstream::Upstreams;

/// Names beneath these mean something only inside a private network.
const PRIVATE_DOMAINS: [&str; 10] =
    ["localhost", "localdomain", "local", "internal", "intranet", "lan", "home", "corp", "svc", "arpa"];

#[derive(Debug, Clone, Default)]
pub struct Policy {
    admitted: Arc<[Target]>,
    pub(crate) upstreams: Arc<Upstreams>,
}

impl Policy {
    /// Each entry is `host:port`.
    pub fn admitting(entries: &[String]) -> Result<Self, String> {
        let parse = |entry: &String| Target::parse(entry.trim(), None).ok_or(format!("{entry:?} is not host:port"));
        Ok(Self { admitted: entries.iter().map(parse).collect::<Result<_, _>>()?, ..Self::default() })
    }

    /// Goes through the proxies in `HTTP_PROXY`, `HTTPS_PROXY` and `ALL_PROXY`, except for loopback and `NO_PROXY`.
    pub fn with_upstream(self, var: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        Ok(Self { upstreams: Arc::new(Upstreams::read(var)?), ..self })
    }

    /// Whether `target` may be reached at `address`. This machine's `own` addresses do not count as public.
    pub(crate) fn allows(&self, target: &Target, address: SocketAddr, own: &[IpAddr]) -> bool {
        let ip = address.ip().to_canonical();
        (is_public(ip) && !own.contains(&ip))
            || self.admitted.contains(target)
            || self.admitted.iter().any(|entry| entry.port == address.port() && entry.literal() == Some(ip))
    }

    /// Whether a name with no known address may be left to an upstream proxy.
    pub(crate) fn allows_unresolved(&self, target: &Target) -> bool {
        let looks_public =
            |name: &str| name.contains('.') && !PRIVATE_DOMAINS.iter().any(|domain| is_subdomain(name, domain));
        self.admitted.contains(target) || matches!(&target.host, Host::Domain(name) if looks_public(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(policy: &Policy, name: &str, address: &str) -> bool {
        let address: SocketAddr = address.parse().unwrap();
        policy.allows(&Target::parse(name, Some(address.port())).unwrap(), address, &[[1, 2, 3, 4].into()])
    }

    #[test]
    fn a_private_address_passes_only_by_its_name_or_number_and_its_port() {
        let policy = Policy::admitting(&[" Git.Example.:443 ".into(), "127.0.0.1:81".into()]).unwrap();
        assert!(allows(&policy, "git.example", "10.0.0.1:443") && allows(&policy, "other.example", "127.0.0.1:81"));
        assert!(!allows(&policy, "git.example", "10.0.0.1:22") && !allows(&policy, "other.example", "10.0.0.1:443"));
        assert!(Policy::admitting(&["git.example".into()]).is_err());
    }

    #[test]
    fn the_machines_own_public_address_must_be_admitted() {
        let policy = Policy::admitting(&["1.2.3.4:443".into()]).unwrap();
        assert!(allows(&policy, "a.example", "1.2.3.5:22") && allows(&policy, "a.example", "1.2.3.4:443"));
        assert!(!allows(&policy, "a.example", "1.2.3.4:22") && !allows(&policy, "a.example", "[::ffff:1.2.3.4]:22"));
    }

    #[test]
    fn an_upstream_is_not_asked_for_a_name_that_looks_private() {
        let policy = Policy::admitting(&["git.corp:80".into()]).unwrap();
        let allows = |name| policy.allows_unresolved(&Target::parse(name, Some(80)).unwrap());
        assert!(allows("crates.example") && allows("git.corp"));
        assert!(!allows("wiki") && !allows("wiki.") && !allows("wiki.corp") && !allows("db.zone.INTERNAL."));
    }
}
