//! The operator's rule: public addresses, and the private ones that are named.

use std::net::{IpAddr, SocketAddr};

use url::Host;

use crate::address::is_public;

#[derive(Debug, Clone, Default)]
pub struct Policy {
    admitted: Vec<(Host, u16)>,
}

#[derive(Debug, thiserror::Error)]
pub enum Refused {
    #[error("{0} is not a public address: the operator can admit it in TOWLINE_EGRESS_ALLOW")]
    NotPublic(String),
    #[error("could not look up {0}: {1}")]
    Unresolved(String, std::io::Error),
}

impl Policy {
    /// Each entry is `host:port`.
    pub fn admitting(entries: &[String]) -> Result<Self, String> {
        let parse = |entry: &String| {
            let (host, port) = entry.trim().rsplit_once(':')?;
            Some((Host::parse(host).ok()?, port.parse().ok()?))
        };
        let admitted = entries.iter().map(|entry| parse(entry).ok_or(format!("{entry:?} is not host:port")));
        Ok(Self { admitted: admitted.collect::<Result<_, _>>()? })
    }

    /// The addresses of `host` that may be reached. Connect to these, not to the name, which may change its answer.
    pub async fn resolve(&self, host: &Host, port: u16) -> Result<Vec<SocketAddr>, Refused> {
        let target = format!("{host}:{port}");
        let found =
            tokio::net::lookup_host(&target).await.map_err(|error| Refused::Unresolved(host.to_string(), error))?;
        let allowed: Vec<_> = found.filter(|address| self.allows(host, *address)).collect();
        if allowed.is_empty() { Err(Refused::NotPublic(target)) } else { Ok(allowed) }
    }

    fn allows(&self, name: &Host, address: SocketAddr) -> bool {
        let literal = match address.ip().to_canonical() {
            IpAddr::V4(address) => Host::<String>::Ipv4(address),
            IpAddr::V6(address) => Host::Ipv6(address),
        };
        is_public(address.ip())
            || self.admitted.iter().any(|(host, port)| *port == address.port() && (host == name || *host == literal))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_private_address_passes_only_by_its_name_or_number_and_its_port() {
        let policy = Policy::admitting(&[" Git.Example:443 ".into(), "127.0.0.1:81".into()]).unwrap();
        let allows = |name: &str, address: &str| policy.allows(&Host::parse(name).unwrap(), address.parse().unwrap());
        assert!(allows("git.example", "10.0.0.1:443") && allows("other.example", "127.0.0.1:81"));
        assert!(!allows("git.example", "10.0.0.1:22") && !allows("other.example", "10.0.0.1:443"));
        assert!(Policy::admitting(&["git.example".into()]).is_err());
    }
}
