//! Logs in to the caller's PostgreSQL on behalf of a sandbox.
//!
//! A program in the sandbox connects with no password. [`Database::serve`] answers its start-up message, logs in to the
//! real database, and from then on relays bytes, so the password never enters the sandbox.

mod certificate;
mod connect;
mod error;
mod keepalive;
mod login;
mod loopback;
mod relay;
mod settings;
mod startup;
mod stream;
mod tls;
mod url;
mod watchdog;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use bytes::BytesMut;
use postgres_protocol::message::frontend;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use connect::Connector;
pub use error::Error;
use login::Session;
pub use loopback::LoopbackPort;
use settings::Settings;
use startup::{Parameters, Startup};
use stream::send;

/// A database and the credentials for it, parsed from a `postgres://` URL.
#[derive(Clone)]
pub struct Database(Arc<Connector>);

impl Database {
    /// Checks the URL by logging in and disconnecting.
    pub async fn check(&self) -> Result<(), Error> {
        let mut session = self.log_in(Parameters::new()).await?;
        let mut terminate = BytesMut::new();
        frontend::terminate(&mut terminate);
        // The login has worked. Terminate is sent only so that the database logs no lost connection.
        let _ = send(&mut session.stream, &terminate).await;
        let _ = session.stream.shutdown().await;
        Ok(())
    }

    /// Serves one connection from a program in the sandbox, until either side closes.
    ///
    /// The session is the URL's user's, in the URL's database, whatever the program asks for. A failure to log in is
    /// both sent to the program and returned.
    pub async fn serve(&self, mut sandbox: impl AsyncRead + AsyncWrite + Unpin) -> Result<(), Error> {
        let outcome = match self.open(&mut sandbox).await {
            Ok(Some(session)) => relay::run(&mut sandbox, session).await,
            Ok(None) => Ok(()),
            Err(error) => {
                startup::refuse(&mut sandbox, &error).await;
                Err(error)
            }
        };
        // This fails only if the program has already gone.
        let _ = sandbox.shutdown().await;
        outcome
    }

    async fn open(&self, sandbox: &mut (impl AsyncRead + AsyncWrite + Unpin)) -> Result<Option<Session>, Error> {
        match startup::read(sandbox).await? {
            Startup::Session(parameters) => self.log_in(parameters).await.map(Some),
            Startup::Cancel(request) => self.cancel(&request).await.map(|()| None),
            Startup::Closed => Ok(None),
        }
    }

    async fn log_in(&self, requested: Parameters) -> Result<Session, Error> {
        self.with_timeout(async { login::run(self.0.connect().await?, &self.0.settings, requested).await }).await
    }

    async fn cancel(&self, request: &[u8]) -> Result<(), Error> {
        self.with_timeout(async {
            let mut stream = self.0.connect().await?.stream;
            send(&mut stream, request).await.map_err(Error::Lost)?;
            // The database closes once it has acted. A program that went on sooner could have its next query cancelled.
            let _ = stream.read(&mut [0]).await;
            Ok(())
        })
        .await
    }

    async fn with_timeout<T>(&self, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let Settings { address, connect_timeout: limit, .. } = &self.0.settings;
        let late = |_| Error::TimedOut { address: address.to_string(), limit: *limit };
        tokio::time::timeout(*limit, work).await.map_err(late)?
    }
}

impl FromStr for Database {
    type Err = Error;

    /// What the URL leaves out is taken from `PGPASSWORD` and its like, as `psql` does.
    fn from_str(url: &str) -> Result<Self, Error> {
        let settings = Settings::new(url::parse(url)?, |name| std::env::var(name).ok())?;
        Ok(Self(Arc::new(Connector::new(settings)?)))
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Settings { address, user, database, .. } = &self.0.settings;
        let mut fields = formatter.debug_struct("Database");
        fields
            .field("address", &address.to_string())
            .field("user", user)
            .field("name", database)
            .finish_non_exhaustive()
    }
}
