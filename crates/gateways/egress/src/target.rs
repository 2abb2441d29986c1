//! A host and a port, normalized so that rules can be compared with it.

use std::fmt;
use std::net::IpAddr;

use url::Host;

/// The longest name that DNS has.
const NAME_BYTES_MAX: usize = 253;

/// Its text has only letters, digits and `-_.:[]`, so it is safe in a header, a log or a terminal.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Target {
    pub host: Host,
    pub port: u16,
}

impl Target {
    /// From `host:port`, or from `host` if there is a default.
    pub fn parse(text: &str, default_port: Option<u16>) -> Option<Self> {
        let (host, port) = host_and_port(text)?;
        Some(Self { host, port: port.or(default_port)? })
    }

    /// The address, if the host is written as one.
    pub fn literal(&self) -> Option<IpAddr> {
        match self.host {
            Host::Domain(_) => None,
            Host::Ipv4(address) => Some(address.into()),
            Host::Ipv6(address) => Some(address.into()),
        }
    }

    /// The host as a resolver or a certificate has it, with no brackets.
    pub fn name(&self) -> String {
        self.literal().map_or_else(|| self.host.to_string(), |address| address.to_string())
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.host, self.port)
    }
}

/// Reads `host` or `host:port`. Case, a last dot, IDNA and the many ways to write an address all come out the same.
pub(crate) fn host_and_port(text: &str) -> Option<(Host, Option<u16>)> {
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') => (host, Some(port.parse().ok().filter(|port| *port != 0)?)),
        _ => (text, None),
    };
    let host = match Host::parse(host).ok()? {
        Host::Domain(name) => {
            let name = name.strip_suffix('.').unwrap_or(&name);
            let is_label = |label: &str| {
                !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
            };
            (name.len() <= NAME_BYTES_MAX && name.split('.').all(is_label)).then(|| Host::Domain(name.into()))?
        }
        Host::Ipv6(address) => address.to_ipv4_mapped().map_or(Host::Ipv6(address), Host::Ipv4),
        address => address,
    };
    Some((host, port))
}

/// Whether `name` is a subdomain of `parent`, at any depth.
pub(crate) fn is_subdomain(name: &str, parent: &str) -> bool {
    name.strip_suffix(parent).is_some_and(|rest| rest.ends_with('.'))
}

#[cfg(test)]
mod tests {
    use super::Target;

    #[test]
    fn every_spelling_comes_to_one() {
        for (text, plain) in [
            ("Git.Example.", "git.example:80"),
            ("bücher.example:8", "xn--bcher-kva.example:8"),
            ("0x7f.1", "127.0.0.1:80"),
            ("2130706433:81", "127.0.0.1:81"),
            ("[::ffff:7f00:1]:81", "127.0.0.1:81"),
            ("[0::1]", "[::1]:80"),
        ] {
            assert_eq!(Target::parse(text, Some(80)).unwrap().to_string(), plain);
        }
        for text in ["", ".", "a..b", "a:0", "a:65536", "me@a", "a b", "a\x1b", "a%0a", "$(a)", &"a".repeat(254)] {
            assert_eq!(Target::parse(text, Some(80)), None, "{text}");
        }
    }
}
