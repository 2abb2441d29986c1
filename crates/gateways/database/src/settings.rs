//! Gives libpq's keywords their meaning.

use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::Error;
use crate::keepalive::Keepalive;
use crate::startup::Parameters;
use crate::url::Keywords;

/// How long connecting and logging in may take, unless the URL sets `connect_timeout`.
const LOGIN_TIME_DEFAULT: Duration = Duration::from_secs(30);

const PORT_DEFAULT: u16 = 5432;

/// Where Linux distributions put the socket, and where PostgreSQL's own builds do.
const SOCKET_FOLDERS: [&str; 2] = ["/var/run/postgresql", "/tmp"];

const VARIABLES: [(&str, &str); 13] = [
    ("host", "PGHOST"),
    ("port", "PGPORT"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("dbname", "PGDATABASE"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("hostaddr", "PGHOSTADDR"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("application_name", "PGAPPNAME"),
    ("options", "PGOPTIONS"),
];

/// Found in the URLs that providers hand out. They tune a client's pool, and do not change the session.
const IGNORED: [&str; 5] = ["connection_limit", "pgbouncer", "pool_timeout", "sslcompression", "supa"];

/// Not `Debug`, because of the password.
pub struct Settings {
    pub address: Address,
    /// Where to connect, in place of looking the host's name up.
    pub ip: Option<IpAddr>,
    pub keepalive: Keepalive,
    pub user: String,
    pub password: Option<String>,
    pub database: String,
    pub ssl_mode: SslMode,
    /// `None` for the system's, if the mode verifies.
    pub root_certificates: Option<PathBuf>,
    /// The files of the client's certificate and of its key.
    pub client_certificate: Option<(PathBuf, PathBuf)>,
    pub channel_binding: Binding,
    pub login_time: Duration,
    /// The session's settings, unless a program has its own.
    pub parameters: Parameters,
}

pub enum Address {
    Tcp(String, u16),
    Socket(PathBuf),
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum SslMode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Binding {
    Disable,
    Prefer,
    Require,
}

impl Settings {
    pub fn new(mut words: Keywords, variable: impl Fn(&str) -> Option<String>) -> Result<Self, Error> {
        if choose(&mut words, "ssl", &[("true", true), ("false", false)])? == Some(true) {
            words.entry("sslmode".into()).or_insert("require".into());
        }
        for (keyword, name) in VARIABLES {
            if let Some(value) = variable(name).filter(|value| !value.is_empty()) {
                words.entry(keyword.into()).or_insert(value);
            }
        }
        let user = words.remove("user").or_else(|| variable("USER"));
        let user = user.ok_or_else(|| Error::Url("names no user; write postgres://USER@HOST/DATABASE".into()))?;
        let (ssl_mode, root_certificates) = tls(&mut words, variable("HOME"))?;
        let bindings = [("disable", Binding::Disable), ("prefer", Binding::Prefer), ("require", Binding::Require)];
        let settings = Self {
            ip: ip(&mut words)?,
            address: address(&mut words)?,
            keepalive: Keepalive::take(&mut words)?,
            password: words.remove("password"),
            database: words.remove("dbname").unwrap_or_else(|| user.clone()),
            user,
            ssl_mode,
            root_certificates,
            client_certificate: client_certificate(&mut words)?,
            channel_binding: choose(&mut words, "channel_binding", &bindings)?.unwrap_or(Binding::Prefer),
            login_time: login_time(&mut words)?,
            parameters: parameters(&mut words),
        };
        choose(&mut words, "gssencmode", &[("disable", ()), ("prefer", ())])?;
        choose(&mut words, "sslnegotiation", &[("postgres", ())])?;
        choose(&mut words, "target_session_attrs", &[("any", ()), ("prefer-standby", ())])?;
        match words.keys().find(|name| !IGNORED.contains(&name.as_str())) {
            Some(name) => {
                Err(Error::Url(format!("has the parameter {name:?}, which Towline does not know; remove it")))
            }
            None => Ok(settings),
        }
    }
}

/// It stands for the host too, if none is named.
fn ip(words: &mut Keywords) -> Result<Option<IpAddr>, Error> {
    let Some(text) = words.remove("hostaddr") else { return Ok(None) };
    let ip = text.parse().map_err(|_| Error::Url("has a hostaddr that is not an IP address".into()))?;
    words.entry("host".into()).or_insert(text);
    Ok(Some(ip))
}

fn client_certificate(words: &mut Keywords) -> Result<Option<(PathBuf, PathBuf)>, Error> {
    match (words.remove("sslcert"), words.remove("sslkey")) {
        (Some(certificate), Some(key)) => Ok(Some((certificate.into(), key.into()))),
        (None, None) => Ok(None),
        _ => Err(Error::Url("has only one of sslcert and sslkey; give both".into())),
    }
}

fn address(words: &mut Keywords) -> Result<Address, Error> {
    let bad_port = |_| Error::Url("has a port that is not a number up to 65535; an IPv6 address goes in [ ]".into());
    let port = words.remove("port").map_or(Ok(PORT_DEFAULT), |port| port.parse()).map_err(bad_port)?;
    let socket = |folder: &str| Path::new(folder).join(format!(".s.PGSQL.{port}"));
    Ok(match words.remove("host") {
        Some(folder) if folder.starts_with('/') => Address::Socket(socket(&folder)),
        Some(host) => Address::Tcp(host, port),
        None => {
            let existing = SOCKET_FOLDERS.into_iter().map(socket).find(|path| path.exists());
            Address::Socket(existing.unwrap_or_else(|| socket(SOCKET_FOLDERS[0])))
        }
    })
}

fn tls(words: &mut Keywords, home: Option<String>) -> Result<(SslMode, Option<PathBuf>), Error> {
    use SslMode::{Disable, Prefer, Require, VerifyCa, VerifyFull};
    let modes = [
        ("disable", Disable),
        ("allow", Prefer),
        ("prefer", Prefer),
        ("require", Require),
        ("no-verify", Require),
        ("verify-ca", VerifyCa),
        ("verify-full", VerifyFull),
    ];
    let mode = choose(words, "sslmode", &modes)?.unwrap_or(Prefer);
    Ok(match (mode, words.remove("sslrootcert")) {
        (Disable, _) => (Disable, None),
        // Anyone can get a certificate from a public authority, so only the name in it proves something.
        (_, Some(roots)) if roots == "system" => (VerifyFull, None),
        (Require | VerifyCa, Some(file)) => (VerifyCa, Some(file.into())),
        (VerifyFull, Some(file)) => (VerifyFull, Some(file.into())),
        (VerifyCa | VerifyFull, None) => {
            let file = home.map(|home| Path::new(&home).join(".postgresql/root.crt")).filter(|file| file.exists());
            (if file.is_some() { mode } else { VerifyFull }, file)
        }
        (Prefer | Require, _) => (mode, None),
    })
}

fn login_time(words: &mut Keywords) -> Result<Duration, Error> {
    match words.remove("connect_timeout").map(|seconds| seconds.parse::<i32>()) {
        Some(Ok(seconds @ 1..)) => Ok(Duration::from_secs(seconds as u64)),
        Some(Err(_)) => Err(Error::Url("has a connect_timeout that is not a whole number of seconds".into())),
        _ => Ok(LOGIN_TIME_DEFAULT),
    }
}

fn parameters(words: &mut Keywords) -> Parameters {
    // Of two keywords for one parameter, the later wins. `schema` is Prisma's.
    let names = [
        ("fallback_application_name", "application_name"),
        ("application_name", "application_name"),
        ("client_encoding", "client_encoding"),
        ("options", "options"),
        ("schema", "search_path"),
    ];
    names.into_iter().filter_map(|(keyword, name)| Some((name.into(), words.remove(keyword)?))).collect()
}

fn choose<T: Copy>(words: &mut Keywords, name: &str, choices: &[(&str, T)]) -> Result<Option<T>, Error> {
    let Some(given) = words.remove(name) else { return Ok(None) };
    let chosen = choices.iter().find(|(word, _)| *word == given).map(|(_, value)| Some(*value));
    chosen.ok_or_else(|| {
        let known: Vec<&str> = choices.iter().map(|(word, _)| *word).collect();
        Error::Url(format!("has a value of {name} that Towline does not serve; use one of: {}", known.join(", ")))
    })
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(host, port) if host.contains(':') => write!(formatter, "[{host}]:{port}"),
            Self::Tcp(host, port) => write!(formatter, "{host}:{port}"),
            Self::Socket(path) => path.display().fmt(formatter),
        }
    }
}

#[cfg(test)]
mod tests;
