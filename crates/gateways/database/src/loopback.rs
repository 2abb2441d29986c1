//! A loopback port through which a driver in this process reaches the database.
//!
//! The driver speaks plain TCP with no login. It gains this crate's TLS, channel binding and keepalives, and a deadline
//! on every request.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use sha2::{Digest, Sha256};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::timeout;

use crate::startup::{self, Startup};
use crate::{Database, Error, watchdog};

/// How long a connection may take to send its start-up message, which holds the secret.
const STARTUP_TIME_MAX: Duration = Duration::from_secs(5);
/// The pause when accepting fails, as it does while descriptors are short.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
/// The SQLSTATE of a database that is starting up, which drivers wait out.
const CANNOT_CONNECT_NOW: &str = "57P03";

/// Dropping it closes the port and every session.
pub struct LoopbackPort {
    number: u16,
    server: JoinHandle<()>,
}

impl LoopbackPort {
    pub fn number(&self) -> u16 {
        self.number
    }
}

impl Drop for LoopbackPort {
    fn drop(&mut self) {
        self.server.abort();
    }
}

impl Database {
    /// Other local users can reach the port, so only a connection whose `application_name` is `secret` gets a session.
    /// A session ends when the database owes an answer and is silent for `silence_max`.
    pub async fn listen(&self, secret: &str, silence_max: Duration) -> io::Result<LoopbackPort> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let number = listener.local_addr()?.port();
        let database = self.clone();
        let secret = Arc::<str>::from(secret);
        let server = tokio::spawn(async move {
            let mut sessions = JoinSet::new();
            loop {
                match listener.accept().await {
                    Ok((client, _)) => {
                        drop(sessions.spawn(serve(database.clone(), client, secret.clone(), silence_max)))
                    }
                    Err(_) => tokio::time::sleep(ACCEPT_RETRY).await,
                }
                while sessions.try_join_next().is_some() {}
            }
        });
        Ok(LoopbackPort { number, server })
    }
}

/// The database's name and address, for messages. It holds no secret.
impl fmt::Display for Database {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "the database {} at {}", self.0.settings.database, self.0.settings.address)
    }
}

async fn serve(database: Database, mut client: TcpStream, secret: Arc<str>, silence_max: Duration) {
    let Ok(Ok(Startup::Session(mut requested))) = timeout(STARTUP_TIME_MAX, startup::read(&mut client)).await else {
        return;
    };
    // Digests are compared so that the time taken tells nothing of the secret.
    let shown = requested.remove("application_name").map(Sha256::digest);
    if shown != Some(Sha256::digest(secret.as_bytes())) || client.set_nodelay(true).is_err() {
        return;
    }
    // PgBouncer refuses this parameter, and since PostgreSQL 12 the default prints floats exactly too.
    requested.remove("extra_float_digits");
    match database.log_in(requested).await {
        Ok(session) => watchdog::relay(&mut client, session, silence_max).await,
        Err(error @ (Error::Unreachable { .. } | Error::Lost(_))) => {
            let away = Error::Refused { code: CANNOT_CONNECT_NOW.into(), message: error.to_string() };
            startup::refuse(&mut client, &away).await;
        }
        Err(error) => startup::refuse(&mut client, &error).await,
    }
}

#[cfg(test)]
mod tests {
    use postgres_protocol::message::frontend;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn only_the_secret_leads_to_the_database() {
        let database: Database = "postgres://user@/shop?host=/no/such/folder".parse().unwrap();
        let port = database.listen("secret", STARTUP_TIME_MAX).await.unwrap();
        for (name, is_admitted) in [("guess", false), ("", false), ("secret", true)] {
            let mut opening = bytes::BytesMut::new();
            frontend::startup_message([("user", "user"), ("application_name", name)], &mut opening).unwrap();
            let mut client = TcpStream::connect((Ipv4Addr::LOCALHOST, port.number())).await.unwrap();
            client.write_all(&opening).await.unwrap();
            let mut answer = Vec::new();
            client.read_to_end(&mut answer).await.unwrap();
            assert_eq!(String::from_utf8_lossy(&answer).contains(CANNOT_CONNECT_NOW), is_admitted);
            assert_eq!(answer.is_empty(), !is_admitted);
        }
    }
}
