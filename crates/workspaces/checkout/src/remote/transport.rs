//! Turns a remote's location, token and proxy into git's environment.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::percent_decode_str;
use url::{Host, Url};

use super::{Remote, RemoteError, failure, group};
use crate::git::{self, Config};

/// A transfer that makes no progress for this long is given up.
const STALL_SECONDS_MAX: u32 = 120;

/// The delay before each retry.
const RETRY_PAUSES: [Duration; 3] = [Duration::from_secs(1), Duration::from_secs(2), Duration::from_secs(4)];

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
    inherits_proxy: bool,
    settings: Vec<(&'static str, String)>,
    secrets: Vec<String>,
}

impl Transport {
    pub async fn to(remote: &Remote) -> Result<Self, RemoteError> {
        if remote.location.starts_with('/') { Self::local(&remote.location).await } else { Self::http(remote) }
    }

    async fn local(path: &str) -> Result<Self, RemoteError> {
        // Git would also take a bundle, or the same name with `.git` added.
        if !tokio::fs::metadata(path).await.is_ok_and(|found| found.is_dir()) {
            return Err(RemoteError::Denied(format!(
                "{path} is not a folder that the server can open; check the path"
            )));
        }
        Ok(Self {
            location: path.into(),
            local: true,
            inherits_proxy: false,
            settings: Vec::new(),
            secrets: Vec::new(),
        })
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
        // After a redirect, git would send the extra header to the new host.
        if !secrets.is_empty() {
            settings.push(("http.followRedirects", "false".into()));
        }
        if let Some(proxy) = &remote.proxy {
            // Git takes an empty setting to mean no proxy.
            let mut parsed = Url::parse(proxy)
                .ok()
                .filter(|proxy| proxy.scheme() == "http")
                .ok_or_else(|| RemoteError::Unavailable("the proxy for git is not an http URL".into()))?;
            secrets.extend(take_credentials(&mut parsed).map(|(_, password)| password));
            settings.extend([("http.proxy", proxy.clone()), ("http.proxyAuthMethod", "basic".into())]);
        }
        // With `no_proxy` among them, some hosts would go around the remote's own proxy.
        let inherits_proxy = remote.proxy.is_none() && !is_loopback(&url);
        Ok(Self { location: url.into(), local: false, inherits_proxy, settings, secrets })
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
        if self.inherits_proxy {
            git.envs(git::inherited(&PROXY_VARIABLES));
        }
        git.env("GIT_CONFIG_COUNT", self.settings.len().to_string());
        for (index, (key, value)) in self.settings.iter().enumerate() {
            git.env(format!("GIT_CONFIG_KEY_{index}"), key).env(format!("GIT_CONFIG_VALUE_{index}"), value);
        }
        git
    }

    /// Runs what `git` makes, and again after an outage, a rate limit or a cut connection. A clone that fails removes
    /// its own folder.
    pub async fn run_with_retries(&self, git: impl Fn() -> Command) -> Result<String, RemoteError> {
        for pause in if self.local { &[] } else { &RETRY_PAUSES[..] } {
            match self.run(git()).await {
                Err(RemoteError::Unavailable(_) | RemoteError::RateLimited(_)) => tokio::time::sleep(*pause).await,
                settled => return settled,
            }
        }
        self.run(git()).await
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

/// Credentials left in the URL would show in the list of processes and in the clone's configuration.
fn take_credentials(url: &mut Url) -> Option<(String, String)> {
    let decode = |part| percent_decode_str(part).decode_utf8_lossy().into_owned();
    let user = decode(url.username());
    let password = decode(url.password().unwrap_or_default());
    url.set_username("").and(url.set_password(None)).expect("an http URL has a host");
    (!user.is_empty() || !password.is_empty()).then_some((user, password))
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}
