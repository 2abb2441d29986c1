//! The server's own proxy variables, read as curl reads them. No I/O.

use std::net::{IpAddr, SocketAddr};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::HeaderValue;
use ipnet::IpNet;
use percent_encoding::percent_decode_str;
use url::{Host, Url};

use crate::target::{Target, host_and_port, is_subdomain};

/// Curl's port for a proxy whose URL has no scheme that gives one.
const DEFAULT_PORT: u16 = 1080;

#[derive(Debug, Default)]
pub(crate) struct Upstreams {
    plain: Option<Upstream>,
    secure: Option<Upstream>,
    exempt: Vec<Exempt>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Upstream {
    /// An unsupported scheme fails each request, and not the server's start, since the server may need no network.
    pub scheme: String,
    pub target: Target,
    /// Marked as sensitive, so that it is not printed.
    pub authorization: Option<HeaderValue>,
}

#[derive(Debug)]
enum Exempt {
    All,
    Network(IpNet),
    Host(Host, Option<u16>),
}

impl Upstreams {
    pub fn read(var: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let either = |name: &str| {
            let values = [name.to_lowercase(), name.into()].into_iter().filter_map(|name| var(&name));
            values.map(|value| value.trim().to_owned()).find(|value| !value.is_empty())
        };
        let proxy = |name: &str| {
            let found = [name, "ALL_PROXY"].into_iter().find_map(|name| Some((name, either(name)?)));
            // The value is not quoted, as it may hold a password.
            let wrong = |name| format!("{name} is not a proxy's URL: write http://[user:password@]host:port");
            found.map(|(name, value)| Upstream::parse(&value).ok_or_else(|| wrong(name))).transpose()
        };
        let exempt = either("NO_PROXY").unwrap_or_default().split([',', ' ']).filter_map(Exempt::parse).collect();
        Ok(Self { plain: proxy("HTTP_PROXY")?, secure: proxy("HTTPS_PROXY")?, exempt })
    }

    /// The proxy for `target`, unless it is exempt by its name.
    pub fn by_name(&self, target: &Target, secure: bool) -> Option<&Upstream> {
        let exempt = self.exempt.iter().any(|entry| match (entry, &target.host) {
            (Exempt::All, _) => true,
            (Exempt::Network(_), _) => false,
            (Exempt::Host(_, Some(port)), _) if *port != target.port => false,
            (Exempt::Host(Host::Domain(parent), _), Host::Domain(name)) => name == parent || is_subdomain(name, parent),
            (Exempt::Host(host, _), asked) => host == asked,
        });
        if secure { &self.secure } else { &self.plain }.as_ref().filter(|_| !exempt)
    }

    /// Loopback is always exempt: to a proxy it would mean the proxy's own machine.
    pub fn exempts(&self, address: &SocketAddr) -> bool {
        let ip = address.ip().to_canonical();
        ip.is_loopback() || self.exempt.iter().any(|entry| matches!(entry, Exempt::Network(net) if net.contains(&ip)))
    }
}

impl Upstream {
    fn parse(text: &str) -> Option<Self> {
        let url = if text.contains("://") { Url::parse(text) } else { Url::parse(&format!("http://{text}")) }.ok()?;
        let target = Target::parse(url.host_str()?, Some(url.port_or_known_default().unwrap_or(DEFAULT_PORT)))?;
        let mut authorization = None;
        if !url.username().is_empty() || url.password().is_some() {
            let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
            authorization = Some(basic(&percent_decode_str(&pair).collect::<Vec<_>>()));
        }
        Some(Self { scheme: url.scheme().into(), target, authorization })
    }
}

impl Exempt {
    /// Other programs read this variable too, so an entry that means nothing here is passed over.
    fn parse(entry: &str) -> Option<Self> {
        if entry == "*" {
            return Some(Self::All);
        }
        let network = entry.parse().ok().or_else(|| entry.parse::<IpAddr>().ok().map(IpNet::from));
        let host = || host_and_port(entry.trim_start_matches(['*', '.'])).map(|(host, port)| Self::Host(host, port));
        network.map(Self::Network).or_else(host)
    }
}

/// The header for `user:password`.
pub(crate) fn basic(pair: &[u8]) -> HeaderValue {
    let mut value = HeaderValue::try_from(format!("Basic {}", BASE64_STANDARD.encode(pair))).expect("base64 is text");
    value.set_sensitive(true);
    value
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(variables: &[(&str, &str)]) -> Result<Upstreams, String> {
        Upstreams::read(|name| variables.iter().find(|(set, _)| *set == name).map(|(_, value)| value.to_string()))
    }

    fn proxy(upstreams: &Upstreams, target: &str, secure: bool) -> Option<String> {
        upstreams.by_name(&Target::parse(target, Some(80)).unwrap(), secure).map(|proxy| proxy.target.to_string())
    }

    #[test]
    fn lower_case_wins_and_all_proxy_fills_in() {
        let set = [("https_proxy", " a:1 "), ("HTTPS_PROXY", "b:2"), ("http_proxy", ""), ("ALL_PROXY", "https://c/")];
        let upstreams = read(&set).unwrap();
        assert_eq!(proxy(&upstreams, "x.example", true).unwrap(), "a:1");
        assert_eq!(proxy(&upstreams, "x.example", false).unwrap(), "c:443");
    }

    #[test]
    fn no_proxy_takes_domains_ports_and_networks() {
        let exempt = "A.example, .b.example,*.c.example d.example:81,10.0.0.0/8,fd00::1,<local>";
        let upstreams = read(&[("HTTP_PROXY", "p:1"), ("NO_PROXY", exempt)]).unwrap();
        for name in ["a.example", "x.a.example", "b.example", "x.c.example", "d.example:81"] {
            assert_eq!(proxy(&upstreams, name, false), None, "{name}");
        }
        assert!(proxy(&upstreams, "xa.example", false).is_some() && proxy(&upstreams, "d.example", false).is_some());
        let exempts = |address: &str| upstreams.exempts(&address.parse().unwrap());
        assert!(exempts("10.1.1.1:1") && exempts("[fd00::1]:1") && exempts("127.0.0.1:1") && !exempts("11.0.0.1:1"));
        assert_eq!(proxy(&read(&[("HTTP_PROXY", "p:1"), ("no_proxy", "*")]).unwrap(), "a.example", false), None);
    }

    #[test]
    fn a_password_is_never_printed() {
        let shown = format!("{:?}", read(&[("HTTP_PROXY", "http://me:secret@p:1")]).unwrap());
        assert!(!shown.contains("secret") && !shown.contains("Basic"));
        let error = read(&[("HTTP_PROXY", "http://me:secret@p:port")]).unwrap_err();
        assert!(error.contains("HTTP_PROXY") && !error.contains("secret"));
    }
}
