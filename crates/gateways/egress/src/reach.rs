//! The hosts that one sandbox may reach (`--network`), checked by name before any DNS look-up.

use std::sync::Arc;

use url::Host;

use crate::failure::Failure;
use crate::target::{Target, host_and_port, is_subdomain};

/// The most entries in a list.
const HOSTS_MAX: usize = 256;

/// The longest entry, which may be a pasted URL.
const ENTRY_BYTES_MAX: usize = 2048;

/// Narrows the [`Policy`](crate::Policy), and never widens it: a listed host must still be public or admitted.
#[derive(Debug, Clone)]
pub enum Reach {
    Public,
    None,
    Hosts(HostList),
}

#[derive(Debug, Clone)]
pub struct HostList(Arc<[Entry]>);

#[derive(Debug)]
struct Entry {
    host: Host,
    subdomains: bool,
    /// `None` is any port.
    port: Option<u16>,
}

impl Reach {
    pub(crate) fn check(&self, target: &Target) -> Result<(), Failure> {
        match self {
            Self::Public => Ok(()),
            Self::None => Err(Failure::NoNetwork(target.clone())),
            Self::Hosts(list) if list.0.iter().any(|entry| entry.covers(target)) => Ok(()),
            Self::Hosts(_) => Err(Failure::NotListed(target.clone())),
        }
    }
}

impl HostList {
    /// Each entry is `name`, `name:port`, `*.name` (not `name` itself), or a URL, of which the host and port count.
    pub fn parse(entries: &[String]) -> Result<Self, String> {
        if entries.len() > HOSTS_MAX {
            return Err(format!("a list has at most {HOSTS_MAX} hosts; cover several with *.name"));
        }
        let entries = entries.iter().map(|entry| entry.trim()).filter(|entry| !entry.is_empty());
        let parse = |entry: &str| match entry.len() {
            ..=ENTRY_BYTES_MAX => {
                Entry::parse(entry).ok_or_else(|| format!("{entry:?} is not a host: write name, name:port or *.name"))
            }
            _ => Err(format!("a host in the list is longer than {ENTRY_BYTES_MAX} bytes")),
        };
        entries.map(parse).collect::<Result<_, _>>().map(Self)
    }
}

impl Entry {
    fn parse(text: &str) -> Option<Self> {
        let text = match text.split_once("://") {
            Some((_, rest)) => rest.split(['/', '?', '#']).next()?,
            None => text.trim_end_matches('/'),
        };
        let parent = text.strip_prefix("*.");
        let (host, port) = host_and_port(parent.unwrap_or(text))?;
        let subdomains = parent.is_some();
        (!subdomains || matches!(host, Host::Domain(_))).then_some(Self { host, subdomains, port })
    }

    fn covers(&self, target: &Target) -> bool {
        self.port.is_none_or(|port| port == target.port)
            && match (&self.host, &target.host) {
                (Host::Domain(parent), Host::Domain(name)) if self.subdomains => is_subdomain(name, parent),
                (listed, asked) => listed == asked,
            }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_covers_what_it_names_and_nothing_like_it() {
        let list = [" One.Example. ", "two.example:443", "*.three.example", "HTTPS://Bücher.example/a?b", "[::1]", ""];
        let reach = Reach::Hosts(HostList::parse(&list.map(String::from)).unwrap());
        let covers = |text| reach.check(&Target::parse(text, Some(80)).unwrap()).is_ok();
        for text in ["one.example.:22", "two.example:443", "a.b.THREE.example", "xn--bcher-kva.example", "[::1]:1"] {
            assert!(covers(text), "{text}");
        }
        for text in ["a.one.example", "one.example.org", "two.example", "three.example", "notthree.example"] {
            assert!(!covers(text), "{text}");
        }
    }

    #[test]
    fn a_wrong_entry_is_named() {
        for entry in ["*", "a.*.example", "*.10.0.0.1", "10.0.0.0/8", "a,b", "a:http", "https://me@a/"] {
            assert!(HostList::parse(&[entry.into()]).unwrap_err().contains(entry), "{entry}");
        }
        assert!(HostList::parse(&vec!["a".into(); HOSTS_MAX + 1]).is_err());
    }
}
