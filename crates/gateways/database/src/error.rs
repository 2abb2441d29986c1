//! Why a database could not be used.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

/// No message has the password in it, so each may be shown to the sandbox.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the database URL {0}")]
    Url(String),
    #[error("cannot read certificates from {}: {reason}; set sslrootcert to a PEM file or to `system`", path.display())]
    RootCertificates { path: PathBuf, reason: String },
    #[error("cannot reach the database at {address}: {cause}; check that it runs, and the URL's host and port")]
    Unreachable { address: String, cause: io::Error },
    #[error("the database at {address} did not answer in {limit:?}; check the URL, or raise connect_timeout in it")]
    TimedOut { address: String, limit: Duration },
    #[error("the database does not offer TLS; turn it on there, or put sslmode=prefer in the URL")]
    NoTls,
    #[error("TLS with the database failed: {0}; check the URL's host, sslmode and sslrootcert")]
    Tls(io::Error),
    #[error("the database asks for a password; put it in the URL or in PGPASSWORD")]
    NoPassword,
    #[error("the database did not use channel binding; have it use TLS and SCRAM, or drop channel_binding=require")]
    NoChannelBinding,
    #[error("the database asks for a kind of login that Towline lacks; allow scram-sha-256 in its pg_hba.conf")]
    UnsupportedLogin,
    #[error("the database refused the login: {message}")]
    Refused {
        /// The SQLSTATE.
        code: String,
        message: String,
    },
    #[error("the database's answer is not PostgreSQL's ({0}); check the URL's host and port")]
    Protocol(String),
    #[error("the connection to the database broke: {0}")]
    Lost(io::Error),
    #[error("a program in the sandbox did not open its database connection properly: {0}")]
    BadStartup(&'static str),
}

impl Error {
    pub(crate) fn sqlstate(&self) -> &str {
        match self {
            Self::Refused { code, .. } => code,
            // invalid_authorization_specification
            Self::NoPassword | Self::NoChannelBinding | Self::UnsupportedLogin => "28000",
            // protocol_violation
            Self::BadStartup(_) => "08P01",
            // connection_failure
            _ => "08006",
        }
    }
}
