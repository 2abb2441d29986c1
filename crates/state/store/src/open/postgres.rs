//! How the store reaches PostgreSQL: through a loopback port of `towline_database`.
//!
//! sqlx has no keepalives, no deadlines and no channel binding, and it skips the parameters that it does not know.

use std::time::Duration;

use sqlx::any::AnyConnectOptions;
use towline_database::{Database, LoopbackPort};
use uuid::Uuid;

use crate::{Error, Result};

/// The values of `target_session_attrs` that a writable primary meets. Every connection is checked to be one.
const WRITABLE_TARGETS: [&str; 4] = ["any", "read-write", "primary", "prefer-standby"];

/// Where sqlx connects. Its sessions end when this is dropped.
pub(crate) struct Endpoint {
    pub options: AnyConnectOptions,
    /// How long a request may go unanswered.
    #[cfg_attr(not(feature = "postgres"), expect(dead_code, reason = "only listening for notifications reads it"))]
    pub silence_max: Duration,
    _port: LoopbackPort,
}

impl Endpoint {
    pub(super) async fn open(database: &Database, silence_max: Duration) -> Result<Self> {
        let secret = Uuid::new_v4().to_string();
        let port = database.listen(&secret, silence_max).await.map_err(sqlx::Error::Io)?;
        // Whatever is left out here, sqlx would take from variables such as PGHOSTADDR.
        let url = format!(
            "postgres://towline:none@127.0.0.1:{}/towline?hostaddr=127.0.0.1&sslmode=disable&application_name={secret}",
            port.number()
        );
        Ok(Self { options: url.parse()?, silence_max, _port: port })
    }
}

/// Each parameter of the URL is honoured, or refused by its name.
pub(super) fn parse(url: &str) -> Result<Database> {
    let url = url.trim_matches(|letter: char| letter == '\u{feff}' || letter.is_whitespace());
    let (address, query) = url.split_once('?').unwrap_or((url, ""));
    let mut parameters = Vec::from_iter(stored_password(url).map(|password| format!("password={password}")));
    for pair in query.split('&') {
        let refuse =
            |name, remedy| Err(Error::Address(format!("the database URL's {name} cannot be honoured: {remedy}")));
        match pair.split_once('=').map(|(name, value)| (name.trim(), value.trim())) {
            Some(("target_session_attrs", target)) if WRITABLE_TARGETS.contains(&target) => {}
            Some((name @ "target_session_attrs", _)) => return refuse(name, "the store writes, so give read-write"),
            Some((name @ "client_encoding", encoding)) if !encoding.replace('-', "").eq_ignore_ascii_case("utf8") => {
                return refuse(name, "the store speaks UTF8, so remove it");
            }
            // Prisma's. Honouring it would hide the tables of a store that was made while it was ignored.
            Some((name @ "schema", _)) => {
                return refuse(name, "remove it, and run ALTER ROLE … SET search_path if you need one");
            }
            _ => parameters.push(pair.to_owned()),
        }
    }
    format!("{address}?{}", parameters.join("&"))
        .parse()
        .map_err(|error: towline_database::Error| Error::Address(error.to_string()))
}

/// What `PGPASSWORD` or `~/.pgpass` holds for a URL that has no password, escaped for a URL.
#[cfg(feature = "postgres")]
fn stored_password(url: &str) -> Option<String> {
    use sqlx::ConnectOptions;

    let mut url = url::Url::parse(url).ok().filter(|url| url.password().is_none())?;
    let names_the_session = |name: &str| ["host", "port", "user", "dbname"].contains(&name);
    let pairs = Vec::from_iter(url.query_pairs().into_owned().filter(|(name, _)| names_the_session(name)));
    url.query_pairs_mut().clear().extend_pairs(pairs);
    let options = sqlx::postgres::PgConnectOptions::from_url(&url).ok()?;
    // `to_url_lossy` panics on names that need escaping, and is the only way to the password.
    options.username("user").host("host").to_url_lossy().password().map(str::to_owned)
}

#[cfg(not(feature = "postgres"))]
fn stored_password(_: &str) -> Option<String> {
    None
}
