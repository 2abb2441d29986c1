//! Turns a remote's location, token and pinned addresses into git's environment.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::percent_decode_str;
use url::{Host, Url};

use super::{Remote, RemoteError, failure, group};
use crate::git::{self, Config};

/// A transfer that makes no progress for this long is given up.
const STALL_SECONDS_MAX: u32 = 120;

/// An older git ignores `http.curloptResolve`.
const PINNING_GIT_VERSION_MIN: [u32; 2] = [2, 37];

const PROXY_VARIABLES: [&str; 8] =
    ["http_proxy", "https_proxy", "all_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"];

const TRUST_VARIABLES: [&str; 5] =
    ["GIT_SSL_CAINFO", "GIT_SSL_CAPATH", "SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE"];

/// `upload-pack` is made to be run on repositories of others: it starts no program that they configure. The setting is
/// given here because git clears its own from the environment of a local `upload-pack`.
const LOCAL_UPLOAD_PACK: &str = "--upload-pack=git -c 'safe.directory=*' upload-pack";

pub struct Transport {
    /// Has no credentials in it, and cannot be taken for an option.
    pub location: String,
    local: bool,
    pinned: bool,
    settings: Vec<(&'static str, String)>,
    secrets: Vec<String>,
}

impl Transport {
    pub async fn to(remote: &Remote) -> Result<Self, RemoteError> {
        let transport = match remote.location.starts_with('/') {
            true => Self::local(&remote.location).await?,
            false => Self::http(remote)?,
        };
        if transport.pinned {
            transport.require_pinning().await?;
        }
        Ok(transport)
    }

    async fn local(path: &str) -> Result<Self, RemoteError> {
        // Git would also take a bundle, or the same name with `.git` added.
        if !tokio::fs::metadata(path).await.is_ok_and(|found| found.is_dir()) {
            return Err(RemoteError::Denied(format!(
                "{path} is not a folder that the server can open; check the path"
            )));
        }
        Ok(Self { location: path.into(), local: true, pinned: false, settings: Vec::new(), secrets: Vec::new() })
    }

    fn http(remote: &Remote) -> Result<Self, RemoteError> {
        let url = Url::parse(&remote.location).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = url.ok_or_else(|| {
            RemoteError::Denied("a repository's location must be an http(s) URL or an absolute path".into())
        })?;
        let mut settings =
            vec![("http.lowSpeedLimit", "1".into()), ("http.lowSpeedTime", STALL_SECONDS_MAX.to_string())];
        let mut secrets = Vec::new();
        let in_url = take_credentials(&mut url);
        if let Some((user, password)) = remote.token.clone().map(|token| ("x-access-token".into(), token)).or(in_url) {
            let basic = BASE64_STANDARD.encode(format!("{user}:{password}"));
            settings.push(("http.extraHeader", format!("Authorization: Basic {basic}")));
            // Some hosts take a token as the user's name.
            secrets = vec![basic, if password.is_empty() { user } else { password }];
        }
        let pinned = !remote.pinned.is_empty();
        if pinned {
            settings.extend(resolution(&url, &remote.pinned)?.map(|entry| ("http.curloptResolve", entry)));
        }
        // After a redirect, git would send the extra header to the new host.
        if pinned || !secrets.is_empty() {
            settings.push(("http.followRedirects", "false".into()));
        }
        Ok(Self { location: url.into(), local: false, pinned, settings, secrets })
    }

    async fn require_pinning(&self) -> Result<(), RemoteError> {
        let words = self.run(Config::Empty.git(Path::new("/"), "version")).await?;
        let version: Vec<u32> = words.split([' ', '.']).filter_map(|part| part.parse().ok()).collect();
        if version[..] >= PINNING_GIT_VERSION_MIN[..] {
            return Ok(());
        }
        let [major, minor] = PINNING_GIT_VERSION_MIN;
        Err(RemoteError::Unavailable(format!("the server has {words}; install {major}.{minor} or later to fetch URLs")))
    }

    /// A git command that can reach this remote, and no other kind.
    pub fn git(&self, dir: &Path, subcommand: &str) -> Command {
        let mut git = Config::Empty.git(dir, subcommand);
        if self.local {
            git.env("GIT_ALLOW_PROTOCOL", "file").arg(LOCAL_UPLOAD_PACK);
        } else {
            let plain = self.location.starts_with("http:");
            git.env("GIT_ALLOW_PROTOCOL", if plain { "http:https" } else { "https" });
            git.envs(git::inherited(&TRUST_VARIABLES));
        }
        // A proxy would look the name up for itself.
        if !self.pinned {
            git.envs(git::inherited(&PROXY_VARIABLES));
        }
        git.env("GIT_CONFIG_COUNT", self.settings.len().to_string());
        for (index, (key, value)) in self.settings.iter().enumerate() {
            git.env(format!("GIT_CONFIG_KEY_{index}"), key).env(format!("GIT_CONFIG_VALUE_{index}"), value);
        }
        git
    }

    /// Runs `git` to its end, and returns the beginning of its output.
    pub async fn run(&self, git: Command) -> Result<String, RemoteError> {
        let output = group::output(git).await.map_err(failure::not_started)?;
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned());
        }
        Err(failure::explain(&self.location, &String::from_utf8_lossy(&output.stderr), &self.secrets))
    }
}

/// Left in the URL, they would show in the list of processes and in the clone's configuration.
fn take_credentials(url: &mut Url) -> Option<(String, String)> {
    let decode = |part| percent_decode_str(part).decode_utf8_lossy().into_owned();
    let (user, password) = (decode(url.username()), decode(url.password().unwrap_or_default()));
    url.set_username("").and(url.set_password(None)).expect("an http URL has a host");
    (!user.is_empty() || !password.is_empty()).then_some((user, password))
}

/// The entry for `http.curloptResolve`, unless the URL has an address that needs no looking up.
fn resolution(url: &Url, pinned: &[SocketAddr]) -> Result<Option<String>, RemoteError> {
    let port = url.port_or_known_default().expect("http has a default port");
    let addresses: Vec<IpAddr> = pinned.iter().filter(|pin| pin.port() == port).map(SocketAddr::ip).collect();
    match url.host() {
        Some(Host::Domain(name)) if !addresses.is_empty() => {
            let written =
                |address: &IpAddr| if address.is_ipv6() { format!("[{address}]") } else { address.to_string() };
            Ok(Some(format!("{name}:{port}:{}", addresses.iter().map(written).collect::<Vec<_>>().join(","))))
        }
        Some(Host::Ipv4(address)) if addresses.contains(&address.into()) => Ok(None),
        Some(Host::Ipv6(address)) if addresses.contains(&address.into()) => Ok(None),
        _ => Err(RemoteError::Denied(format!("{url} is not at any of the addresses that were approved for it"))),
    }
}
