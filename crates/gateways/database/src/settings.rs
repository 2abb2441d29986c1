//! Turns libpq's keywords and `PG*` variables into checked settings.

use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::Error;
use crate::keepalive::Keepalive;
use crate::startup::Parameters;
use crate::url::Keywords;

/// How long connecting and logging in may take, unless the URL sets `connect_timeout`.
const CONNECT_TIMEOUT_DEFAULT: Duration = Duration::from_secs(30);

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
    pub connect_timeout: Duration,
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
    pub fn new(mut keywords: Keywords, variable: impl Fn(&str) -> Option<String>) -> Result<Self, Error> {
        if choose(&mut keywords, "ssl", &[("true", true), ("false", false)])? == Some(true) {
            keywords.entry("sslmode".into()).or_insert("require".into());
        }
        for (keyword, name) in VARIABLES {
            if let Some(value) = variable(name).filter(|value| !value.is_empty()) {
                keywords.entry(keyword.into()).or_insert(value);
            }
        }
        let user = keywords.remove("user").or_else(|| variable("USER"));
        let user = user.ok_or_else(|| Error::Url("names no user; write postgres://USER@HOST/DATABASE".into()))?;
        let (ssl_mode, root_certificates) = tls(&mut keywords, variable("HOME"))?;
        let bindings = [("disable", Binding::Disable), ("prefer", Binding::Prefer), ("require", Binding::Require)];
        let settings = Self {
            ip: ip(&mut keywords)?,
            address: address(&mut keywords)?,
            keepalive: Keepalive::take(&mut keywords)?,
            password: keywords.remove("password"),
            database: keywords.remove("dbname").unwrap_or_else(|| user.clone()),
            user,
            ssl_mode,
            root_certificates,
            client_certificate: client_certificate(&mut keywords)?,
            channel_binding: choose(&mut keywords, "channel_binding", &bindings)?.unwrap_or(Binding::Prefer),
            connect_timeout: connect_timeout(&mut keywords)?,
            parameters: parameters(&mut keywords),
        };
        choose(&mut keywords, "gssencmode", &[("disable", ()), ("prefer", ())])?;
        choose(&mut keywords, "sslnegotiation", &[("postgres", ())])?;
        choose(&mut keywords, "target_session_attrs", &[("any", ()), ("prefer-standby", ())])?;
        match keywords.keys().find(|name| !IGNORED.contains(&name.as_str())) {
            Some(name) => {
                Err(Error::Url(format!("has the parameter {name:?}, which Towline does not know; remove it")))
            }
            None => Ok(settings),
        }
    }
}

/// Reads `hostaddr`, which is also the host if the URL names none.
fn ip(keywords: &mut Keywords) -> Result<Option<IpAddr>, Error> {
    let Some(text) = keywords.remove("hostaddr") else { return Ok(None) };
    let ip = text.parse().map_err(|_| Error::Url("has a hostaddr that is not an IP address".into()))?;
    keywords.entry("host".into()).or_insert(text);
    Ok(Some(ip))
}

fn client_certificate(keywords: &mut Keywords) -> Result<Option<(PathBuf, PathBuf)>, Error> {
    match (keywords.remove("sslcert"), keywords.remove("sslkey")) {
        (Some(certificate), Some(key)) => Ok(Some((certificate.into(), key.into()))),
        (None, None) => Ok(None),
        _ => Err(Error::Url("has only one of sslcert and sslkey; give both".into())),
    }
}

fn address(keywords: &mut Keywords) -> Result<Address, Error> {
    let bad_port = |_| Error::Url("has a port that is not a number up to 65535; an IPv6 address goes in [ ]".into());
    let port = keywords.remove("port").map_or(Ok(PORT_DEFAULT), |port| port.parse()).map_err(bad_port)?;
    let socket = |folder: &str| Path::new(folder).join(format!(".s.PGSQL.{port}"));
    Ok(match keywords.remove("host") {
        Some(folder) if folder.starts_with('/') => Address::Socket(socket(&folder)),
        Some(host) => Address::Tcp(host, port),
        None => {
            let existing = SOCKET_FOLDERS.into_iter().map(socket).find(|path| path.exists());
            Address::Socket(existing.unwrap_or_else(|| socket(SOCKET_FOLDERS[0])))
        }
    })
}

fn tls(keywords: &mut Keywords, home: Option<String>) -> Result<(SslMode, Option<PathBuf>), Error> {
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
    let mode = choose(keywords, "sslmode", &modes)?.unwrap_or(Prefer);
    Ok(match (mode, keywords.remove("sslrootcert")) {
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

fn connect_timeout(keywords: &mut Keywords) -> Result<Duration, Error> {
    match keywords.remove("connect_timeout").map(|seconds| seconds.parse::<i32>()) {
        Some(Ok(seconds @ 1..)) => Ok(Duration::from_secs(seconds as u64)),
        Some(Err(_)) => Err(Error::Url("has a connect_timeout that is not a whole number of seconds".into())),
        _ => Ok(CONNECT_TIMEOUT_DEFAULT),
    }
}

fn parameters(keywords: &mut Keywords) -> Parameters {
    // Of two keywords for one parameter, the later wins. `schema` is Prisma's.
    let names = [
        ("fallback_application_name", "application_name"),
        ("application_name", "application_name"),
        ("client_encoding", "client_encoding"),
        ("options", "options"),
        ("schema", "search_path"),
    ];
    names.into_iter().filter_map(|(keyword, name)| Some((name.into(), keywords.remove(keyword)?))).collect()
}

fn choose<T: Copy>(keywords: &mut Keywords, name: &str, choices: &[(&str, T)]) -> Result<Option<T>, Error> {
    let Some(given) = keywords.remove(name) else { return Ok(None) };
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
